package drain_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file models Nomad's servers: the store, the drainer and the scheduler.

// job is one task group, with how its allocations behave.
type job struct {
	spec drain.Alloc
	// exits is how long a task takes after its signal, runs how long batch work
	// lasts, and poststop and unpublish how long those take.
	exits, runs, poststop, unpublish time.Duration
	// pulls and fetches are how long the main and the poststop task take to start.
	pulls, fetches time.Duration
	// serves is the witness that stops answering with it.
	serves string
	// leaks holds the witnesses at which Nomad fails to clean up.
	leaks map[string]bool
	// stuck makes Nomad's kill fail, and fails makes the main task end badly.
	stuck, fails, noRoom, unhealthy, balanced, staged bool
	// missed has a replacement that found no room waited for, which no simulated fault would end.
	missed bool

	allocs    []*alloc
	elsewhere []*drain.Member
	// turnAt is the last moment at which its pacing had a turn to give.
	turnAt drain.Instant
}

// alloc is the truth about one allocation.
type alloc struct {
	job *job
	// record is the servers' copy, and tasks are as the client has them.
	record                             drain.Alloc
	tasks                              []drain.Task
	collected, everRead, foundInConsul bool
	created                            uint64
	// Each is when the servers learned or decided so.
	unwantedAt, workDoneAt, endedAt drain.Instant

	// runner is set unless the client has given it up, and frozen while the client does nothing.
	dir, runner, frozen                      bool
	pulling, restarting, stopping, heardLost bool
	// delaying is set during its shutdown_delay, skipsDelay once a stop has asked for none,
	// and cleared once drainhold has ended its task.
	delaying, skipsDelay, cleared bool
	// diskLost is set if its directory went before its replacement had the data.
	diskLost bool
	// latecomer is set if it was placed during a drain, whose deadline may have been set by then.
	latecomer bool
	// lossTold is set once an earlier drain's verdict has named that.
	lossTold bool
	// stoppedInTurn is set if drainhold asked for its stop before any deadline.
	stoppedInTurn bool
	traces        []trace
}

func (a *alloc) terminal() bool { return a.record.Status.Final() || a.record.Status == drain.Lost }
func (a *alloc) wanted() bool   { return !a.collected && !a.record.Unwanted && !a.terminal() }
func (j *job) batch() bool      { return j.spec.Type == drain.Batch || j.spec.Type == drain.Sysbatch }
func (j *job) workload() bool   { return j.spec.Type != drain.System && !j.spec.Plugin }

// symptoms are the misbehaviours of the servers that users have reported.
type symptoms struct {
	onePerRequest   bool // each drain request moves one allocation
	losesEvals      bool // the drainer's marks are never evaluated
	ignoresEvaluate bool // nor does a new evaluation help
	completesEarly  bool // a server-side stop is enough for "complete"
	rerunsBatch     bool // a drain revives finished batch work
	pluginsBlock    bool // the drain waits for CSI plugins
	ignoresDeadline bool // at the deadline the drain closes and stops nothing
}

type servers struct {
	symptoms
	node                 drain.Node
	index                uint64
	deadline             drain.Instant
	drainCount, releases int
	ticking              bool
	jobs                 []*job
	allocs               []*alloc
	// hidden is the namespace that the token cannot read.
	hidden string
	// unprovable is set if the token reads everything, but cannot show it.
	unprovable bool
	// places is how many more replacements the other nodes take, if not any number.
	places int
	// unplanned is set if the token may not plan jobs, so that no lack of room is foreseen.
	unplanned bool
}

func (w *world) place(j *job) *alloc {
	a := &alloc{job: j, record: j.spec}
	a.record.ID = fmt.Sprintf("a%d", len(w.allocs)+1)
	w.allocs, j.allocs = append(w.allocs, a), append(j.allocs, a)
	w.start(a)
	a.record.Status, a.record.Tasks = a.status(), slices.Clone(a.tasks)
	w.write(a)
	a.created = a.record.Index
	return a
}

func (w *world) write(a *alloc) {
	w.index++
	a.record.Index, a.record.Modified = w.index, w.seconds()
	w.publish(false)
	w.tickSoon()
}

func (w *world) seconds() int64 { return int64(w.now) / int64(time.Second) }

func (w *world) writeNode() {
	w.index++
	w.node.Index = w.index
	w.publish(true)
}

func (w *world) readNode() *drain.Node {
	node := w.node
	if node.Draining && node.Terms.Deadline > 0 {
		node.Terms.Left = w.deadline.Sub(w.now) + w.skew
	}
	return &node
}

func (w *world) readList(prove bool) *drain.List {
	list := &drain.List{Whole: prove && w.hidden == "" && !w.unprovable}
	if prove && !list.Whole {
		list.Gap = "the token lacks read-job in some namespace"
	}
	for _, a := range w.allocs {
		if a.collected {
			continue
		}
		list.Index = max(list.Index, a.record.Index)
		if a.record.Namespace != w.hidden {
			list.Allocs = append(list.Allocs, a.record)
		}
	}
	if list.Index == 0 {
		list.Index = w.index
	}
	return list
}

