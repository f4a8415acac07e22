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
// that is left: it shortens their delays first, and then their kill timeouts.
// Each allocation is given with just the tasks that still run.
func PlanSweep(allocs []Alloc, left time.Duration) (steps []SweepStep, shortened bool) {
	sorted := make([]*tracked, len(allocs))
	for i, alloc := range allocs {
		sorted[i] = &tracked{Alloc: alloc}
	}
	slices.SortFunc(sorted, stopOrder)
	tiers := slices.DeleteFunc(tiersOf(sorted, false), func(t tier) bool { return len(t.allocs) == 0 })
	plan := func(delays, kills float64) (steps []SweepStep, total time.Duration) {
		for _, tier := range tiers {
			step := SweepStep{Stage: tier.stage}
			var slowest time.Duration
			for _, t := range tier.allocs {
				alloc := t.scaled(delays, kills)
				step.Allocs, slowest = append(step.Allocs, alloc), max(slowest, alloc.sweepTime())
			}
			steps, total = append(steps, step), total+slowest+sweepMargin
		}
		return steps, total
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
