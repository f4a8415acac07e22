package main

import (
	"context"
	"errors"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
)

// turnGivenUp is the code of an event that the command's error repeats.
const turnGivenUp = "turn_given_up"

type turnTaker interface {
	TakeTurn(ctx context.Context, request control.TurnRequest, see func(*drain.Event)) (control.Ticket, error)
}

// takeTurn runs a turn, and gives exit 1 for one that began and did not complete.
func takeTurn(parent context.Context, a turnTaker, request control.TurnRequest, show func(drain.Event)) (control.Ticket, error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	var quiet silence
	go quiet.watch(ctx, func() { cancel(errSilent) })
	ticket, err := a.TakeTurn(ctx, request, func(event *drain.Event) {
		quiet.hold()
		defer quiet.restart()
		if event != nil {
			show(*event)
		}
	})
	const undone = "the agent undoes what it had begun; see `drainhold status`"
	_, gaveUp := errors.AsType[control.GaveUp](err)
	switch {
	case err == nil:
		return ticket, nil
	case gaveUp, errors.Is(err, control.ErrUnconfirmed):
	case parent.Err() != nil:
		err = errors.New("interrupted; " + undone)
	case ctx.Err() != nil:
		err = errSilent
	case errors.Is(err, control.ErrGone):
		err = errors.New("the agent went away; once it is back, " + undone)
	default:
		return ticket, err
	}
	return ticket, exitError{exitNotClear, err}
}