func (w *world) setEligible(eligible bool) {
	if n := &w.node; n.Eligible != eligible {
		n.Eligible, n.Toggles, n.ToggledAt = eligible, n.Toggles+1, append(slices.Clone(n.ToggledAt), w.index+1)
		w.writeNode()
	}
}

func (w *world) startDrain(order drain.Order, exit bool) {
	n := &w.node
	if order.Fence {
		w.setEligible(false)
		return
	}
	if !n.Draining || order.Mark != "" || exit {
		n.Mark, n.ExitDrain = order.Mark, exit
	}
	if !n.Draining {
		n.DrainStarted, n.Toggles = w.seconds(), 0
	}
	terms := drain.Terms{Deadline: order.Deadline, IgnoreSystem: order.IgnoreSystem}
	changed := !n.Draining || n.Terms != terms || order.Deadline > 0
	n.Draining, n.Eligible, n.Cancelled, n.Terms = true, false, false, terms
	w.writeNode()
	if !changed {
		return
	}
	w.drainCount++
	w.releases, w.deadline = 0, drain.Never
	if count := w.drainCount; order.Deadline != 0 {
		w.deadline = w.now.Add(max(order.Deadline, 0))
		w.after(max(order.Deadline, 0)+time.Second+w.between(0, 5*time.Second), func() {
			if w.drainCount == count && n.Draining {
				w.closeDrain(true)
			}
		})
	}
	for _, a := range w.allocs {
		if w.rerunsBatch && a.job.batch() && a.record.Status == drain.Complete && !a.record.Unwanted && a.record.Next == "" {
			w.after(500*time.Millisecond, func() { a.record.Next = "rerun"; w.write(a) })
		}
	}
	w.after(5*time.Millisecond, w.testComplete)
	w.tickSoon()
}

func (w *world) cancelDrain(eligible bool) {
	n := &w.node
	if !n.Draining && (!eligible || n.Eligible) {
		return
	}
	n.Cancelled = n.Cancelled || n.Draining
	n.Draining, n.Terms, n.Eligible = false, drain.Terms{}, eligible
	w.writeNode()
}

func (w *world) testComplete() {
	blocks := func(a *alloc) bool {
		counts := a.job.workload() || (w.pluginsBlock && a.record.Plugin && a.record.Type != drain.System)
		return counts && !a.collected && !a.terminal() && (!w.completesEarly || !a.record.Unwanted)
	}
	if w.node.Draining && !slices.ContainsFunc(w.allocs, blocks) {
		w.closeDrain(false)
	}
}

func (w *world) closeDrain(forced bool) {
	for _, a := range w.allocs {
		spared := (w.node.Terms.IgnoreSystem && a.record.Type == drain.System) || (forced && w.ignoresDeadline)
		if a.wanted() && !a.record.Marked && !spared {
			w.mark(a, !w.losesEvals, !a.job.batch())
		}
	}
	w.node.Draining, w.node.Terms = false, drain.Terms{}
	w.writeNode()
}

// turns is how many more allocations the job's migrate pacing lets go.
func (j *job) turns() int {
	decided := 0
	for _, a := range j.allocs {
		if a.wanted() && !a.record.Marked && !a.record.Unstarted {
			decided++
		}
	}
	for _, m := range j.elsewhere {
		if m.Healthy || m.Unhealthy {
			decided++
		}
	}
	return decided - (j.spec.Count - j.spec.MaxParallel)
}

func (w *world) tickSoon() {
	if w.ticking || !w.node.Draining {
		return
	}
	w.ticking = true
	w.after(time.Second, func() {
		w.ticking = false
		for _, a := range w.allocs {
			if w.node.Draining && a.record.Type == drain.Service && a.job.workload() && a.wanted() && !a.record.Marked &&
				(!w.onePerRequest || w.releases == 0) && a.job.turns() > 0 {
				w.releases++
				w.mark(a, !w.losesEvals, true)
			}
		}
	})
}

func (w *world) mark(a *alloc, evaluated, replaced bool) {
	if a.collected {
		return
	}
	if !a.record.Marked {
		if a.job.turns() > 0 {
			a.job.turnAt = w.now
		}
		a.record.Marked = true
		w.write(a)
	}
	if evaluated {
		w.after(50*time.Millisecond, func() { w.schedule(a, replaced) })
	}
}

