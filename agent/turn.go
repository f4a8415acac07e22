package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/journal"
)

const (
	// slotBlock is how long one read waits for a slot to change hands.
	slotBlock = 30 * time.Second
	slotRetry = 2 * time.Second
)

// TakeTurn implements control.Fleet.
func (a *Agent) TakeTurn(ctx context.Context, request control.TurnRequest, see func(*drain.Event)) (ticket control.Ticket, err error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return ticket, err
	} else if request.Terms.Shutdown || request.Terms.Monitor {
		return ticket, errors.New("neither a shutdown nor -monitor takes a fleet slot")
	}
	if !a.slots.wanted.CompareAndSwap(false, true) {
		return ticket, errors.New("another command on this node is already taking its turn; see `drainhold status`")
	}
	after := a.journal.Last()
	followCtx, turnOver := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer turnOver()
		defer a.slots.wanted.Store(false)
		ticket, err = a.turn(ctx, request)
	}()
	show := func(event *drain.Event) bool {
		if event != nil {
			after = event.Seq
		}
		see(event)
		return true
	}
	_ = a.Follow(followCtx, after, show)
	<-ended
	for _, event := range a.journal.Events(after, -1) {
		show(&event)
	}
	return ticket, err
}

func (a *Agent) turn(ctx context.Context, request control.TurnRequest) (control.Ticket, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()
	request.SlotWait = cmp.Or(request.SlotWait, a.config().Fleet.SlotWait)
	if !request.Reboot {
		return a.useSlot(ctx, request)
	}
	if err := a.checkReboot(ctx); err != nil {
		return control.Ticket{}, err
	}
	for {
		if err := a.awaitWindow(ctx, request.WaitWindow); err != nil {
			return control.Ticket{}, err
		}
		opened := time.Now()
		if ticket, err := a.useSlot(ctx, request); !errors.Is(err, errWindowClosed) {
			return ticket, err
		}
		// Only the window's open hours count as waiting for a slot.
		request.SlotWait = max(request.SlotWait-time.Since(opened), time.Second)
	}
}

// useSlot holds the slots' lock throughout, so that the slot is not given back
// between its taking and the drain.
func (a *Agent) useSlot(ctx context.Context, request control.TurnRequest) (ticket control.Ticket, err error) {
	asked := time.Now()
	a.slots.mu.Lock()
	defer a.slots.mu.Unlock()
	defer a.slots.changed.fire()

	if err = a.awaitSlot(ctx, request); err == nil && request.Reboot {
		ticket, err = a.drainAndReboot(ctx, request.Terms)
	} else if err == nil {
		if request.Terms.Timeout > 0 {
			request.Terms.Timeout = max(request.Terms.Timeout-time.Since(asked), request.Terms.Timeout/2)
		}
		ticket, err = a.Drain(ctx, request.DrainRequest)
	}
	switch {
	case err == nil:
		return ticket, nil
	case a.ctx.Err() != nil:
		return ticket, control.ErrGone
	}
	state := a.giveUpTurn()
	if reason, gaveUp := errors.AsType[control.GaveUp](err); gaveUp {
		err = reason + control.GaveUp(state)
		_ = a.call(a.ctx, func() { a.write(warning("turn_given_up", err.Error())) })
	}
	return ticket, err
}

// awaitSlot returns once this node holds a slot.
func (a *Agent) awaitSlot(ctx context.Context, request control.TurnRequest) error {
	l, node, err := a.reach(ctx)
	if err != nil {
		return err
	}
	note, kept := slotKey.Get(a.journal)
	if c := a.config().Fleet; !kept {
		note = slotNote{Group: a.fleetGroup(l), Namespace: c.Namespace, NodeID: node.ID, WaitingSince: time.Now().UTC()}
	}
	note.Boot, note.DrainID, note.RebootAt = bootclock.BootID(), "", 0
	store, err := l.Node.Variables(note.Namespace)
	if err != nil {
		return err
	}
	wait := slotWait{agent: a, request: request, note: note, slot: fleet.Slot{NodeID: note.NodeID, NodeName: node.Name, Purpose: "drain"}}
	if request.Reboot {
		wait.slot.Purpose = "reboot"
	}
	readCtx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if wait.group, err = fleet.Read(readCtx, store, note.Group); err != nil {
		return err
	}
	// The note comes before any claim, or a crash could leak the slot.
	if a.journal.Write(slotKey.Set(note)); a.journal.Trouble() != nil {
		return fmt.Errorf("%w; a slot is not taken without a record of it, so mend the disk first", a.journal.Trouble())
	}
	return wait.run(ctx)
}

