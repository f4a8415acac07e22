package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/journal"
)

const (
	slotProblem part = "slot"

	slotCheckEvery = 500 * time.Millisecond
	slotErrorPause = 5 * time.Second
	// rebootStartsWithin is how long an accepted reboot may show no sign of itself.
	rebootStartsWithin = 30 * time.Second
	// giveUpWait is how long a command waits to say how its turn was undone.
	giveUpWait = 15 * time.Second
)

// slotNote exists from before a slot may have been taken until it is certainly free.
type slotNote struct {
	Group        string    `json:"group"`
	Namespace    string    `json:"namespace"`
	NodeID       string    `json:"node_id"`
	Boot         string    `json:"boot"`
	WaitingSince time.Time `json:"waiting_since"`
	HeldSince    time.Time `json:"held_since,omitzero"`
	// DrainID is a reboot's drain, and RebootAt when the reboot was asked for.
	DrainID    string        `json:"drain_id,omitempty"`
	RebootAt   drain.Instant `json:"reboot_at,omitempty"`
	SystemJobs []drain.Ref   `json:"system_jobs,omitempty"`
}

const slotKey journal.Key[slotNote] = "slot"

// slotKeeper is the agent's hold on its own slot.
type slotKeeper struct {
	// mu is held while the slot is taken, used or given back.
	mu sync.Mutex
	// wanted is set while a command takes its turn.
	wanted  atomic.Bool
	changed signal
	// eligibleAt is when the node was first seen back. It is guarded by mu.
	eligibleAt time.Time
}

var errOutOfService = errors.New("the node is out of service")

func (a *Agent) fleetGroup(l *link) string {
	return cmp.Or(a.config().Fleet.Group, l.host.Pool, "default")
}

// describeTurn is nil if the node neither has a slot nor waits for one.
func (a *Agent) describeTurn() *control.Turn {
	note, kept := slotKey.Get(a.journal)
	switch {
	case !kept:
		return nil
	case note.HeldSince.IsZero():
		return &control.Turn{Group: note.Group, Since: note.WaitingSince, Waited: time.Since(note.WaitingSince).Seconds()}
	}
	return &control.Turn{Group: note.Group, Held: true, Since: note.HeldSince, Waited: note.HeldSince.Sub(note.WaitingSince).Seconds()}
}

// keepSlot gives the slot back whenever that is due, whatever became of the
// command that took it.
func (a *Agent) keepSlot() {
	for {
		changed := a.slots.changed.next()
		a.slots.mu.Lock()
		err := a.settleSlot()
		a.slots.mu.Unlock()
		var again <-chan time.Time
		if errors.Is(err, errOutOfService) {
			again, err = time.After(slotCheckEvery), nil
		} else if err != nil {
			again, err = time.After(slotErrorPause), fmt.Errorf("the fleet slot has yet to be given back: %w", err)
		}
		a.problems.set(slotProblem, err)
		select {
		case <-again:
		case <-changed:
		case <-a.ctx.Done():
			return
		}
	}
}

// settleSlot undoes a reboot that is not going to happen, and frees the slot of
// a node that is in service. The caller holds the slots' lock.
func (a *Agent) settleSlot() error {
	note, kept := slotKey.Get(a.journal)
	if !kept {
		return nil
	}
	if note.DrainID != "" && note.Boot == bootclock.BootID() {
		if (note.RebootAt != 0 && bootclock.Now() < note.RebootAt.Add(rebootStartsWithin)) || a.hostGoingDown() {
			return errOutOfService
		}
		if err := a.call(a.ctx, func() { a.undoReboot(note) }); err != nil {
			return err
		}
		note.DrainID = ""
	}
	// A slot that was only waited for was never used, whatever the node's state.
	if !note.HeldSince.IsZero() && !a.looksInService(note) {
		return errOutOfService
	}
	l, err := a.linked()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.ctx, reachTimeout)
	defer cancel()
	if !note.HeldSince.IsZero() {
		if node, err := l.Node.ReadNode(ctx); err != nil {
			return err
		} else if !inService(&node) {
			return errOutOfService
		}
	}
	store, err := l.Node.Variables(note.Namespace)
	if err != nil {
		return err
	}
	had, err := fleet.Release(ctx, store, note.Group, note.NodeID)
	if errors.Is(err, drain.ErrRefused) && !had && note.HeldSince.IsZero() {
		// A token that may not write cannot have a claim on its way either.
		if group, readErr := fleet.Read(ctx, store, note.Group); readErr == nil && !group.Has(note.NodeID) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	change := journal.Change{Notes: []journal.Note{slotKey.Delete()}}
	if had {
		change.Events = []drain.Event{notice("slot_released", "gave back the fleet slot in group "+note.Group)}
	}
	a.slots.eligibleAt = time.Time{}
	return a.call(a.ctx, func() { a.commit(change) })
}

