package life

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// placedWithin is how long Nomad gets to place a system job on a node that is back.
	placedWithin = 3 * time.Second
	// systemJobsWait is how long they get to be running.
	systemJobsWait = 2 * time.Minute
	inquireEvery   = 30 * time.Second
)

// systemJobs is the wait for the system jobs of a node that is back in service.
type systemJobs struct {
	asker
	since drain.Instant
	// next is the place of the job in hand, and replacing is set once it is known to be wanted.
	next      int
	replacing bool
	// replaced holds those that have had their one cure.
	replaced []drain.Ref
	told     bool
}

func sameJob(a, b drain.Ref) bool {
	return a.Namespace == b.Namespace && a.Job == b.Job && a.Group == b.Group
}

func hasJob(jobs []drain.Ref, job drain.Ref) bool {
	return slices.ContainsFunc(jobs, func(other drain.Ref) bool { return sameJob(job, other) })
}

// withJobs returns one allocation of each job, the later list's if both have one.
func withJobs(earlier, later []drain.Ref) (jobs []drain.Ref) {
	for _, job := range slices.Concat(later, earlier) {
		if !hasJob(jobs, job) {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// presentSystemJobs returns the wanted allocations of system jobs, and those of them that run.
func (m *Machine) presentSystemJobs() (placed, running []drain.Ref) {
	for _, alloc := range m.rules.Present() {
		if alloc.Type == drain.System && !alloc.Unwanted && !alloc.Status.Final() {
			if placed = append(placed, alloc.Ref()); alloc.Status == drain.Running {
				running = append(running, alloc.Ref())
			}
		}
	}
	return placed, running
}

// noteSystemJobs remembers those that the drain is about to stop.
func (m *Machine) noteSystemJobs() {
	if state := m.record.State; (state.Sent || state.Begun) && !state.Request.IgnoreSystem {
		_, running := m.presentSystemJobs()
		m.mem.SystemJobs = withJobs(m.mem.SystemJobs, running)
	}
}

func (m *Machine) systemJobsWithout(present []drain.Ref) []drain.Ref {
	return slices.DeleteFunc(slices.Clone(m.mem.SystemJobs), func(job drain.Ref) bool { return hasJob(present, job) })
}

// awaitSystemJobs sees the system jobs back onto the node. Until then its slot is
// kept, since the next node's work may land here at once.
func (m *Machine) awaitSystemJobs() {
	j := &m.jobs
	if node, _ := m.rules.Node(); len(m.mem.SystemJobs) == 0 || !inService(node) || len(m.Causes()) > 0 || m.rules.Freshness().Read == 0 {
		*j = systemJobs{}
		return
	}
	if j.since == 0 {
		j.since, j.notBefore = m.now.At, m.now.At.Add(placedWithin)
	}
	placed, running := m.presentSystemJobs()
	missing := m.systemJobsWithout(running)
	if len(missing) == 0 {
		m.mem.SystemJobs = nil
		m.Say(notice(codeSystemJobsBack, "the node's system jobs are running again"))
		return
	}
	if !j.told && m.dueOrWake(j.since.Add(systemJobsWait)) {
		j.told = true
		m.tellMissing(missing)
	}
	if j.told && !m.mem.Slot.Held() {
		m.mem.SystemJobs = nil
	}
	m.replaceSystemJobs(placed)
}

func (m *Machine) tellMissing(jobs []drain.Ref) {
	names := make([]string, len(jobs))
	for i, job := range jobs {
		names[i] = job.Namespace + "/" + job.Job + "." + job.Group
	}
	text := fmt.Sprintf("system jobs have not come back in %s: %s; see `nomad job status`", systemJobsWait, strings.Join(names, ", "))
	if m.mem.Slot.Held() {
		text += "; the node keeps its fleet slot until they have, or until `drainhold fleet release`"
	}
	m.Say(warning(codeSystemJobsMissing, text))
}

// replaceSystemJobs goes through the jobs that Nomad has not placed. Nomad 1.11.2
// takes the allocation that a drain stopped for a placement, until it is stopped again.
func (m *Machine) replaceSystemJobs(placed []drain.Ref) {
	j := &m.jobs
	for ; j.next < len(m.mem.SystemJobs); j.next, j.replacing, j.call = j.next+1, false, nil {
		job := m.mem.SystemJobs[j.next]
		if hasJob(placed, job) {
			continue
		}
		if !j.replacing {
			result, ok := m.ask(&j.asker, Action{Verb: Inquire, Job: job})
			if !ok {
				return
			} else if result.Group.Stopped {
				m.mem.SystemJobs, j.next = m.systemJobsWithout([]drain.Ref{job}), j.next-1
				m.stepAgain()
				continue
			} else if j.replacing = result.Err == nil && !hasJob(j.replaced, job); !j.replacing {
				continue
			}
		}
		if result, ok := m.ask(&j.asker, Action{Verb: Replace, Job: job}); !ok {
			return
		} else if result.Err == nil {
			j.replaced = append(j.replaced, job)
			m.Say(notice(codeSystemJobReplaced, "asked Nomad again to place system job "+job.Namespace+"/"+job.Job+" on this node"))
		}
	}
	if j.next = 0; m.now.At >= j.notBefore {
		m.pause(&j.asker, min(max(m.now.At.Sub(j.since), placedWithin), inquireEvery))
	}
}