// schedule stops a marked allocation, whether or not a replacement fits.
func (w *world) schedule(a *alloc, replaced bool) {
	if !a.record.Marked || !a.wanted() {
		return
	}
	j := a.job
	if replaced && !j.noRoom && j.spec.Type != drain.System && j.spec.Type != drain.Sysbatch {
		member := &drain.Member{ID: "r" + a.record.ID[1:], Live: true}
		j.elsewhere, a.record.Next = append(j.elsewhere, member), member.ID
		if w.places--; w.places == 0 {
			for _, other := range w.jobs {
				other.noRoom = true
			}
		}
		if j.spec.MigratesDisk {
			a.leave("disk", "disk", "being copied", drain.Released)
			w.copyDisk(a)
		}
		w.after(j.spec.MinHealthy, func() {
			member.Healthy, member.Unhealthy = !j.unhealthy, j.unhealthy
			w.tickSoon()
		})
	}
	w.checkLoss(a)
	w.unwant(a)
	if w.completesEarly {
		w.testComplete()
	}
}

// copyDisk is the replacement's client fetching a disk, which it starts on once
// the servers are done with the allocation.
func (w *world) copyDisk(a *alloc) {
	if !a.terminal() && !a.collected {
		w.after(time.Second, func() { w.copyDisk(a) })
		return
	}
	w.after(4*time.Second, func() {
		a.diskLost = !a.dir
		a.erase("disk")
	})
}

func (w *world) unwant(a *alloc) {
	a.record.Unwanted, a.unwantedAt = true, w.now
	w.write(a)
	w.after(20*time.Millisecond+w.queue(), func() { w.stopTasks(a) })
}

// lose marks an allocation lost, as when its client was cut off, which has yet to hear of it.
func (w *world) lose(a *alloc) {
	if !a.collected && !a.terminal() {
		a.record.Status, a.record.Unwanted, a.unwantedAt = drain.Lost, true, w.now
		w.write(a)
	}
}

// disconnect is the servers' guess for a job that may outlast its client's silence.
func (w *world) disconnect(a *alloc) {
	if a.wanted() {
		a.record.Status = drain.Disconnected
		w.write(a)
	}
}

// takeStatus is the client's update reaching the servers.
func (w *world) takeStatus(a *alloc) {
	if a.collected {
		return
	}
	a.record.Status, a.record.Tasks = a.status(), slices.Clone(a.tasks)
	if a.record.Status == drain.Failed && a.unwantedAt == 0 {
		a.unwantedAt = w.now
	}
	if a.record.Tasks[0].State == drain.TaskDead && a.workDoneAt == 0 {
		a.workDoneAt = w.now
	}
	if a.finished() && a.endedAt == 0 {
		a.endedAt = w.now
	}
	w.write(a)
	// The drainer does not watch sysbatch jobs.
	if a.terminal() && a.record.Type != drain.Sysbatch {
		w.after(5*time.Millisecond, w.testComplete)
	}
}

// collectGarbage spares only what is wanted or reads running. It ends no blocking
// query, and may lower the list's index.
func (w *world) collectGarbage() {
	for _, a := range w.allocs {
		if a.collected || a.wanted() || a.record.Status == drain.Running {
			continue
		}
		a.collected = true
		w.after(20*time.Millisecond, func() {
			if !a.frozen {
				w.stopTasks(a)
				w.destroy(a)
			}
		})
	}
}

// purge drops a running allocation's record. Its client stops it, and deletes its directory.
func (w *world) purge(a *alloc) {
	a.collected = true
	w.index++
	w.publish(false)
	w.after(20*time.Millisecond, func() { w.stopTasks(a) })
	w.after(5*time.Second, func() { w.destroy(a) })
}

// rewindIndexes renumbers the store from the start, as a restore can.
func (w *world) rewindIndexes() {
	w.index, w.node.Index = 1, 1
	for _, a := range w.allocs {
		w.index++
		a.record.Index, a.created = w.index, w.index
	}
	w.publish(true)
	w.publish(false)
}

func (w *world) inquire(j *job) drain.Group {
	group := drain.Group{Pacing: &drain.Pacing{Count: j.spec.Count, MaxParallel: j.spec.MaxParallel, MinHealthy: j.spec.MinHealthy}}
	for _, a := range j.allocs {
		group.Members = append(group.Members,
			drain.Member{ID: a.record.ID, Live: a.wanted(), Marked: a.record.Marked, Draining: w.node.Draining, Healthy: !a.record.Unstarted})
		if j.noRoom && a.record.Unwanted {
			group.Blocked = "memory is exhausted on 2 nodes"
		}
	}
	for _, member := range j.elsewhere {
		group.Members = append(group.Members, *member)
	}
	return group
}

// foresee plans one job alone, as Nomad does.
func (w *world) foresee(j *job) drain.Group {
	group := w.inquire(j)
	here := len(slices.DeleteFunc(slices.Clone(j.allocs), func(a *alloc) bool { return !a.wanted() || a.record.Marked }))
	switch {
	case w.unplanned:
		group.Room.Partial = "the token may not plan jobs"
	case j.noRoom:
		group.Room.Lack = "memory is exhausted on 2 nodes"
	case w.places > 0 && w.places < here:
		group.Room = drain.Room{Lack: "memory is exhausted on 2 nodes", Places: w.places}
	}
	return group
}
