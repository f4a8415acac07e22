package drain_test

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file models Nomad's client. It follows the client's source, and not what
// the rules expect of it.

// trace is something of an allocation that one witness can see.
type trace struct {
	source string
	drain.Leftover
}

func (a *alloc) leave(source, kind, state string, blocks drain.Confirmation) *trace {
	id := kind + "-" + a.record.ID
	a.erase(kind)
	a.traces = append(a.traces, trace{source, drain.Leftover{
		ID: id, AllocID: a.record.ID, Blocks: blocks, What: id + " is " + state, Clearable: source != "disk" && kind != "stage",
	}})
	return &a.traces[len(a.traces)-1]
}

func (a *alloc) erase(kind string) {
	a.traces = slices.DeleteFunc(a.traces, func(t trace) bool { return t.ID == kind+"-"+a.record.ID })
}

// tidy is Nomad's own cleanup, which may fail without a word.
func (w *world) tidy(a *alloc, source, kind string) {
	if !a.job.leaks[source] && !w.stopped[source] {
		a.erase(kind)
	}
}

func (a *alloc) runtime() string {
	if a.record.UsesDriver("docker") {
		return "docker"
	}
	return "processes"
}

// later has the client go on with an allocation, unless it has given it up by then.
func (w *world) later(a *alloc, d time.Duration, do func()) {
	w.after(d, func() {
		if a.runner {
			do()
		}
	})
}

// status is worked out from the tasks alone: one failure makes it final, and a
// task in its shutdown_delay makes it pending.
func (a *alloc) status() drain.Status {
	has := func(state drain.TaskState) bool {
		return slices.ContainsFunc(a.tasks, func(t drain.Task) bool { return t.State == state })
	}
	switch {
	case !a.runner && a.dir && !a.finished(), a.job.fails && a.tasks[0].State == drain.TaskDead:
		return drain.Failed
	case has(drain.TaskRunning):
		return drain.Running
	case has(drain.TaskPending):
		return drain.Pending
	}
	return drain.Complete
}

func (a *alloc) finished() bool {
	return !slices.ContainsFunc(a.tasks, func(t drain.Task) bool { return t.State != drain.TaskDead })
}

func (w *world) start(a *alloc) {
	j := a.job
	a.dir, a.runner, a.tasks = true, true, slices.Clone(j.spec.Tasks)
	for i := range a.tasks {
		a.tasks[i].State = drain.TaskPending
	}
	if a.runtime() == "docker" {
		// The agent learns that from the node's record, and so steps.
		if !w.dockerInUse {
			w.dockerInUse, w.wake = true, min(w.wake, w.now)
		}
	}
	if j.pulls == 0 {
		w.runMain(a)
	} else {
		a.pulling = true
		w.later(a, j.pulls, func() { w.endPull(a) })
	}
	if a.runtime() == "docker" {
		a.leave("docker", "pause", "still there", drain.Removed)
	}
	if j.pulls == 0 {
		a.register()
	}
	if len(j.spec.Volumes) > 0 {
		a.leave("csi", "claim", "held", drain.Released)
	}
	if j.staged {
		a.leave("csi", "stage", "mounted", drain.Released)
	}
	if j.batch() && j.runs > 0 {
		w.later(a, j.pulls+j.runs, func() {
			if !a.stopping {
				a.stopping = true
				w.deregister(a)
				w.endTask(a, false)
			}
		})
	}
}

func (w *world) runMain(a *alloc) {
	a.tasks[0].State = drain.TaskRunning
	a.leave(a.runtime(), "task", "running", drain.Stopped).Task = "main"
}

// endPull starts the task even if it is no longer wanted: a stop does not end a pull.
func (w *world) endPull(a *alloc) {
	a.pulling = false
	w.runMain(a)
	w.report(a)
	if a.stopping {
		w.kill(a)
	} else {
		a.register()
	}
}

func (a *alloc) register() {
	if a.job.spec.NomadServices {
		a.leave("registry", "service", "registered", drain.Deregistered)
	}
	if a.job.spec.ConsulServices {
		a.leave("consul", "check", "registered", drain.Deregistered)
	}
	if a.job.balanced {
		a.leave("balancer", "target", "in the pool", drain.Deregistered)
	}
}

func (w *world) deregister(a *alloc) {
	w.tidy(a, "registry", "service")
	w.tidy(a, "consul", "check")
	w.tidy(a, "balancer", "target")
}

