package main

import (
	"context"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

const (
	// redrawEvery spaces the reads of the agent's state, which cost Nomad nothing.
	redrawEvery = 250 * time.Millisecond
	// staleAfter is how long a table may stand while the agent is silent.
	staleAfter = 3 * time.Second
)

// timeline prints events: one line each, or above a live table.
type timeline struct {
	out    io.Writer
	json   bool
	screen *view.Screen
}

func (t timeline) show(event drain.Event) {
	switch {
	case t.json:
		_ = text.WriteJSON(t.out, event)
	case t.screen != nil:
		t.screen.Log(event)
	default:
		_ = view.WriteLines(t.out, view.EventLines(event))
	}
}

// followLive is untilVerdict with a live table, where the output is a terminal.
// The table is gone when it returns.
func (f *follower) followLive(ctx context.Context) (drain.Event, error) {
	screen := view.NewScreen(os.Stdout)
	if screen == nil {
		return f.untilVerdict(ctx)
	}
	defer screen.Close()
	f.show = timeline{screen: screen}.show

	// The follower replaces its connection when the agent restarts.
	var current atomic.Pointer[connection]
	current.Store(new(f.conn))
	connect := f.connect
	f.connect = func(ctx context.Context) (connection, error) {
		conn, err := connect(ctx)
		if err == nil {
			current.Store(&conn)
		}
		return conn, err
	}
	drawCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for drawCtx.Err() == nil {
			callCtx, cancel := context.WithTimeout(drawCtx, staleAfter)
			status, err := current.Load().Status(callCtx, control.StatusRequest{})
			cancel()
			if err != nil && drawCtx.Err() == nil {
				_ = screen.Show(unknownStatus(err))
			} else if status.Drain != nil {
				_ = screen.Show(status)
			}
			_ = bootclock.Sleep(drawCtx, redrawEvery)
		}
	}()
	return f.untilVerdict(ctx)
}
