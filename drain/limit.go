package drain

import (
	"slices"
	"time"
)

// This file holds what only a cloud's limit allows. Nomad cannot shorten a kill_timeout, and
// an allocation that has not ended when the host goes is lost. So its tasks are killed just before.

const (
	// killLead covers a kill, its status's way to the servers and the final reads.
	killLead = 5 * time.Second
	// leastGrace is kept between the request for a stop and the kill.
	leastGrace = 3 * time.Second
	// waveGap lets Nomad signal a sidecar once the task before it has been killed.
	waveGap = 2 * time.Second
	// lookAhead is how long before a kill the host is searched for the tasks.
	lookAhead = time.Second
	// Nomad was measured to report a killed Podman task this much later than any other.
	podmanLag = 4 * time.Second
	// longestRelease is the most that is kept for releasing a volume.
	longestRelease = 10 * time.Second
	// These times shrink if less than shortestNotice is left.
	shortestNotice = 20 * time.Second
)

func (q Request) limited() bool { return q.CloudLimit && q.Timeout > 0 }

func (q Request) shrunk(d time.Duration) time.Duration {
	return time.Duration(float64(d) * min(1, float64(q.Timeout)/float64(shortestNotice)))
}

// stagesEnd is the end for which the stages are planned, so that a stop which fits is over before the kills.
func (q Request) stagesEnd(endsAt Instant) Instant {
	if !q.limited() {
		return endsAt
	}
	return endsAt.Add(-q.shrunk(killLead - finalMargin))
}

// killAt is when an allocation's tasks of one wave are killed, or Never without a cloud's limit.
// It leaves time for what must follow: later waves, a poststop task, and a volume's release
// before its plugin is stopped.
func (r *run) killAt(t *tracked, wave int) Instant {
	q := r.Request
	if !q.limited() {
		return Never
	}
	lead := q.shrunk(killLead)
	for later := wave + 1; later < waves; later++ {
		if slices.ContainsFunc(t.Tasks, func(task Task) bool { return !task.Poststop && task.wave() == later }) {
			lead += q.shrunk(waveGap)
		}
	}
	if t.UsesDriver("podman") {
		lead += q.shrunk(podmanLag)
	}
	if t.hasPoststop() {
		lead += min(poststopAllowance, q.Timeout/6)
	}
	if len(t.Volumes) > 0 && t.stage() != Plugins {
		lead += q.shrunk(leastGrace) + min(longestRelease, q.Timeout/10)
	}
	return r.EndsAt.Add(-lead)
}

func (r *run) firstKill(t *tracked) Instant {
	first := sidecarWave
	for _, task := range t.Tasks {
		if !task.Poststop {
			first = min(first, task.wave())
		}
	}
	return r.killAt(t, first)
}

// lastCall is the last moment at which a stop lets an allocation deregister and hear its signal before the kill.
func (r *run) lastCall(t *tracked) Instant { return r.firstKill(t).Add(-r.Request.shrunk(leastGrace)) }

// killable reports whether the client has begun to stop an allocation. Before that
// its services are still registered, and Nomad would take a kill for a crash.
func (r *run) killable(t *tracked) bool {
	return r.Request.limited() && r.Planned && t.overAt == 0 && t.unwantedAt != 0 && t.signalled()
}

// killIfDue reports whether a leftover is a task whose time is up. A poststop task is
// never killed: Nomad would restart it, so its status would be no nearer to final.
func (r *run) killIfDue(source Source, t *tracked, f *finding, leftover Leftover) bool {
	i := slices.IndexFunc(t.Tasks, func(task Task) bool { return task.Name == leftover.Task && !task.Poststop })
	if i < 0 || !r.killable(t) || !leftover.Clearable || leftover.Blocks != Stopped ||
		f.askedAt < r.firstKill(t).Add(-lookAhead) || !r.dueOrWake(r.killAt(t, t.Tasks[i].wave())) {
		return false
	}
	if key := killKey(t, leftover.Task, source.Name); r.readyOrWake(key, clearAgainAfter) {
		alloc := t.Alloc
		alloc.Tasks = slices.Clone(t.Tasks)
		alloc.Tasks[i].KillSignal, alloc.Tasks[i].KillTimeout = "SIGKILL", 0
		r.noteKill(t, t.Tasks[i])
		r.issue(key, Action{Source: source.Name, Alloc: alloc, Leftover: leftover, Timeout: clearTimeout})
	}
	return true
}

// killKey is not the leftover's own, so that a kill does not wait for an orderly stop that is under way.
func killKey(t *tracked, task, source string) callKey {
	return callKey{verb: Clear, subject: source, which: "kill " + t.ID + "/" + task}
}

// killThroughNomad has the client kill the tasks that no witness can: those of another
// driver, outside Nomad's cgroups, or in a runtime that does not answer drainhold.
func (r *run) killThroughNomad(t *tracked) {
	if !r.killable(t) {
		return
	}
	for _, task := range t.Tasks {
		if task.Poststop || !task.Signalled || task.State == TaskDead || !r.dueOrWake(r.killAt(t, task.wave())) {
			continue
		}
		inHand := slices.ContainsFunc(r.sources, func(s Source) bool {
			c := r.calls[killKey(t, task.Name, s.Name)]
			return c != nil && c.err == nil
		})
		key := callKey{verb: Kill, subject: t.ID, which: task.Name}
		if !inHand && r.readyOrWake(key, clearAgainAfter) {
			r.issue(key, Action{Alloc: t.Alloc, Task: task.Name})
		}
	}
}

// finishKill says nothing of a failure: most likely the task had just ended by itself.
func (r *run) finishKill(result Result) {
	action := result.Action
	if t := r.allocs[action.Alloc.ID]; t != nil && result.Err == nil {
		r.noteKill(t, action.Alloc.Tasks[slices.IndexFunc(action.Alloc.Tasks, func(task Task) bool { return task.Name == action.Task })])
	}
}

func (r *run) noteKill(t *tracked, task Task) {
	r.watchOf(t).takenOver = true
	r.once(Event{Kind: KindHarm, Code: codeKilled, Alloc: t.ref(), Source: task.Name, Message: "task " + task.Name +
		" was killed: the cloud takes the host " + r.offset(r.EndsAt) + ", and its kill_timeout is " + brief(task.KillTimeout)})
}