// slotWait is one wait for a slot.
type slotWait struct {
	agent   *Agent
	request control.TurnRequest
	note    slotNote
	slot    fleet.Slot
	group   fleet.Group
	// stale is set after an error, until the group has been read again.
	stale bool
	// told is the last reason for waiting that was reported.
	told string
}

func (w *slotWait) run(parent context.Context) error {
	a := w.agent
	limit := w.request.SlotWait
	if timeout := w.request.Terms.Timeout; timeout > 0 && !w.request.Reboot {
		// The drain keeps at least half, or a late slot would make it a forced one.
		limit = min(limit, timeout/2)
	}
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	for first := true; ; first = false {
		taken, err := w.try(ctx)
		_, gaveUp := errors.AsType[control.GaveUp](err)
		switch {
		case taken:
			return w.hold()
		case gaveUp, errors.Is(err, errWindowClosed), first && errors.Is(err, drain.ErrRefused):
			return err
		case parent.Err() != nil:
			return control.GaveUp("the command was interrupted")
		case ctx.Err() != nil:
			return control.GaveUp(fmt.Sprintf("no fleet slot within %s: %s", limit.Round(time.Second), cmp.Or(w.told, "Nomad did not answer")))
		case err != nil:
			w.stale = true
			w.tell(err.Error())
			_ = a.sleep(ctx, slotRetry/2+rand.N(slotRetry/2))
		}
	}
}

// try claims a slot, or else waits for a change.
func (w *slotWait) try(ctx context.Context) (taken bool, err error) {
	a := w.agent
	if a.shuttingDown() {
		return false, control.GaveUp("the host is shutting down")
	}
	if _, closed := a.windowOpens(); closed && w.request.Reboot {
		return false, errWindowClosed
	}
	l, err := a.linked()
	if err != nil {
		return false, err
	}
	store, err := l.Node.Variables(w.note.Namespace)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, slotBlock+reachTimeout)
	defer cancel()
	if w.stale {
		if w.group, err = fleet.Read(ctx, store, w.note.Group); err != nil {
			return false, err
		}
		w.stale = false
	}
	w.slot.Limit = a.config().Fleet.MaxConcurrent
	if w.group, taken, err = w.group.Take(ctx, store, w.slot); taken || err != nil {
		return taken, err
	}
	holders := make([]string, len(w.group.Slots))
	for i, slot := range w.group.Slots {
		holders[i] = cmp.Or(slot.NodeName, drain.ShortID(slot.NodeID)) + " since " + slot.Since.Format(time.RFC3339)
	}
	w.tell(fmt.Sprintf("the slots of group %s are held by %s", w.note.Group, strings.Join(holders, ", ")))
	w.group, err = w.group.Next(ctx, store, slotBlock)
	return false, err
}

func (w *slotWait) tell(reason string) {
	if reason != w.told {
		w.told = reason
		w.agent.emit(notice("slot_wait", "waiting for a fleet slot: "+reason))
	}
}

func (w *slotWait) hold() error {
	a := w.agent
	if w.note.HeldSince.IsZero() {
		w.note.HeldSince = time.Now().UTC()
	}
	waited := w.note.HeldSince.Sub(w.note.WaitingSince).Round(100 * time.Millisecond)
	return a.call(a.ctx, func() {
		a.commit(journal.Change{
			Notes:  []journal.Note{slotKey.Set(w.note)},
			Events: []drain.Event{notice("slot_taken", fmt.Sprintf("took a fleet slot in group %s after waiting %s", w.note.Group, waited))},
		})
	})
}
