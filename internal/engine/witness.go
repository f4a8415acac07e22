package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// PausePrefix begins the name of a pause container, and the ID of its leftover.
	PausePrefix = "nomad_init_"
	// defaultKillTimeout is Nomad's, for a container whose task is not known.
	defaultKillTimeout = 5 * time.Second
)

// Witness turns a runtime's containers into evidence.
type Witness struct {
	// Driver is the task driver that uses the runtime, and the witness's name.
	Driver  string
	Runtime port.Runtime
	// KeepExited is set if the driver's gc.container is off.
	KeepExited bool
	// ResumesRemoval is set if a container in the state "removing" goes by itself.
	ResumesRemoval bool
	// InUse may be nil, which means yes.
	InUse func() bool
}

// Source describes the witness.
func (w Witness) Source() drain.Source {
	return drain.Source{
		Name: w.Driver, Confirms: []drain.Confirmation{drain.Stopped, drain.Removed}, Local: true, Census: true,
		Covers: func(a drain.Alloc) bool {
			return a.UsesDriver(w.Driver) || (a.Stranger() && (w.InUse == nil || w.InUse()))
		},
	}
}

// Known holds the allocations that a query says are this node's.
func Known(query drain.Query) map[string]bool {
	known := make(map[string]bool, len(query.Known))
	for _, alloc := range query.Allocs {
		known[alloc.ID] = true
	}
	for id, ours := range query.Known {
		known[id] = known[id] || ours
	}
	return known
}

// Findings reports the containers of the allocations asked about, or all in a census.
func (w Witness) Findings(query drain.Query, containers []port.Container) (findings drain.Findings) {
	allocs := make(map[string]drain.Alloc, len(query.Allocs))
	for _, alloc := range query.Allocs {
		allocs[alloc.ID] = alloc
	}
	for _, c := range containers {
		alloc, asked := allocs[c.AllocID]
		task, _ := c.Task(alloc)
		if (!asked && !query.Census) || port.OnOtherRuntime(task, w.Driver) {
			continue
		}
		leftover := drain.Leftover{ID: c.ID, AllocID: c.AllocID, Task: task.Name, Blocks: drain.Removed, Clearable: c.State != "removing" || !w.ResumesRemoval}
		switch {
		case c.Pause:
			leftover.ID, leftover.What = PausePrefix+c.ID, "its pause container "+drain.ShortID(c.ID)+" is not removed"
		case c.Running:
			leftover.Blocks, leftover.What = drain.Stopped, "container "+drain.ShortID(c.ID)+" is "+c.State
		case w.KeepExited && (c.State == "exited" || c.State == "stopped"):
			continue
		default:
			leftover.What = "container " + drain.ShortID(c.ID) + " is not removed"
		}
		findings.Leftovers = append(findings.Leftovers, leftover)
	}
	return findings
}

// Clear stops a container as its driver would, and removes it.
func (w Witness) Clear(ctx context.Context, alloc drain.Alloc, leftover drain.Leftover) error {
	// A pause container has no work to finish.
	if id, pause := strings.CutPrefix(leftover.ID, PausePrefix); pause {
		return w.Runtime.Remove(ctx, id)
	}
	task := drain.Task{KillTimeout: defaultKillTimeout}
	if i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool { return t.Name == leftover.Task }); i >= 0 {
		task = alloc.Tasks[i]
	}
	if _, err := w.Runtime.Stop(ctx, leftover.ID, task.KillSignal, task.KillTimeout); err != nil {
		return err
	}
	return w.Runtime.Remove(ctx, leftover.ID)
}
