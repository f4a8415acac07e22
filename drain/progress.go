package drain

import (
	"slices"
	"time"
)

// This file decides when a stop is overdue, so that drainhold carries it out itself.
// A stop is late once its job's own times have passed. On a busy host that says little,
// so a late stop is left to Nomad while Nomad gets on with the stops and the time allows.

const (
	// overdueAfter is the slack on top of an allocation's own stop time.
	overdueAfter = 5 * time.Second
	// standstillAfter is how long no stop may advance before Nomad counts as stuck.
	standstillAfter = 10 * time.Second
	// longestExcuse bounds the wait for a late stop, however well the others advance.
	longestExcuse = 5 * time.Minute
)

// stopWatch follows the stop of one allocation.
type stopWatch struct {
	// steps is the most that have been seen, so that a task which flaps adds none.
	steps                   int
	advancedAt, signalledAt Instant
	overdueAt               Instant
	// takenOver is set once drainhold has stepped in. What follows is not Nomad's progress.
	takenOver bool
	delayCut  bool
}

func (r *run) watchOf(t *tracked) *stopWatch {
	if r.stops[t.ID] == nil {
		r.stops[t.ID] = &stopWatch{steps: t.stopSteps()}
	}
	return r.stops[t.ID]
}

// stopSteps counts what the client has reported of a stop: each task's signal, and its end.
func (a Alloc) stopSteps() (steps int) {
	for _, task := range a.Tasks {
		if task.State == TaskDead {
			steps += 2
		} else if task.Signalled {
			steps++
		}
	}
	return steps
}

func (a Alloc) signalled() bool {
	return slices.ContainsFunc(a.Tasks, func(task Task) bool { return task.Signalled })
}

func (t *tracked) lateAt() Instant { return t.unwantedAt.Add(t.stopTime() + overdueAfter) }

// pastStopTime reports whether Nomad has had all the time that a stop may take.
func (m *Machine) pastStopTime(t *tracked) bool { return t.unwantedAt != 0 && m.dueOrWake(t.lateAt()) }

// overdue reports whether a stop is no longer left to Nomad. Nothing bounds a
// poststop task, so one that runs long is not overdue.
func (m *Machine) overdue(t *tracked) bool {
	return t.overAt == 0 && t.unwantedAt != 0 && m.mainTasksLive(t) && m.dueOrWake(m.overdueAt(t))
}

func (m *Machine) overdueAt(t *tracked) Instant {
	if m.run == nil || m.run.stops[t.ID] == nil {
		return t.lateAt()
	}
	return max(t.lateAt(), m.run.stops[t.ID].overdueAt)
}

// stepsInFrom is since when the host is searched for tasks to end, or zero if it is not yet.
func (m *Machine) stepsInFrom(t *tracked) Instant {
	switch {
	case m.run == nil:
	case m.overdue(t):
		return m.overdueAt(t)
	case m.run.killable(t) && m.dueOrWake(m.run.firstKill(t).Add(-lookAhead)):
		return m.run.firstKill(t).Add(-lookAhead)
	}
	return 0
}

// watchProgress notes how far each stop has come, and puts off those that are only slow.
func (r *run) watchProgress(tiers []tier) {
	var advanced, stopping []*tracked
	for _, t := range r.sorted {
		if t.unwantedAt == 0 || (t.overAt != 0 && r.stops[t.ID] == nil) {
			continue
		}
		w := r.watchOf(t)
		if steps := t.stopSteps(); steps > w.steps && !w.takenOver {
			w.steps, w.advancedAt = steps, r.now
		}
		if w.signalledAt == 0 && t.signalled() {
			w.signalledAt = r.now
		}
		if w.advancedAt != 0 {
			advanced = append(advanced, t)
		}
		if t.overAt == 0 && !w.takenOver && !r.ignores(t) && r.mainTasksLive(t) && r.pastStopTime(t) {
			stopping = append(stopping, t)
		}
	}
	for _, t := range stopping {
		r.excuse(t, r.progressBeside(t, advanced), tiers)
	}
}

// progressBeside is when a stop last advanced that could be holding this one up. One
// that began after this one was late has overtaken it, and shows only that it is stuck.
func (r *run) progressBeside(t *tracked, advanced []*tracked) (at Instant) {
	lateAt := t.lateAt()
	for _, other := range advanced {
		if other.unwantedAt < lateAt {
			at = max(at, r.stops[other.ID].advancedAt)
		}
	}
	return at
}

// excuse works out how long a late stop is left to Nomad.
func (r *run) excuse(t *tracked, progressAt Instant, tiers []tier) {
	w, until := r.stops[t.ID], Instant(0)
	if progressAt != 0 {
		until = progressAt.Add(standstillAfter + r.slowness())
	}
	if w.signalledAt != 0 {
		// A task that got its signal late is still owed its kill_timeout.
		until = max(until, w.signalledAt.Add(t.stopTime()-t.ShutdownDelay+overdueAfter))
	}
	until = min(until, t.lateAt().Add(longestExcuse))
	if r.Request.Timeout != 0 {
		until = min(until, r.endOf(t).Add(-t.killTime()-tierMargin))
	}
	if w.overdueAt = until; until <= r.now || progressAt < t.unwantedAt.Add(t.stopTime()) {
		return
	}
	r.stall(nil, codeSlowStops, "the stops take longer than their jobs allow, but Nomad is getting on with them; leaving them to it")
	// Nobody has set this end, and it was derived for a Nomad that keeps to the jobs' times.
	if need := until.Add(timeFor(tiers)); r.Request.Timeout == 0 && r.Planned && need > r.EndsAt {
		r.EndsAt = need.Add(retryAllowance)
		r.emit(Event{Kind: KindNotice, Code: codeBudget, Message: "Nomad is slow, so the timeout is now " + r.offset(r.EndsAt)})
		r.wakeAt(r.now + 1)
	}
}
