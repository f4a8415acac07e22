package agent

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
)

const (
	// exitDrainSkew allows for the servers' clock when a drain's start is compared with ours.
	exitDrainSkew = time.Minute
	// lateRequest outlasts the retries of Nomad's client on a request's way to the leader.
	lateRequest = 30 * time.Second
)

// returnNote says that drainhold took the node out of service and is to put it back.
type returnNote struct {
	DrainID string `json:"drain_id"`
	// Follows is the drain before it, whose mark the node still has if this
	// one's request never arrived.
	Follows   string    `json:"follows,omitempty"`
	Boot      string    `json:"boot"`
	Shutdown  bool      `json:"shutdown,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Now is set if the shutdown or reboot was called off. See dueNow.
	Now bool `json:"now,omitempty"`
	// DoubtUntil is how long a drain request that was never answered may yet arrive.
	DoubtUntil drain.Instant `json:"doubt_until,omitempty"`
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
		pending.Drivers = l.Node.Facts().Drivers
	}
	for _, row := range a.machine.Snapshot(bootclock.Now()).Rows {
		if job := jobOf(row); row.Type == drain.System && row.Status == drain.Running && !slices.Contains(pending.SystemJobs, job) {
			pending.SystemJobs = append(pending.SystemJobs, job)
		}
	}
	return []journal.Note{returnKey.Set(pending)}
}

// dueNow reports whether the node returns without a boot or its checks. If a boot
// comes first after all, the checks apply.
func (n returnNote) dueNow() bool { return n.Now && n.Boot == bootclock.BootID() }

// returnNow has this boot's drain undone at once. It runs in the loop.
func (a *Agent) returnNow(pending returnNote) {
	if pending.Boot != bootclock.BootID() {
		return
	}
	pending.Now = true
	if a.record != nil && a.record.State.ID == pending.DrainID && a.record.State.Sent && !a.record.State.Begun {
		pending.DoubtUntil = bootclock.Now().Add(lateRequest)
	}
	a.journal.Write(returnKey.Set(pending))
	a.returnDue.fire()
}

// dropOvertakenReturn forgets a return that waits for a boot, once an operator has
// changed the node: whatever takes it out of service later is not drainhold's to undo.
func (a *Agent) dropOvertakenReturn(node drain.Node) {
	if a.record == nil || !a.record.State.Returns() || !a.record.State.Begun {
		return
	}
	id := a.record.State.ID
	putBack, replaced := node.Eligible && node.Mark == id, !node.Eligible && node.Mark == "" && !node.ExitDrain
	if !putBack && !replaced {
		return
	}
	if pending, _ := returnKey.Get(a.journal); pending.DrainID == id && pending.Boot == bootclock.BootID() && !pending.Now && !a.shuttingDown() {
		a.journal.Write(returnKey.Delete())
	}
}

// owns reports whether the node is out of service because of this drain.
func (n returnNote) owns(node drain.Node) bool {
	if node.Cancelled && !n.Ended {
		return false
	}
	if node.ExitDrain {
		started, booted := time.Unix(node.DrainStarted, 0), time.Now().Add(-time.Duration(bootclock.Now()))
		if n.dueNow() || started.Before(n.StartedAt.Add(-exitDrainSkew)) {
			return false
		}
		// In a container the boot clock is the host's, and says nothing of this boot.
		return booted.Before(n.StartedAt) || started.Before(booted.Add(exitDrainSkew))
	}
	return node.Mark != "" && (node.Mark == n.DrainID || node.Mark == n.Follows)
}
