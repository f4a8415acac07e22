package sweep

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

const listTimeout = 5 * time.Second

// search gathers the allocations that still run.
type search struct {
	*sweep
	described map[string]drain.Alloc
	known     map[string]bool
	found     []drain.Alloc
	// inContainers are the containers of those found.
	inContainers []port.Container
}

// find returns the allocations that still run, each with just its running tasks.
func (s *sweep) find(ctx context.Context) []drain.Alloc {
	s.running, s.pauses = map[taskKey]target{}, map[string][]container{}
	f := search{sweep: s, described: map[string]drain.Alloc{}, known: map[string]bool{}}
	for _, alloc := range s.Allocs {
		f.described[alloc.ID], f.known[alloc.ID] = alloc, true
	}
	f.addContainers(ctx)
	f.addProcesses(ctx)
	return f.found
}

func (f *search) entry(id string) *drain.Alloc {
	i := slices.IndexFunc(f.found, func(a drain.Alloc) bool { return a.ID == id })
	if i < 0 {
		alloc := f.described[id]
		alloc.ID, alloc.Tasks = id, nil
		i, f.found = len(f.found), append(f.found, alloc)
	}
	return &f.found[i]
}

func (f *search) add(id string, task drain.Task, runs target) {
	// Two containers may go by one name, and both must stop.
	if _, taken := f.running[taskKey{id, task.Name}]; taken {
		task.Name += "/" + drain.ShortID(runs.container.id)
	}
	alloc := f.entry(id)
	alloc.Tasks, f.running[taskKey{id, task.Name}] = append(alloc.Tasks, task), runs
}

func (f *search) addContainers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	lists := make([][]port.Container, len(f.Runtimes))
	timeouts := make([]map[string]time.Duration, len(f.Runtimes))
	// A runtime that hangs must not use up another's time.
	var asks sync.WaitGroup
	for i, runtime := range f.Runtimes {
		asks.Go(func() { lists[i], timeouts[i] = f.ask(ctx, runtime) })
	}
	asks.Wait()

	// Docker's socket may be Podman's under another name.
	seen := map[string]bool{}
	for i, runtime := range f.Runtimes {
		for _, c := range lists[i] {
			task, described := c.Task(f.described[c.AllocID])
			if seen[c.ID] || port.OnOtherRuntime(task, runtime.Driver) {
				continue
			}
			seen[c.ID] = true
			if !described {
				task = drain.Task{Name: c.Name, KillTimeout: cmp.Or(timeouts[i][c.ID], f.StrangerTimeout)}
			}
			if it := (container{runtime, c.ID}); c.Pause {
				f.entry(c.AllocID)
				f.pauses[c.AllocID] = append(f.pauses[c.AllocID], it)
			} else {
				f.add(c.AllocID, task, target{container: it})
			}
			f.inContainers = append(f.inContainers, c)
		}
	}
}

// ask gives a runtime's running containers, and the stop timeouts of those whose task is not known.
func (f *search) ask(ctx context.Context, runtime port.LocalRuntime) ([]port.Container, map[string]time.Duration) {
	containers, err := runtime.Containers(ctx, f.known)
	if err != nil && len(containers) == 0 && slices.ContainsFunc(f.Allocs, func(a drain.Alloc) bool { return a.UsesDriver(runtime.Driver) && !a.Status.Final() }) {
		f.warn(nil, "cannot look for containers", err)
	}
	containers = slices.DeleteFunc(containers, func(c port.Container) bool { return !c.Running })
	timeouts := map[string]time.Duration{}
	for _, c := range containers {
		if _, described := c.Task(f.described[c.AllocID]); !described && !c.Pause {
			timeouts[c.ID] = runtime.StopTimeout(ctx, c.ID)
		}
	}
	return containers, timeouts
}

func (f *search) addProcesses(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	covered := slices.DeleteFunc(slices.Clone(f.Allocs), func(a drain.Alloc) bool { return !f.Processes.Source().Covers(a) })
	findings, err := f.Processes.List(ctx, drain.Query{Allocs: covered, Known: f.known, Census: true})
	if err != nil {
		f.warn(nil, "cannot look for processes", err)
	}
	for _, leftover := range findings.Leftovers {
		alloc := f.described[leftover.AllocID]
		alloc.ID = leftover.AllocID
		task := drain.Task{Name: leftover.Task, KillTimeout: f.StrangerTimeout}
		if i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool { return t.Name == leftover.Task }); i >= 0 {
			task = alloc.Tasks[i]
		}
		switch {
		case f.hasContainer(alloc.ID, task):
		case leftover.Clearable:
			f.add(alloc.ID, task, target{processes: leftover})
		default:
			f.Report(drain.Event{Kind: drain.KindWarning, Code: "not_swept", Alloc: ref(alloc), Message: "left to systemd: " + leftover.What})
		}
	}
}

func (f *search) hasContainer(allocID string, task drain.Task) bool {
	return slices.ContainsFunc(f.inContainers, func(c port.Container) bool {
		_, runsIt := c.Task(drain.Alloc{ID: allocID, Tasks: []drain.Task{task}})
		return runsIt
	})
}
