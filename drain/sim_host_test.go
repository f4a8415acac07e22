package drain_test

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file models the host: Nomad's client, and what each witness can see.

// trace is something of an allocation that one witness can see.
type trace struct {
	source string
	drain.Leftover
}

// witnesses returns sources like the agent's own, and one plugin.
func witnesses(advisory bool) []drain.Source {
	is := func(c ...drain.Confirmation) []drain.Confirmation { return c }
	return []drain.Source{
		{Name: "directories", Local: true, Census: true, Roll: true},
		{Name: "docker", Local: true, Census: true, Confirms: is(drain.Stopped, drain.Removed),
			Covers: func(a drain.Alloc) bool { return a.Stranger() || a.UsesDriver("docker") }},
		{Name: "processes", Local: true, Census: true, Confirms: is(drain.Stopped),
			Covers: func(a drain.Alloc) bool { return a.Stranger() || a.UsesDriver("exec") }},
		{Name: "registry", Census: true, Required: true, Confirms: is(drain.Deregistered),
			Covers: func(a drain.Alloc) bool { return a.NomadServices }},
		{Name: "consul", Confirms: is(drain.Deregistered), Covers: func(a drain.Alloc) bool { return a.ConsulServices }},
		{Name: "csi", Confirms: is(drain.Released), Patience: 20 * time.Second, Covers: func(a drain.Alloc) bool { return len(a.Volumes) > 0 }},
		{Name: "disk", Confirms: is(drain.Released), Covers: func(a drain.Alloc) bool { return a.MigratesDisk }},
		{Name: "replacements", Confirms: is(drain.Released), OnRequest: true, Covers: func(a drain.Alloc) bool { return a.Next != "" }},
		{Name: "balancer", Confirms: is(drain.Deregistered), Advisory: advisory, Covers: func(a drain.Alloc) bool { return len(a.Addresses) > 0 }},
	}
}

func (a *alloc) leave(source, kind, state string, blocks drain.Confirmation) {
	id := kind + "-" + a.record.ID
	a.traces = append(a.traces, trace{source, drain.Leftover{
		ID: id, AllocID: a.record.ID, Blocks: blocks, What: id + " is " + state, Clearable: source != "disk",
	}})
}

func (a *alloc) erase(kind string) {
	a.traces = slices.DeleteFunc(a.traces, func(t trace) bool { return t.ID == kind+"-"+a.record.ID })
}

// tidy is Nomad's own cleanup, which may fail without a word.
func (a *alloc) tidy(source, kind string) {
	if !a.job.leaks[source] {
		a.erase(kind)
	}
}

func (a *alloc) runner() string {
	if a.record.UsesDriver("docker") {
		return "docker"
	}
	return "processes"
}

func (w *world) start(a *alloc) {
	j := a.job
	a.dir, a.local = true, drain.Alloc{Status: drain.Running, Tasks: slices.Clone(j.spec.Tasks)}
	for i, task := range a.local.Tasks {
		a.local.Tasks[i].State = drain.TaskRunning
		if task.Poststop {
			a.local.Tasks[i].State = drain.TaskPending
		}
	}
	a.leave(a.runner(), "task", "running", drain.Stopped)
	a.traces[0].Task = "main"
	if a.runner() == "docker" {
		a.leave("docker", "pause", "still there", drain.Removed)
	}
	if j.spec.NomadServices {
		a.leave("registry", "service", "registered", drain.Deregistered)
	}
	if j.spec.ConsulServices {
		a.leave("consul", "check", "registered", drain.Deregistered)
	}
	if j.balanced {
		a.leave("balancer", "target", "in the pool", drain.Deregistered)
	}
	if len(j.spec.Volumes) > 0 {
		a.leave("csi", "claim", "held", drain.Released)
	}
	if j.batch() && j.runs > 0 {
		w.after(j.runs, func() {
			if !a.stopping {
				a.stopping = true
				a.deregister()
				w.endTask(a, false)
			}
		})
	}
}

