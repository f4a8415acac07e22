package life

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/drain"
)

// Stayer is an allocation that a reboot takes down with the host.
type Stayer struct {
	Alloc drain.Ref `json:"alloc"`
	// Started tells its run before the reboot, which the servers may still show, from the next.
	Started int64 `json:"started,omitempty"`
	// Boot is the one in which it first stayed. A later reboot that is given up leaves it owed.
	Boot string `json:"boot,omitempty"`
}

// stayers is the wait for that work. The fleet slot is kept until it runs again.
type stayers struct {
	asker
	since drain.Instant
	// asked is the one whose group is being read.
	asked drain.Ref
	told  bool
}

func (m *Machine) present(id string) (drain.Alloc, bool) {
	allocs := m.rules.Present()
	if i := slices.IndexFunc(allocs, func(a drain.Alloc) bool { return a.ID == id }); i >= 0 {
		return allocs[i], true
	}
	return drain.Alloc{}, false
}

// noteStayers remembers what the reboot's drain, and the shutdown's after it, have left without a replacement.
func (m *Machine) noteStayers() {
	verdict := m.record.State.Verdict
	if verdict == nil || !m.rebooting() {
		return
	}
	var refs []drain.Ref
	for _, stay := range verdict.Staying {
		refs = append(refs, stay.Alloc)
	}
	for _, harm := range verdict.Harms {
		if harm.Code == "no_replacement" {
			refs = append(refs, harm.Alloc)
		}
	}
	for _, ref := range refs {
		// One that never started owes no second start.
		if alloc, _ := m.present(ref.ID); !alloc.Unstarted {
			boot := m.boot
			stillOwed := func(s Stayer) bool {
				return s.Alloc.ID == ref.ID && (s.Started == alloc.Started || alloc.Status != drain.Running)
			}
			if i := slices.IndexFunc(m.mem.Stayed, stillOwed); i >= 0 {
				boot = m.mem.Stayed[i].Boot
			}
			others := slices.DeleteFunc(slices.Clone(m.mem.Stayed), func(s Stayer) bool { return s.Alloc.ID == ref.ID })
			m.mem.Stayed = append(others, Stayer{ref, alloc.Started, boot})
		}
	}
}

func (m *Machine) awaitStayers() {
	s, slot := &m.stayers, m.mem.Slot
	if !slot.Held() {
		m.mem.Stayed = nil
	} else if !m.rebooting() {
		m.mem.Stayed = slices.DeleteFunc(slices.Clone(m.mem.Stayed), func(s Stayer) bool { return s.Boot == m.boot })
	}
	if node, _ := m.rules.Node(); len(m.mem.Stayed) == 0 || m.rebooting() || !inService(node) || m.rules.Freshness().Read == 0 {
		*s = stayers{}
		return
	}
	s.since = cmp.Or(s.since, m.now.At)
	var back string
	if result, ok := m.askAboutStayer(); ok {
		if m.pause(&s.asker, slotCheckEvery); result.Err == nil && replaced(s.asked, result.Group) {
			back = s.asked.ID
		}
	}
	m.mem.Stayed = slices.DeleteFunc(slices.Clone(m.mem.Stayed), func(stayer Stayer) bool {
		alloc, here := m.present(stayer.Alloc.ID)
		return stayer.Alloc.ID == back || (here && alloc.Status == drain.Running && !alloc.Unwanted && alloc.Started != stayer.Started)
	})
	switch {
	case len(m.mem.Stayed) == 0:
		m.mem.Stayed, *s = nil, stayers{}
		m.Say(notice(codeStayedBack, "the work that stayed runs again"))
	case !s.told && m.dueOrWake(s.since.Add(systemJobsWait)):
		names := make([]string, len(m.mem.Stayed))
		for i, stayer := range m.mem.Stayed {
			names[i] = stayer.Alloc.String()
		}
		s.told = true
		m.Say(warning(codeStayedMissing, fmt.Sprintf("work that stayed has not come back in %s: %s; the node keeps its fleet slot until it has, or until `drainhold fleet release`",
			systemJobsWait, strings.Join(names, ", "))))
	}
}

// askAboutStayer reads the group of the first that has ended, and can only come back as another allocation.
func (m *Machine) askAboutStayer() (Result, bool) {
	s := &m.stayers
	if s.call == nil {
		i := slices.IndexFunc(m.mem.Stayed, func(stayer Stayer) bool {
			alloc, here := m.present(stayer.Alloc.ID)
			return !here || alloc.Unwanted
		})
		if i < 0 {
			return Result{}, false
		}
		s.asked = m.mem.Stayed[i].Alloc
	}
	return m.ask(&s.asker, Action{Verb: Inquire, Job: s.asked})
}

// replaced reports whether Nomad has done all that it will for an allocation that has ended.
func replaced(alloc drain.Ref, group drain.Group) bool {
	var own drain.Member
	if i := slices.IndexFunc(group.Members, func(m drain.Member) bool { return m.ID == alloc.ID }); i >= 0 {
		own = group.Members[i]
	}
	succeeded := slices.ContainsFunc(group.Members, func(m drain.Member) bool { return m.ID == own.Successor && m.Live && !m.Down })
	starting := slices.ContainsFunc(group.Members, func(m drain.Member) bool { return m.Live && m.Down })
	// While a deployment is halted, Nomad leaves an instance missing with no blocked evaluation.
	live := slices.DeleteFunc(slices.Clone(group.Members), func(m drain.Member) bool { return !m.Live || m.Canary })
	short := group.Service && group.Pacing != nil && len(live) < group.Pacing.Count
	return group.Stopped || succeeded || (group.Blocked == "" && !starting && !short && !own.Unhealthy)
}
