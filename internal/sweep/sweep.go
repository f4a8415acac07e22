// Package sweep stops what is left of a node's allocations once Nomad's agent
// has exited, with no help from its servers.
package sweep

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// leastDeregisterTime is Consul's even if that is more than its quarter of the time that is left.
	leastDeregisterTime = 3 * time.Second
	// removeTimeout keeps a runtime that hangs from using up the time of later tasks.
	removeTimeout = 5 * time.Second
	// overrun is how long after its time the sweep gives up on calls under way.
	overrun = 2 * time.Second
)

// sweep holds what one sweep works with.
type sweep struct {
	port.Local
	Intents *intents
	// Allocs are the last known ones.
	Allocs []drain.Alloc
	// StrangerTimeout is the kill timeout of a task that neither they nor its runtime describe.
	StrangerTimeout time.Duration
	// Report is called, from several goroutines, with each event.
	Report func(drain.Event)

	// running holds what runs each task, by allocation and task name.
	running map[taskKey]target
	pauses  map[string][]container
}

type taskKey struct{ alloc, task string }

// target is a container, or else a task's processes.
type target struct {
	container container
	processes drain.Leftover
}

type container struct {
	runtime port.LocalRuntime
	id      string
}

// run stops everything in stages within the given time, and returns how many
// allocations it found running.
func (s *sweep) run(ctx context.Context, left time.Duration) int {
	ctx, cancel := context.WithTimeout(ctx, left+overrun)
	defer cancel()
	end := time.Now().Add(left)
	allocs := s.find(ctx)
	found := len(allocs)
	// Each step is planned anew, so that time which one did not need goes to the next.
	for warned := false; len(allocs) > 0; {
		steps, _ := drain.PlanSweep(allocs, time.Until(end))
		s.Report(drain.Event{Kind: drain.KindStage, Stage: steps[0].Stage, Message: "sweep stage: " + string(steps[0].Stage)})
		s.deregister(ctx, steps[0].Allocs, time.Until(end))
		steps, shortened := drain.PlanSweep(allocs, time.Until(end))
		if shortened && !warned {
			warned = true
			s.Report(drain.Event{Kind: drain.KindWarning, Code: "budget",
				Message: "too little of the shutdown's timeout is left: shortening delays, and then kill timeouts"})
		}
		var stops sync.WaitGroup
		for _, alloc := range steps[0].Allocs {
			stops.Go(func() { s.stopAlloc(ctx, alloc) })
			allocs = slices.DeleteFunc(allocs, func(a drain.Alloc) bool { return a.ID == alloc.ID })
		}
		stops.Wait()
	}
	return found
}

func ref(alloc drain.Alloc) *drain.Ref {
	r := alloc.Ref()
	return &r
}

func (s *sweep) warn(alloc *drain.Ref, what string, err error) {
	s.Report(drain.Event{Kind: drain.KindWarning, Code: "sweep_failed", Alloc: alloc, Message: what + ": " + err.Error()})
}

// deregister comes before the allocations' delays, as in Nomad.
func (s *sweep) deregister(ctx context.Context, allocs []drain.Alloc, left time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, max(leastDeregisterTime, left/4))
	defer cancel()
	failures := s.Deregister(ctx, allocs)
	for _, alloc := range allocs {
		if err := failures[alloc.ID]; err == nil && alloc.ConsulServices {
			s.Report(drain.Event{Kind: drain.KindCleanup, Alloc: ref(alloc), Source: "consul", Message: "deregistered from the local Consul agent"})
		} else if alloc.ConsulServices {
			s.warn(ref(alloc), "cannot deregister its services", err)
		}
	}
}

func (s *sweep) stopAlloc(ctx context.Context, alloc drain.Alloc) {
	if len(alloc.Tasks) > 0 {
		_ = bootclock.Sleep(ctx, alloc.ShutdownDelay)
	}
	for _, wave := range alloc.Waves() {
		var stops sync.WaitGroup
		for _, task := range wave {
			stops.Go(func() {
				_ = bootclock.Sleep(ctx, task.ShutdownDelay)
				if err := s.stopTask(ctx, alloc, task); err != nil {
					s.warn(ref(alloc), "cannot stop task "+task.Name, err)
				}
			})
		}
		stops.Wait()
	}
	// Docker would start a pause container again at boot.
	for _, pause := range s.pauses[alloc.ID] {
		if err := pause.runtime.Remove(ctx, pause.id); err != nil {
			s.warn(ref(alloc), "cannot remove its pause container", err)
		}
	}
}

func (s *sweep) stopTask(ctx context.Context, alloc drain.Alloc, task drain.Task) error {
	runs := s.running[taskKey{alloc.ID, task.Name}]
	s.Report(drain.Event{Kind: drain.KindStopping, Alloc: ref(alloc),
		Message: fmt.Sprintf("stopping task %s, within %s", task.Name, task.KillTimeout.Round(100*time.Millisecond))})
	ending := port.Exited
	var err error
	if runs.container.id == "" {
		err = s.Processes.Clear(ctx, alloc, runs.processes)
	} else {
		ending, err = s.stopContainer(ctx, runs.container, task)
	}
	if err != nil {
		return err
	}
	if ending == port.Killed {
		s.Report(drain.Event{Kind: drain.KindHarm, Code: "killed", Alloc: ref(alloc), Message: "task " + task.Name + " was killed: it did not exit in time"})
	}
	if ending != port.AlreadyEnded && (alloc.Type == drain.Batch || alloc.Type == drain.Sysbatch) {
		s.Report(drain.Event{Kind: drain.KindHarm, Code: "batch_cut_short", Alloc: ref(alloc), Message: "task " + task.Name + " was cut short, and will run again"})
	}
	s.Report(drain.Event{Kind: drain.KindConfirmed, Confirmation: drain.Stopped, Alloc: ref(alloc), Message: "task " + task.Name + " stopped"})
	return nil
}

// stopContainer removes a container that it signalled, or Nomad would take its
// exit status for the work's result. One that ended by itself stays, or its
// work would run twice.
func (s *sweep) stopContainer(ctx context.Context, c container, task drain.Task) (port.Ending, error) {
	signalledBefore, err := s.Intents.add(c)
	if err != nil {
		s.warn(nil, "cannot note a container before stopping it", err)
	}
	ending, err := c.runtime.Stop(ctx, c.id, task.KillSignal, task.KillTimeout)
	if ending != port.AlreadyEnded || signalledBefore {
		removeCtx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		// The intent stays, so the removal is tried again at the sweep's end, and at boot.
		if err != nil || c.runtime.Remove(removeCtx, c.id) != nil {
			return ending, err
		}
	}
	if err := s.Intents.drop(c.intent()); err != nil {
		s.warn(nil, "cannot drop the note of a container", err)
	}
	return ending, err
}
