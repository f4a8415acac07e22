package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	// slack is how far past the shutdown's timeout a hook may run before it lets go
	// whatever is wrong.
	slack = 15 * time.Second
	// killWait is how long a killed agent gets to release the journal.
	killWait  = 2 * time.Second
	lockRetry = 50 * time.Millisecond
	// rowsWait bounds the last question to the agent.
	rowsWait = 10 * time.Second
)

// Hook is a command that systemd runs as the host goes down.
type Hook struct {
	Systemd port.Systemd
	Clock   port.Clock
	Log     hclog.Logger
}

// Agent is the hook's way to the agent that drains.
type Agent interface {
	// Connect finds the running agent, or else starts one in this process.
	Connect(context.Context) error
	// Start starts one in this process. To usurp is to do without the journal's lock.
	Start(usurp bool) error
	// Own reports whether the agent is in this process.
	Own() bool
	// Drain follows the shutdown's drain to its verdict. The event is empty if there
	// is nothing to hold for.
	Drain(context.Context) (drain.Event, error)
	Rows(context.Context) ([]drain.Row, error)
}

func (h Hook) warn(message string, err error) { h.Log.Warn(message, "reason", text.Clean(err.Error())) }

// DuringShutdown calls run only if the host is stopping, and keeps the unit from
// timing out meanwhile. It returns soon after the time that is left, even if run does not.
func (h Hook) DuringShutdown(ctx context.Context, left func() time.Duration, run func(context.Context) error) error {
	stopping, err := h.Systemd.Stopping(ctx)
	// A manager that is busy with the shutdown itself may be slow.
	for tries := 1; errors.Is(err, context.DeadlineExceeded) && tries < 3; tries++ {
		stopping, err = h.Systemd.Stopping(ctx)
	}
	if err != nil {
		h.warn("the host is not known to be stopping, so nothing is done", err)
		return nil
	} else if !stopping {
		h.Log.Info("the host is not stopping, so nothing is done")
		return nil
	}
	if err := h.Clock.BootEnds(); err != nil {
		h.warn("a soft reboot would look like a shutdown that was called off", err)
	}
	limit := time.After(left() + slack)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go h.Systemd.ExtendTimeout(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-limit:
		return errors.New("the shutdown's timeout has passed, so it goes on")
	}
}

// Hold returns the verdict of the shutdown's drain, or nil if there is nothing to
// hold for. It takes over from an agent that fails.
func (h Hook) Hold(ctx context.Context, agent Agent, nomadUnit string) (*drain.Verdict, error) {
	var last drain.Event
	err := agent.Connect(ctx)
	if err == nil {
		last, err = agent.Drain(ctx)
	}
	if err != nil && ctx.Err() == nil {
		h.warn("taking over from the agent", err)
		if err = h.takeOver(ctx, agent); err == nil {
			last, err = agent.Drain(ctx)
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("letting the shutdown go on without a verdict: %w", err)
	case last.Verdict == nil:
		return nil, nil
	case !agent.Own():
		h.Log.Info("the agent's verdict: " + text.Clean(last.Message))
	}
	if last.Verdict.Outcome == drain.OutcomeTimedOut {
		h.killNomadIfWaiting(ctx, agent, nomadUnit)
	}
	return last.Verdict, nil
}

// takeOver does without the journal's lock if its holder cannot be got rid of.
func (h Hook) takeOver(ctx context.Context, agent Agent) error {
	if err := h.Systemd.Kill(ctx, serviceUnit); err != nil {
		h.warn("cannot have the agent killed", err)
	}
	for end := h.Clock.Now().Add(killWait); ; {
		usurp := h.Clock.Now() > end
		if err := agent.Start(usurp); err == nil || usurp || bootclock.Sleep(ctx, lockRetry) != nil {
			return err
		}
	}
}

// killNomadIfWaiting keeps a task that will not stop from outlasting the timeout.
// Nomad's exit waits for the stops that it has begun, and the sweep for Nomad's exit.
func (h Hook) killNomadIfWaiting(ctx context.Context, agent Agent, unit string) {
	ctx, cancel := context.WithTimeout(ctx, rowsWait)
	defer cancel()
	rows, err := agent.Rows(ctx)
	if err == nil && slices.ContainsFunc(rows, func(row drain.Row) bool { return row.Stopping }) {
		h.Log.Warn("killing Nomad's agent, whose exit would wait for tasks that are out of time; the sweep stops them")
		err = h.Systemd.KillMain(ctx, unit)
	}
	if err != nil {
		h.warn("Nomad's exit may wait for its tasks", err)
	}
}
