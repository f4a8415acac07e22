package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
)

const (
	// silenceLimit is how long an agent's loop may make no progress.
	silenceLimit = 10 * time.Second
	// rejoinWait covers a restart of the agent.
	rejoinWait  = 15 * time.Second
	rejoinRetry = 200 * time.Millisecond
)

// follower shows one drain's events, each once, whatever happens to the agent.
type follower struct {
	connect connector
	conn    connection
	ticket  control.Ticket
	show    func(drain.Event)
}

func (f *follower) close() {
	if f.conn.close != nil {
		f.conn.close()
	}
	f.conn = connection{}
}

// untilVerdict returns the verdict's event without showing it.
func (f *follower) untilVerdict(ctx context.Context) (drain.Event, error) {
	for {
		verdict, err := f.followOnce(ctx)
		if !errors.Is(err, control.ErrGone) {
			return verdict, err
		}
		if err := f.rejoin(ctx); err != nil {
			return verdict, err
		}
	}
}

func (f *follower) followOnce(ctx context.Context) (verdict drain.Event, err error) {
	followCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer silence.Stop()
	err = f.conn.Follow(followCtx, f.ticket.After, func(event *drain.Event) bool {
		// Time spent on a slow terminal is not the agent's silence.
		silence.Stop()
		defer silence.Reset(silenceLimit)
		if event == nil {
			return true
		}
		if f.ticket.After = event.Seq; event.Drain != f.ticket.DrainID {
			return true
		} else if event.Verdict != nil {
			verdict = *event
			return false
		}
		f.show(*event)
		return true
	})
	if err != nil && followCtx.Err() != nil {
		err = context.Cause(followCtx)
	}
	return verdict, err
}

// rejoin finds the agent that now runs the drain, or becomes it.
func (f *follower) rejoin(parent context.Context) (err error) {
	ctx, cancel := context.WithTimeout(parent, rejoinWait)
	defer cancel()
	for {
		f.close()
		if f.conn, err = f.connect(ctx); err == nil {
			if _, err = f.conn.Drain(ctx, control.DrainRequest{Rejoin: f.ticket.DrainID}); err == nil {
				return nil
			}
		}
		if pause(ctx, rejoinRetry) != nil {
			return fmt.Errorf("the agent went away, and the drain could not be taken up: %w", err)
		}
	}
}
