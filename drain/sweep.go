package drain

import (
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
// that is left: it shortens their delays first, and then their kill timeouts. One
// that fits its step's time keeps both. Each allocation is given with just the tasks that still run.
func PlanSweep(allocs []Alloc, left time.Duration) (steps []SweepStep, shortened bool) {
	sorted := make([]*tracked, len(allocs))
	for i, alloc := range allocs {
		sorted[i] = &tracked{Alloc: alloc}
	}
	slices.SortFunc(sorted, stopOrder)
	tiers := slices.DeleteFunc(tiersOf(sorted, false), func(t tier) bool { return len(t.allocs) == 0 })
	delays, kills := sharesThatFit(func(delays, kills float64) bool {
		var total time.Duration
		for _, tier := range tiers {
			total += tier.sweepTime(delays, kills) + sweepMargin
		}
		return len(tiers) == 0 || total <= left
	})
	for _, tier := range tiers {
		step, limit := SweepStep{Stage: tier.stage}, tier.sweepTime(delays, kills)
		for _, t := range tier.allocs {
			step.Allocs = append(step.Allocs, t.scaled(sharesThatFit(func(delays, kills float64) bool {
				return t.scaled(delays, kills).sweepTime() <= limit
			})))
		}
		steps = append(steps, step)
	}
	return steps, delays < 1
}

func (t tier) sweepTime(delays, kills float64) (slowest time.Duration) {
	for _, alloc := range t.allocs {
		slowest = max(slowest, alloc.scaled(delays, kills).sweepTime())
	}
	return slowest
}

// sharesThatFit gives up the delays before any of the kill timeouts.
func sharesThatFit(fits func(delays, kills float64) bool) (delays, kills float64) {
	switch {
	case fits(1, 1):
		return 1, 1
	case fits(0, 1):
		return largestShare(func(share float64) bool { return fits(share, 1) }), 1
	}
	return 0, largestShare(func(share float64) bool { return fits(0, share) })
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
