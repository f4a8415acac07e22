package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

// TakeTurn implements control.Fleet.
func (a *Agent) TakeTurn(ctx context.Context, request control.TurnRequest, see func(*drain.Event)) (ticket control.Ticket, err error) {
	after := a.journal.Last()
	if request.Reboot {
		defer a.callers.enter(a.clock)()
	}
	if request.RejoinReboot {
		_ = a.call(ctx, func() { after = a.life.RebootEvents() })
	}
	followCtx, turnOver := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer turnOver()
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

func (a *Agent) turn(ctx context.Context, request control.TurnRequest) (ticket control.Ticket, err error) {
	turn := a.newTurn(request)
	switch unfit := a.unfitToReboot(); {
	case request.RejoinReboot:
		errand, err := a.run(ctx, func() *life.Errand { return a.life.RejoinReboot() })
		return control.Ticket(errand.Ticket), err
	case request.Terms.Shutdown || request.Terms.Monitor:
		return ticket, errors.New("neither a shutdown nor -monitor takes a fleet slot")
	case request.Reboot && unfit != nil:
		return ticket, unfit
	}
	if err = a.checkAddress(request.NomadAddress); err != nil {
		return ticket, err
	} else if turn.Node, err = a.preflight(ctx, 0); err != nil {
		return ticket, err
	}
	errand, err := a.run(ctx, func() *life.Errand { return a.life.TakeTurn(turn) })
	return control.Ticket(errand.Ticket), err
}

func (a *Agent) readSlots(ctx context.Context, nomadAddress string) (all control.FleetSlots, store port.Fleet, err error) {
	if err := a.checkAddress(nomadAddress); err != nil {
		return all, nil, err
	}
	l, _, err := a.reach(ctx)
	if err != nil {
		return all, nil, err
	}
	c := a.config().Fleet
	if store, err = l.Slots(c.Namespace); err != nil {
		return all, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	own := a.settings(l.host).Group
	all, err = fleet.Status(ctx, store, own)
	all.Group, all.MaxConcurrent = own, c.MaxConcurrent
	return all, store, err
}

// Slots implements control.Fleet.
func (a *Agent) Slots(ctx context.Context, nomadAddress string) (control.FleetSlots, error) {
	all, _, err := a.readSlots(ctx, nomadAddress)
	return all, err
}

// ReleaseSlot implements control.Fleet.
func (a *Agent) ReleaseSlot(ctx context.Context, node, nomadAddress string) (event drain.Event, err error) {
	all, store, err := a.readSlots(ctx, nomadAddress)
	if err != nil {
		return event, err
	}
	slots, err := fleet.Find(all.Slots, node)
	if err != nil {
		return event, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	text, err := fleet.ReleaseAll(ctx, store, slots)
	if final(err) {
		return event, err
	} else if err != nil {
		return event, fmt.Errorf("%w: %w", control.ErrUnconfirmed, err)
	}
	err = a.change(a.ctx, func() { event = a.life.Released(slots[0].NodeID, text) })
	return event, err
}