func inService(node *drain.Node) bool {
	return node != nil && node.Ready && node.Eligible && !node.Draining
}

// looksInService asks nothing of the servers. It gives the system jobs time to
// come back, since the next node's work may land here at once.
func (a *Agent) looksInService(note slotNote) bool {
	status := a.cached.Load().status
	if pending, _ := returnKey.Get(a.journal); pending.dueNow() || status.Drain != nil || a.shuttingDown() {
		return false
	} else if a.role != Service {
		return true
	} else if !inService(status.Node) {
		a.slots.eligibleAt = time.Time{}
		return false
	}
	a.slots.eligibleAt = cmp.Or(a.slots.eligibleAt, time.Now())
	running := runningSystemJobs(status.Rows)
	return time.Since(a.slots.eligibleAt) > systemJobsWait ||
		!slices.ContainsFunc(note.SystemJobs, func(job drain.Ref) bool { return !slices.Contains(running, job) })
}

// undoReboot ends a reboot's drain, and has the node returned to service now.
func (a *Agent) undoReboot(note slotNote) {
	if a.record != nil && a.record.State.ID == note.DrainID && a.record.State.Verdict == nil {
		a.abandon(drain.OutcomeCancelled, "the reboot was given up")
	}
	if pending, ok := returnKey.Get(a.journal); ok && pending.DrainID == note.DrainID {
		a.returnNow(pending)
	}
	note.DrainID, note.RebootAt = "", 0
	a.journal.Write(slotKey.Set(note))
}

// giveUpTurn undoes a turn as far as it can within a moment, and describes the
// result as the end of a sentence. The caller holds the slots' lock.
func (a *Agent) giveUpTurn() string {
	note, _ := slotKey.Get(a.journal)
	for end := time.Now().Add(giveUpWait); ; {
		err := a.settleSlot()
		switch {
		case err == nil && note.DrainID == "":
			return ""
		case err == nil:
			return "; the node is back in service, and its slot is free"
		case a.shuttingDown():
			return ""
		case note.DrainID == "" || time.Now().After(end) || a.sleep(a.ctx, slotCheckEvery/5) != nil:
			return fmt.Sprintf("; its slot is given back once it is in service and the servers answer (now: %v)", err)
		}
	}
}

// releaseAfterResume is for a command's own agent, which has no keepSlot.
func (a *Agent) releaseAfterResume() {
	if a.role == Service || !a.slots.mu.TryLock() {
		return
	}
	defer a.slots.mu.Unlock()
	if err := a.settleSlot(); err != nil && !errors.Is(err, errOutOfService) {
		a.emit(warning("slot_kept", "the fleet slot could not be given back: "+err.Error()))
	}
}

func (a *Agent) fleetStore(ctx context.Context, nomadAddress string) (*link, fleet.Store, error) {
	if err := a.checkAddress(nomadAddress); err != nil {
		return nil, nil, err
	}
	l, _, err := a.reach(ctx)
	if err != nil {
		return nil, nil, err
	}
	store, err := l.Node.Variables(a.config().Fleet.Namespace)
	return l, store, err
}

// Slots implements control.Fleet.
func (a *Agent) Slots(ctx context.Context, nomadAddress string) (control.FleetSlots, error) {
	l, store, err := a.fleetStore(ctx, nomadAddress)
	if err != nil {
		return control.FleetSlots{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	slots, err := fleet.All(ctx, store, a.fleetGroup(l))
	return control.FleetSlots{Group: a.fleetGroup(l), MaxConcurrent: a.config().Fleet.MaxConcurrent, Slots: slots}, err
}

// ReleaseSlot implements control.Fleet.
func (a *Agent) ReleaseSlot(ctx context.Context, node, nomadAddress string) (drain.Event, error) {
	l, store, err := a.fleetStore(ctx, nomadAddress)
	if err != nil {
		return drain.Event{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	slots, err := fleet.All(ctx, store, a.fleetGroup(l))
	if err == nil {
		slots, err = fleet.Find(slots, node)
	}
	if err != nil {
		return drain.Event{}, err
	}
	for _, slot := range slots {
		if _, err := fleet.Release(ctx, store, slot.Group, slot.NodeID); final(err) {
			return drain.Event{}, err
		} else if err != nil {
			return drain.Event{}, fmt.Errorf("%w: %w", control.ErrUnconfirmed, err)
		}
	}
	slot := slots[0]
	change := journal.Change{Events: []drain.Event{
		notice("slot_released", fmt.Sprintf("released the fleet slot of %s (%s) in group %s", slot.NodeName, drain.ShortID(slot.NodeID), slot.Group)),
	}}
	if note, _ := slotKey.Get(a.journal); note.NodeID == slot.NodeID && note.DrainID == "" && !a.slots.wanted.Load() {
		change.Notes = []journal.Note{slotKey.Delete()}
	}
	err = a.call(a.ctx, func() { a.commit(change) })
	return change.Events[0], err
}