func (a *alloc) deregister() {
	a.tidy("registry", "service")
	a.tidy("consul", "check")
	a.tidy("balancer", "target")
}

func (w *world) stopTasks(a *alloc) {
	if a.stopping {
		return
	}
	a.stopping = true
	a.deregister()
	main := &a.local.Tasks[0]
	if main.ShutdownDelay > 0 {
		main.State = drain.TaskPending
		w.report(a)
	}
	w.after(main.ShutdownDelay, func() {
		main.Signalled = true
		if !a.job.stuck {
			w.after(min(a.job.exits, main.KillTimeout), func() { w.endTask(a, a.job.exits > main.KillTimeout) })
		}
	})
}

func (w *world) endTask(a *alloc, killed bool) {
	main := &a.local.Tasks[0]
	if main.State == drain.TaskDead {
		return
	}
	main.State, main.Killed = drain.TaskDead, killed
	if a.record.MigratesDisk {
		w.after(a.job.poststop+4*time.Second, func() { a.erase("disk") })
	}
	if a.job.fails {
		// The status is final at once, even while a poststop task runs.
		a.local.Status = drain.Failed
	}
	if a.runner() == "docker" {
		a.erase("task")
	} else {
		a.tidy("processes", "task")
	}
	if a.job.poststop == 0 {
		w.complete(a)
		return
	}
	a.local.Tasks[1].State = drain.TaskRunning
	a.leave(a.runner(), "poststop", "running", drain.Stopped)
	a.traces[len(a.traces)-1].Task = "after"
	w.report(a)
	w.after(a.job.poststop, func() {
		a.erase("poststop")
		a.local.Tasks[1].State = drain.TaskDead
		w.complete(a)
	})
}

// complete reports the final status, and only then runs the postrun hooks.
func (w *world) complete(a *alloc) {
	if !a.job.fails {
		a.local.Status = drain.Complete
	}
	w.report(a)
	w.after(100*time.Millisecond, func() { a.tidy("docker", "pause") })
	w.after(a.job.unpublish, func() { a.tidy("csi", "claim") })
}

// report sends the client's status, again and again until it gets through.
func (w *world) report(a *alloc) {
	w.after(200*time.Millisecond, func() {
		if w.down["status"] != up || w.down["nomad"] != up {
			w.after(2*time.Second, func() { w.report(a) })
			return
		}
		w.takeStatus(a)
	})
}

func (w *world) witness(source string, query drain.Query) drain.Findings {
	var findings drain.Findings
	asked := make(map[string]bool, len(query.Allocs))
	for _, a := range query.Allocs {
		asked[a.ID] = true
	}
	for _, a := range w.allocs {
		id := a.record.ID
		if source == "directories" && a.dir {
			findings.Present = append(findings.Present, id)
		}
		if !asked[id] && (!query.Census || (source == "registry" && a.record.Namespace == w.hidden)) {
			continue
		}
		if asked[id] && w.down[source] == doubting {
			if findings.Doubts == nil {
				findings.Doubts = map[string]string{}
			}
			findings.Doubts[id] = "the answer was filtered"
			continue
		}
		for _, t := range a.traces {
			if t.source == source {
				findings.Leftovers = append(findings.Leftovers, t.Leftover)
			}
		}
		if source == "replacements" && slices.ContainsFunc(a.job.elsewhere, func(m *drain.Member) bool {
			return m.ID == a.record.Next && !m.Healthy && !m.Unhealthy
		}) {
			findings.Leftovers = append(findings.Leftovers,
				drain.Leftover{ID: id, AllocID: id, Blocks: drain.Released, What: "its replacement is not yet healthy"})
		}
	}
	return findings
}

func (w *world) clearTrace(a *alloc, leftover drain.Leftover) {
	if leftover.Task == "main" && a.local.Tasks[0].State != drain.TaskDead {
		a.stopping = true
		w.endTask(a, true)
	}
	a.traces = slices.DeleteFunc(a.traces, func(t trace) bool { return t.ID == leftover.ID })
}
