package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/hold"
)

const (
	// silenceLimit is how long an agent's loop may make no progress.
	silenceLimit = 10 * time.Second
	// rejoinWait covers a restart of the agent.
	rejoinWait  = hold.ServiceWait + 10*time.Second
	rejoinRetry = 200 * time.Millisecond
)

// follower shows one drain's events, each once, whatever happens to the agent.
type follower struct {
	connect connector
	conn    connection
	ticket  control.Ticket
	show    func(drain.Event)
	shown   map[eventID]bool
	// past holds the events that have been shown.
	past []drain.Event
}

type eventID struct {
	seq  uint64
	nano int64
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
	var quiet silence
	go quiet.watch(followCtx, func() { cancel(errSilent) })
	if f.shown == nil {
		f.shown = map[eventID]bool{}
	}
	// It reads from the drain's start each time: an agent whose disk failed may
	// have lost its newest events, and given their numbers out again.
	err = f.conn.Follow(followCtx, f.ticket.After, func(event *drain.Event) bool {
		quiet.hold()
		defer quiet.restart()
		if event == nil || event.Drain != f.ticket.DrainID {
			return true
		} else if event.Verdict != nil {
			verdict = *event
			return false
		}
		if id := (eventID{event.Seq, event.Time.UnixNano()}); !f.shown[id] {
			f.shown[id], f.past = true, append(f.past, *event)
			f.show(*event)
		}
		return true
	})
	if err != nil && followCtx.Err() != nil {
		err = context.Cause(followCtx)
	}
	return verdict, err
}

// silence counts the seconds since the agent was heard. It counts ticks, of
// which a suspended process gets none: Ctrl-Z is not the agent's silence.
type silence struct{ seconds atomic.Int64 }

// hold keeps time spent on a slow terminal from counting, until restart.
func (s *silence) hold()    { s.seconds.Store(math.MinInt64) }
func (s *silence) restart() { s.seconds.Store(0) }

func (s *silence) watch(ctx context.Context, tooLong func()) {
	for bootclock.Sleep(ctx, time.Second) == nil {
		if s.seconds.Add(1) >= int64(silenceLimit/time.Second) {
			tooLong()
		}
	}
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
		if bootclock.Sleep(ctx, rejoinRetry) != nil {
			return fmt.Errorf("the agent went away, and the drain could not be taken up: %w", err)
		}
	}
}