// stopTasks is the client hearing that an allocation is no longer wanted.
func (w *world) stopTasks(a *alloc) {
	a.heardLost = a.heardLost || (!a.collected && a.record.Status == drain.Lost)
	if a.stopping || !a.runner {
		return
	}
	a.stopping = true
	w.deregister(a)
	switch {
	case a.restarting:
		w.endTask(a, false)
	case !a.pulling:
		w.kill(a)
	}
}

func (w *world) kill(a *alloc) {
	main := &a.tasks[0]
	// The client notes the kill before the delay. That alone is no urgent news for the servers.
	main.Signalled, a.delaying = true, true
	delay := main.ShutdownDelay
	if delay > 0 {
		main.State = drain.TaskPending
		w.report(a)
	} else {
		w.later(a, 800*time.Millisecond, func() {
			if main.State != drain.TaskDead {
				w.report(a)
			}
		})
	}
	if a.skipsDelay {
		delay = 0
	}
	w.later(a, delay, func() { w.endDelay(a) })
}

func (w *world) endDelay(a *alloc) {
	if !a.delaying {
		return
	}
	a.delaying = false
	if timeout := a.tasks[0].KillTimeout; !a.job.stuck {
		w.later(a, min(a.job.exits, timeout), func() { w.endTask(a, a.job.exits > timeout) })
	}
}

// queue is how long a busy client takes to get to one more stop.
func (w *world) queue() time.Duration {
	w.busyUntil = max(w.busyUntil, w.now).Add(w.stopCosts)
	return w.busyUntil.Sub(w.now)
}

func (w *world) endTask(a *alloc, killed bool) {
	main := &a.tasks[0]
	if main.State == drain.TaskDead {
		return
	}
	main.State, main.Killed, a.restarting = drain.TaskDead, killed, false
	if a.runtime() == "docker" {
		a.erase("task")
	} else {
		w.tidy(a, "processes", "task")
	}
	if a.job.serves != "" {
		w.stopped[a.job.serves] = true
		w.noteSilence(a)
	}
	if a.job.poststop == 0 {
		w.complete(a)
		return
	}
	if a.job.fetches > 0 {
		w.report(a)
	}
	w.later(a, a.job.fetches, func() { w.runPoststop(a) })
}

// runPoststop does not look at the servers' record, unless that has said "lost".
func (w *world) runPoststop(a *alloc) {
	end := func() {
		a.tasks[1].State = drain.TaskDead
		w.complete(a)
	}
	if a.heardLost {
		end()
		return
	}
	a.tasks[1].State = drain.TaskRunning
	a.leave(a.runtime(), "poststop", "running", drain.Stopped).Task = "after"
	w.report(a)
	w.after(a.job.poststop, func() {
		if a.erase("poststop"); a.runner {
			end()
		}
	})
}

// complete reports the final status, and only then runs the postrun hooks.
func (w *world) complete(a *alloc) {
	w.report(a)
	w.after(100*time.Millisecond, func() { w.tidy(a, "docker", "pause") })
	w.after(a.job.unpublish, func() { w.tidy(a, "csi", "claim") })
	w.after(12*time.Second, func() { a.erase("stage") })
	w.after(150*time.Millisecond, func() { w.destroy(a) })
}

// destroy deletes the directory of an allocation that has ended, whatever it has
// left elsewhere, once its record is collected or if the disk is too full.
func (w *world) destroy(a *alloc) {
	if a.runner && a.finished() && (a.collected || w.diskFull) {
		a.dir = false
	}
}

// giveUp is the client restarting without an allocation's driver. It reports a
// failure with the tasks as they were, and never touches the allocation again.
func (w *world) giveUp(a *alloc) {
	if !a.runner || !a.dir || a.finished() {
		return
	}
	a.runner = false
	a.erase("stage")
	w.report(a)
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

// clearTrace is drainhold's own stop or removal. To a client that still wants
// the task, its end is a crash.
func (w *world) clearTrace(a *alloc, leftover drain.Leftover) {
	ran := slices.ContainsFunc(a.traces, func(t trace) bool { return t.ID == leftover.ID })
	a.traces = slices.DeleteFunc(a.traces, func(t trace) bool { return t.ID == leftover.ID })
	a.cleared = a.cleared || leftover.Task == "main"
	switch {
	case !ran || leftover.Task != "main" || !a.runner || a.frozen || a.tasks[0].State == drain.TaskDead:
	case a.stopping:
		w.endTask(a, true)
	default:
		a.restarting, a.tasks[0].State = true, drain.TaskPending
		w.later(a, 15*time.Second, func() {
			if a.restarting {
				a.restarting = false
				w.runMain(a)
			}
		})
	}
}
