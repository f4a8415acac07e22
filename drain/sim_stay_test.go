package drain_test

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file holds the simulator's rules for work that stays.

// crowd makes a world in which work may stay, and often has to.
func (w *world) crowd() {
	w.settings.KeepUnmovable, w.settings.ExitDrains = true, w.chance(0.1)
	w.places, w.unplanned = pick(w, 0, 0, 1, 2, 3), w.chance(0.2)
}

// tie gives a job more to lose, and fewer places to go.
func (w *world) tie(j *job) {
	j.noRoom = w.chance(0.3)
	j.spec.MigratesDisk, j.spec.StickyDisk = w.chance(0.3), w.chance(0.1)
	j.runs = pick(w, j.runs, 10*time.Minute)
}

// goingDown mostly replaces a request by one after which the host comes back.
func (w *world) goingDown(request drain.Request) drain.Request {
	shutdown := drain.Request{Shutdown: true, Timeout: w.between(20*second, 120*second)}
	reboot := drain.Request{Reboot: true, AllowDowntime: w.chance(0.6), WaitReplacements: true, ResumeAfterBoot: true, Timeout: 90 * second}
	if reboot.NoDeadline = w.chance(0.5); !reboot.NoDeadline {
		reboot.Deadline = w.between(second, 30*second)
	}
	return pick(w, request, shutdown, shutdown, shutdown, reboot, reboot)
}

func (w *world) takesDowntime() bool {
	return w.state.Request.AllowDowntime || (w.shutdown && w.settings.KeepUnmovable)
}

// givesUp reports whether the drain is a reboot's that has met work which cannot move.
func (w *world) givesUp() bool {
	q := w.state.Request
	return q.Reboot && !q.AllowDowntime && !q.Shutdown &&
		slices.ContainsFunc(w.jobs, func(j *job) bool {
			return j.noRoom || (j.spec.MigratesDisk && w.diskFull) || (j.spec.Type == drain.Service && j.spec.StickyDisk && !j.spec.MigratesDisk) || w.places > 0
		})
}

func (w *world) said(code string, a *alloc) bool {
	return slices.ContainsFunc(w.events, func(e drain.Event) bool { return e.Code == code && e.Alloc != nil && e.Alloc.ID == a.record.ID })
}

// stays reports whether the drain has said so of a workload, and still may keep its word.
func (w *world) stays(a *alloc) bool { return w.state.Sparing && a.wanted() && w.said("stays", a) }

func (w *world) leaves(a *alloc) bool {
	if a.job.workload() || !a.wanted() {
		return !w.stays(a)
	}
	return !slices.ContainsFunc(w.allocs, w.stays)
}

// checkLoss is called as the scheduler stops an allocation. With nothing in its way, a
// drain for a host that comes back never has data or work lost that doing nothing would keep.
func (w *world) checkLoss(a *alloc) {
	j := a.job
	if !w.draining() || w.emptied || !w.settings.KeepUnmovable || w.settings.ExitDrains || w.meddledAt != 0 ||
		max(w.calmAt, w.crashedAt) > w.state.Started || a.record.Namespace == w.hidden || !j.workload() {
		return
	}
	precious := j.batch() || j.spec.MigratesDisk || j.spec.StickyDisk
	if j.spec.Type == drain.Sysbatch || (precious && a.record.Next == "" && !w.unplanned) || (j.spec.StickyDisk && !j.spec.MigratesDisk) {
		w.fail("worse than nothing", "%s was stopped with nowhere to go", a.record.ID)
	}
}

func (w *world) checkStayed(verdict *drain.Verdict) {
	named := func(a *alloc) bool {
		return slices.ContainsFunc(verdict.Staying, func(s drain.Stay) bool { return s.Alloc.ID == a.record.ID })
	}
	switch what := w.remains(false, func(a *alloc) bool { return !named(a) }); {
	case what != "":
		w.fail("false stay", "%s neither stays nor is gone", what)
	case (w.emptied && !w.everCancelled) || w.settings.ExitDrains:
		w.fail("false stay", "the node was to be emptied")
	case w.node.Draining && w.flaky == 0 && w.meddledAt < w.readAt:
		w.fail("false stay", "Nomad's drain is still open")
	case slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		return named(a) && a.job.workload() && a.record.Type == drain.Service && len(a.record.Volumes) > 0 && !a.record.MigratesDisk && !a.record.StickyDisk
	}):
		w.fail("false stay", "a service keeps its volume's claim")
	}
}
