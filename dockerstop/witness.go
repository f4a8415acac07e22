package dockerstop

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// defaultKillTimeout is Nomad's, for a container whose task is not known.
const defaultKillTimeout = 5 * time.Second

// Source describes the witness.
func (d *Docker) Source() drain.Source {
	return drain.Source{
		Name: "docker", Confirms: []drain.Confirmation{drain.Stopped, drain.Removed}, Local: true, Census: true,
		Covers: func(a drain.Alloc) bool {
			return a.UsesDriver("docker") || (a.Stranger() && (d.config.InUse == nil || d.config.InUse()))
		},
	}
}

// List reports the containers of the allocations asked about, or of all in a census.
func (d *Docker) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	allocs := make(map[string]drain.Alloc, len(query.Allocs))
	known := make(map[string]bool, len(query.Known))
	for _, alloc := range query.Allocs {
		allocs[alloc.ID], known[alloc.ID] = alloc, true
	}
	for id, ours := range query.Known {
		known[id] = known[id] || ours
	}
	containers, err := d.Containers(ctx, known)
	var findings drain.Findings
	for _, c := range containers {
		alloc, asked := allocs[c.AllocID]
		if !asked && !query.Census {
			continue
		}
		task, _ := c.Task(alloc)
		leftover := drain.Leftover{ID: c.ID, AllocID: c.AllocID, Task: task.Name, Blocks: drain.Removed, Clearable: c.State != "removing"}
		switch {
		case c.Pause:
			leftover.ID, leftover.What = pausePrefix+c.ID, "its pause container "+drain.ShortID(c.ID)+" is not removed"
		case c.Running:
			leftover.Blocks, leftover.What = drain.Stopped, "container "+drain.ShortID(c.ID)+" is "+c.State
		case d.config.KeepExited && c.State == "exited":
			continue
		default:
			leftover.What = "container " + drain.ShortID(c.ID) + " is not removed"
		}
		findings.Leftovers = append(findings.Leftovers, leftover)
	}
	return findings, err
}

// Clear stops a container with its task's own signal and timeout, and removes it.
func (d *Docker) Clear(ctx context.Context, alloc drain.Alloc, leftover drain.Leftover) error {
	// A pause container has no work to finish.
	if id, pause := strings.CutPrefix(leftover.ID, pausePrefix); pause {
		return d.Remove(ctx, id)
	}
	task := drain.Task{KillTimeout: defaultKillTimeout}
	if i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool { return t.Name == leftover.Task }); i >= 0 {
		task = alloc.Tasks[i]
	}
	if _, err := d.Stop(ctx, leftover.ID, task.KillSignal, task.KillTimeout); err != nil {
		return err
	}
	return d.Remove(ctx, leftover.ID)
}
