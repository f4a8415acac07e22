package main

import (
	"context"
	"errors"
	"flag"
	"os"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

const (
	// refreshEvery is how often a watch without an agent finds Nomad anew and
	// asks every witness. In between, Nomad's blocking queries keep it current.
	refreshEvery = 10 * time.Second
	// watchRetry spaces the tries of a watch that has no answer.
	watchRetry = time.Second
)

func init() {
	register(command{
		name:    "status",
		summary: "Show what is on this node, and what each allocation waits for",
		help: `It changes nothing, and exits 0 whatever state the node is in. A terminal gets
a table, and anything else plain lines.`,
		example: "drainhold status -watch",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			asJSON := flags.Bool("json", false, "Print the status as JSON.")
			watch := flags.Bool("watch", false, "Keep it current until Ctrl-C.")
			return func(ctx context.Context, _ []string) error {
				if *watch {
					return watchStatus(ctx, settings, *asJSON)
				}
				return showStatus(ctx, settings, *asJSON)
			}
		},
	})
}

func showStatus(ctx context.Context, settings *settingsFlags, asJSON bool) error {
	status, err := ask(ctx, settings, agent.Observer, func(ctx context.Context, a control.Agent) (control.Status, error) {
		return a.Status(ctx, control.StatusRequest{Refresh: true, NomadAddress: settings.address()})
	})
	if err != nil {
		return err
	} else if asJSON {
		return text.WriteJSON(os.Stdout, status)
	}
	lines := view.StatusLines(status)
	if frame, ok := view.Terminal(os.Stdout); ok {
		frame.Height = 0
		lines = frame.Table(status)
	}
	_ = view.WriteLines(os.Stdout, lines)
	return nil
}

// unknownStatus stands in for an answer that did not come, so that no old state
// passes for the present one.
func unknownStatus(cause error) control.Status {
	if errors.Is(cause, context.DeadlineExceeded) {
		cause = errSilent
	}
	return control.Status{
		Version: currentVersion(), Summary: "the node's state is unknown", Problems: []string{cause.Error()},
		Snapshot: drain.Snapshot{Rows: []drain.Row{}, Outstanding: []drain.Outstanding{{Source: "drainhold", State: drain.Unknown, What: "no current answer"}}},
	}
}

// watchStatus fails only if its first try does, or nobody reads its output.
func watchStatus(ctx context.Context, settings *settingsFlags, asJSON bool) error {
	w := &watcher{settings: settings}
	defer w.close()
	status, err := w.read(ctx)
	if err != nil {
		return err
	}
	show := (&view.Changes{Out: os.Stdout, JSON: asJSON}).Show
	var screen *view.Screen
	if !asJSON {
		screen = view.NewScreen(os.Stdout)
	}
	if screen != nil {
		show = screen.Show
		defer func() { _ = view.WriteLines(os.Stdout, screen.Close()) }()
	}
	for ctx.Err() == nil {
		wait := redrawEvery
		if err != nil {
			status, wait = unknownStatus(err), watchRetry
		} else if screen != nil && status.Drain != nil {
			w.relay(ctx, status.Drain.ID, screen)
		}
		if show(status) != nil || bootclock.Sleep(ctx, wait) != nil {
			break
		}
		if status, err = w.read(ctx); errors.Is(err, control.ErrGone) {
			status, err = w.read(ctx)
		}
	}
	return nil
}

// watcher reads the status from the running agent, and from one of its own for
// as long as there is none.
type watcher struct {
	settings    *settingsFlags
	conn        connection
	refreshedAt time.Time
	// stateAt is when the state directory had last changed as the connection opened.
	stateAt time.Time
	// relaying is set while a drain's events go to the screen, and relayed is the last one.
	relaying atomic.Bool
	relayed  atomic.Uint64
}

func (w *watcher) close() {
	if w.conn.close != nil {
		w.conn.close()
	}
	w.conn, w.refreshedAt = connection{}, time.Time{}
}

func (w *watcher) read(ctx context.Context) (status control.Status, err error) {
	if w.conn.own && w.outdated() {
		w.close()
	}
	if w.conn.Agent == nil {
		w.stateAt = lastChange(w.settings.paths().StateDir)
		if w.conn, err = w.settings.connect(ctx, agent.Observer); err != nil {
			return status, err
		}
	}
	refresh := w.refreshedAt.IsZero() || (w.conn.own && time.Since(w.refreshedAt) > refreshEvery)
	wait := staleAfter
	if refresh {
		wait = answerWait
	}
	callCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	status, err = w.conn.Status(callCtx, control.StatusRequest{Refresh: refresh, NomadAddress: w.settings.address()})
	switch {
	case err != nil && callCtx.Err() != nil && ctx.Err() == nil:
		err = errSilent
	case errors.Is(err, control.ErrGone):
		w.close()
	case err == nil && refresh:
		w.refreshedAt = time.Now()
	}
	return status, err
}

// outdated reports whether an agent has started, or has written to the journal
// of which the watcher's own has a copy.
func (w *watcher) outdated() bool {
	paths := w.settings.paths()
	if client, err := control.Dial(paths.Sockets()); err == nil {
		client.Close()
		return true
	}
	return !lastChange(paths.StateDir).Equal(w.stateAt)
}

func lastChange(dir string) (last time.Time) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

// relay puts the events from the start of a running drain on in the scrollback,
// each once, for as long as the connection lasts.
func (w *watcher) relay(ctx context.Context, id string, screen *view.Screen) {
	if w.relaying.Swap(true) {
		return
	}
	conn := w.conn
	go func() {
		defer w.relaying.Store(false)
		ticket, err := conn.Drain(ctx, control.DrainRequest{Rejoin: id})
		if err != nil {
			return
		}
		_ = conn.Follow(ctx, max(ticket.After, w.relayed.Load()), func(event *drain.Event) bool {
			if event != nil {
				w.relayed.Store(event.Seq)
				screen.Log(*event)
			}
			return true
		})
	}()
}
