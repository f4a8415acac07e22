package agent

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
)

// exitDrainSkew allows for the servers' clock when a drain's start is compared with ours.
const exitDrainSkew = time.Minute

// returnNote says that drainhold took the node out of service and is to put it back.
type returnNote struct {
	DrainID string `json:"drain_id"`
	// Follows is the drain before it, whose mark the node still has if this
	// one's request never arrived.
	Follows   string    `json:"follows,omitempty"`
	Boot      string    `json:"boot"`
	Shutdown  bool      `json:"shutdown,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Now is set if the shutdown was called off, so that no boot is waited for.
	Now bool `json:"now,omitempty"`
	// Ended is set if it was drainhold that cancelled Nomad's drain.
	Ended bool `json:"ended,omitempty"`
	// Drivers were healthy, and SystemJobs were running, before the drain.
	Drivers    []string    `json:"drivers,omitempty"`
	SystemJobs []drain.Ref `json:"system_jobs,omitempty"`
}

const returnKey journal.Key[returnNote] = "return"

// returnNotes keeps the note in step with a drain's state, in the same transaction.
func (a *Agent) returnNotes(record journal.Record) []journal.Note {
	state := record.State
	pending, isPending := returnKey.Get(a.journal)
	before := a.cached.Load().status
	// Nomad's drain_on_shutdown may succeed where this drain never got a plan.
	unplanned := state.Request.Shutdown && state.Request.ResumeAfterBoot && !state.Planned && !state.Sent &&
		!isPending && before.Node != nil && before.Node.Eligible
	switch {
	case !state.Returns() && !unplanned:
		if isPending && pending.DrainID == state.ID && state.Planned && (!state.Owned || !state.WasEligible) {
			return []journal.Note{returnKey.Delete()}
		}
		return nil
	case pending.DrainID != state.ID:
		pending = returnNote{
			DrainID: state.ID, Follows: state.Request.Follows, Boot: record.Boot, StartedAt: record.StartedAt,
			Shutdown: state.Request.Shutdown, Drivers: pending.Drivers, SystemJobs: pending.SystemJobs, Ended: pending.Ended && state.Request.Follows != "",
		}
	}
	pending.Ended = pending.Ended || state.Closing
	if l := a.link.Load(); l != nil && len(pending.Drivers) == 0 {
		pending.Drivers = l.node.Facts().Drivers
	}
	for _, row := range a.machine.Snapshot(bootclock.Now()).Rows {
		if job := jobOf(row); row.Type == drain.System && row.Status == drain.Running && !slices.Contains(pending.SystemJobs, job) {
			pending.SystemJobs = append(pending.SystemJobs, job)
		}
	}
	return []journal.Note{returnKey.Set(pending)}
}

// owns reports whether the node is out of service because of this drain.
func (n returnNote) owns(node drain.Node) bool {
	if node.Cancelled && !n.Ended {
		return false
	}
	if node.ExitDrain {
		started, booted := time.Unix(node.DrainStarted, 0), time.Now().Add(-time.Duration(bootclock.Now()))
		if n.Now || started.Before(n.StartedAt.Add(-exitDrainSkew)) {
			return false
		}
		// In a container the boot clock is the host's, and says nothing of this boot.
		return booted.Before(n.StartedAt) || started.Before(booted.Add(exitDrainSkew))
	}
	return node.Mark != "" && (node.Mark == n.DrainID || node.Mark == n.Follows)
}
