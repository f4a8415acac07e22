package drain_test

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file models a node whose list is too heavy to be read at each change.

type heaviness struct {
	heavy bool
	// listedFor is the machine that has been given its one list.
	listedFor *drain.Machine
	// fetched is how many allocations have had their directory noticed.
	fetched  int
	stirring bool
	// lagging is the list as a follower still has it.
	lagging *drain.List
	// searchTakes is how long the servers look for new placements.
	searchTakes time.Duration
}

func (w *world) searchTime(action drain.Action) time.Duration {
	if action.Scope == nil || action.Scope.PlacedAfter == 0 {
		return 0
	}
	return w.searchTakes
}

// growHistory gives the node ended batch work, and a heavy list.
func (w *world) growHistory() {
	j := newJob("past", drain.Batch)
	j.runs, j.spec.NomadServices, j.spec.ConsulServices = second, true, true
	w.submit(j, 12, 0)
	w.run(5*second, nil)
	w.heavy = true
}

// stir passes on a change on the host, with the new allocations. Either may be missed.
func (w *world) stir() {
	if w.stirring {
		return
	}
	w.stirring = true
	w.after(w.between(time.Millisecond, 100*time.Millisecond), func() {
		w.stirring = false
		view, machine := drain.View{AskedAt: w.now, Part: &drain.Part{}, Heavy: true, Stirred: true}, w.machine
		for _, a := range w.allocs[w.fetched:] {
			if w.shows(a) && w.down["nomad"] == up && !w.chance(0.5) {
				view.Part.Allocs = append(view.Part.Allocs, a.record)
			}
		}
		w.fetched = len(w.allocs)
		if !w.chance(w.flaky) {
			w.observe(machine, view)
		}
	})
}

func (w *world) observe(machine *drain.Machine, view drain.View) {
	w.after(w.latency()+w.slowness(view), func() {
		if machine != nil && w.machine == machine {
			machine.Observe(w.now, view)
			w.step()
		}
	})
}

// publishFromAFollower gives the list as it is, or as it was the last time.
func (w *world) publishFromAFollower() {
	list, last := w.readList(false), w.lagging
	if w.lagging = list; last != nil && w.chance(0.5) {
		list = last
	}
	if w.down["nomad"] == up && w.listedFor == w.machine {
		w.observe(w.machine, drain.View{AskedAt: w.now, List: list, Heavy: true, Stale: true})
	}
}

func (w *world) shows(a *alloc) bool { return !a.collected && a.record.Namespace != w.hidden }

// readScope gives nil where only the whole list can tell.
func (w *world) readScope(scope drain.Scope) *drain.Part {
	part := &drain.Part{PlacedUpTo: scope.PlacedAfter}
	if scope.PlacedAfter > w.index {
		return nil
	}
	for _, a := range w.allocs {
		named := slices.ContainsFunc(scope.Allocs, func(ref drain.Ref) bool { return ref.ID == a.record.ID })
		placed := scope.PlacedAfter != 0 && a.created > scope.PlacedAfter && w.shows(a)
		if named && !w.shows(a) {
			return nil
		} else if named || (placed && !scope.Known[a.record.ID]) {
			part.Allocs = append(part.Allocs, a.record)
		}
		if placed {
			part.PlacedUpTo = max(part.PlacedUpTo, a.created)
		}
	}
	return part
}
