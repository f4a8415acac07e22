package drain

import (
	"cmp"
	"slices"
	"time"
)

// sweepMargin is kept in each step of a sweep for killing and removing.
const sweepMargin = time.Second

// SweepStep is the allocations that a sweep stops together.
type SweepStep struct {
	Stage  Stage
	Allocs []Alloc
}

// PlanSweep orders allocations as a drain would, and fits them into the time
// that is left: it shortens their delays first, and then their kill timeouts.
// Each allocation is given with just the tasks that still run.
func PlanSweep(allocs []Alloc, left time.Duration) (steps []SweepStep, shortened bool) {
	allocs = slices.SortedFunc(slices.Values(allocs), func(a, b Alloc) int {
		return cmp.Or(cmp.Compare(a.stage().rank(), b.stage().rank()), cmp.Compare(a.tier(), b.tier()), cmp.Compare(a.ID, b.ID))
	})
	plan := func(delays, kills float64) (steps []SweepStep, total time.Duration) {
		var slowest time.Duration
		for i, alloc := range allocs {
			if i == 0 || alloc.stage() != allocs[i-1].stage() || alloc.tier() != allocs[i-1].tier() {
				steps, total, slowest = append(steps, SweepStep{Stage: alloc.stage()}), total+slowest+sweepMargin, 0
			}
			alloc = alloc.scaled(delays, kills)
			last := &steps[len(steps)-1]
			last.Allocs, slowest = append(last.Allocs, alloc), max(slowest, alloc.sweepTime())
		}
		return steps, total + slowest
	}
	fits := func(delays, kills float64) bool {
		_, total := plan(delays, kills)
		return total <= left
	}

	delays, kills := 1.0, 1.0
	switch {
	case len(allocs) == 0 || fits(1, 1):
	case fits(0, 1):
		delays = largestShare(func(share float64) bool { return fits(share, 1) })
	default:
		delays, kills = 0, largestShare(func(share float64) bool { return fits(0, share) })
	}
	steps, _ = plan(delays, kills)
	return steps, delays < 1
}

// largestShare finds the largest share between 0 and 1 that fits, or else 0.
func largestShare(fits func(float64) bool) float64 {
	low, high := 0.0, 1.0
	for range 16 {
		if middle := (low + high) / 2; fits(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

func (a Alloc) scaled(delays, kills float64) Alloc {
	scale := func(d time.Duration, share float64) time.Duration { return time.Duration(float64(d) * share) }
	a.ShutdownDelay, a.Tasks = scale(a.ShutdownDelay, delays), slices.Clone(a.Tasks)
	for i, task := range a.Tasks {
		a.Tasks[i].ShutdownDelay, a.Tasks[i].KillTimeout = scale(task.ShutdownDelay, delays), scale(task.KillTimeout, kills)
	}
	return a
}

// Waves groups the tasks in the order in which Nomad stops them. A poststop task
// that is running counts as an ordinary one.
func (a Alloc) Waves() [][]Task {
	grouped := make([][]Task, waves)
	for _, task := range a.Tasks {
		grouped[task.wave()] = append(grouped[task.wave()], task)
	}
	return grouped
}

func (a Alloc) sweepTime() time.Duration {
	total := a.ShutdownDelay
	for _, wave := range a.Waves() {
		var slowest time.Duration
		for _, task := range wave {
			slowest = max(slowest, task.ShutdownDelay+task.KillTimeout)
		}
		total += slowest
	}
	return total
}
