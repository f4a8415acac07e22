// Package sweep stops what is left of a node's allocations once Nomad's agent
// has exited, with no help from its servers.
package sweep

import (
	"cmp"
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
	listTimeout       = 5 * time.Second
	deregisterTimeout = 3 * time.Second
	// overrun is how long after its time the sweep gives up on calls under way.
	overrun = 2 * time.Second
)

// sweep holds what one sweep works with.
type sweep struct {
	port.Local
	Intents *intents
	// Allocs are the last known ones.
	Allocs []drain.Alloc
	// StrangerTimeout is the kill timeout of a task that neither they nor Docker describe.
	StrangerTimeout time.Duration
	// Report is called, from several goroutines, with each event.
	Report func(drain.Event)

	// running holds what runs each task, by allocation and task name.
	running map[taskKey]target
	pauses  map[string][]string
}

type taskKey struct{ alloc, task string }

// target is a container, or else a task's processes.
type target struct {
	container string
	processes drain.Leftover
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
		steps, shortened := drain.PlanSweep(allocs, time.Until(end))
		if shortened && !warned {
			warned = true
			s.Report(drain.Event{Kind: drain.KindWarning, Code: "budget",
				Message: "too little of the shutdown's timeout is left: shortening delays, and then kill timeouts"})
		}
		step := steps[0]
		s.Report(drain.Event{Kind: drain.KindStage, Stage: step.Stage, Message: "sweep stage: " + string(step.Stage)})
		var stops sync.WaitGroup
		for _, alloc := range step.Allocs {
			stops.Go(func() { s.stopAlloc(ctx, alloc) })
			allocs = slices.DeleteFunc(allocs, func(a drain.Alloc) bool { return a.ID == alloc.ID })
		}
		stops.Wait()
	}
	return found
}

// find returns the allocations that still run, each with just its running tasks.
func (s *sweep) find(ctx context.Context) []drain.Alloc {
	s.running, s.pauses = map[taskKey]target{}, map[string][]string{}
	described, known := map[string]drain.Alloc{}, map[string]bool{}
	for _, alloc := range s.Allocs {
		described[alloc.ID], known[alloc.ID] = alloc, true
	}
	var found []drain.Alloc
	entry := func(id string) *drain.Alloc {
		i := slices.IndexFunc(found, func(a drain.Alloc) bool { return a.ID == id })
		if i < 0 {
			alloc := described[id]
			alloc.ID, alloc.Tasks = id, nil
			i, found = len(found), append(found, alloc)
		}
		return &found[i]
	}
	add := func(id string, task drain.Task, runs target) {
		alloc := entry(id)
		alloc.Tasks, s.running[taskKey{id, task.Name}] = append(alloc.Tasks, task), runs
	}

	dockerCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	containers, err := s.Runtime.Containers(dockerCtx, known)
	if err != nil && slices.ContainsFunc(s.Allocs, func(a drain.Alloc) bool { return a.UsesDriver("docker") && !a.Status.Final() }) {
		s.warn(nil, "cannot look for containers", err)
	}
	for _, container := range containers {
		switch task, ok := container.Task(described[container.AllocID]); {
		case !container.Running:
		case container.Pause:
			entry(container.AllocID)
			s.pauses[container.AllocID] = append(s.pauses[container.AllocID], container.ID)
		case ok:
			add(container.AllocID, task, target{container: container.ID})
		default:
			timeout := cmp.Or(s.Runtime.StopTimeout(dockerCtx, container.ID), s.StrangerTimeout)
			add(container.AllocID, drain.Task{Name: container.Name, KillTimeout: timeout}, target{container: container.ID})
		}
	}

	processCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	covered := slices.DeleteFunc(slices.Clone(s.Allocs), func(a drain.Alloc) bool { return !s.Processes.Source().Covers(a) })
	findings, err := s.Processes.List(processCtx, drain.Query{Allocs: covered, Known: known, Census: true})
	if err != nil {
		s.warn(nil, "cannot look for processes", err)
	}
	for _, leftover := range findings.Leftovers {
		alloc := described[leftover.AllocID]
		alloc.ID = leftover.AllocID
		task := drain.Task{Name: leftover.Task, KillTimeout: s.StrangerTimeout}
		if i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool { return t.Name == leftover.Task }); i >= 0 {
			task = alloc.Tasks[i]
		}
		if _, inDocker := s.running[taskKey{alloc.ID, task.Name}]; !leftover.Clearable {
			s.Report(drain.Event{Kind: drain.KindWarning, Code: "not_swept", Alloc: ref(alloc), Message: "left to systemd: " + leftover.What})
		} else if !inDocker {
			add(alloc.ID, task, target{processes: leftover})
		}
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

func (s *sweep) stopAlloc(ctx context.Context, alloc drain.Alloc) {
	delayEnds := time.Now().Add(alloc.ShutdownDelay)
	if alloc.ConsulServices || alloc.Stranger() {
		deregisterCtx, cancel := context.WithTimeout(ctx, deregisterTimeout)
		err := s.Deregister(deregisterCtx, alloc)
		cancel()
		if err == nil && alloc.ConsulServices {
			s.Report(drain.Event{Kind: drain.KindCleanup, Alloc: ref(alloc), Source: "consul", Message: "deregistered from the local Consul agent"})
		} else if alloc.ConsulServices {
			s.warn(ref(alloc), "cannot deregister its services", err)
		}
	}
	if len(alloc.Tasks) > 0 {
		_ = bootclock.Sleep(ctx, time.Until(delayEnds))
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
	for _, id := range s.pauses[alloc.ID] {
		if err := s.Runtime.Remove(ctx, id); err != nil {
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
	if runs.container == "" {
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
func (s *sweep) stopContainer(ctx context.Context, id string, task drain.Task) (port.Ending, error) {
	if err := s.Intents.add(id); err != nil {
		s.warn(nil, "cannot note a container before stopping it", err)
	}
	ending, err := s.Runtime.Stop(ctx, id, task.KillSignal, task.KillTimeout)
	if ending != port.AlreadyEnded {
		if err := cmp.Or(err, s.Runtime.Remove(ctx, id)); err != nil {
			return ending, err
		}
	}
	if err := s.Intents.drop(id); err != nil {
		s.warn(nil, "cannot drop the note of a container", err)
	}
	return ending, err
}
