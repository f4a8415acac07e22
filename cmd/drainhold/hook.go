package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/systemd"
)

const (
	agentUnit = "drainhold.service"
	// hookSlack is how far past the shutdown's timeout a hook may run before it
	// lets go whatever is wrong.
	hookSlack = 15 * time.Second
)

func init() {
	register(command{
		name:    "hook stop",
		summary: "Hold the host's shutdown until this node is drained",
		help: `drainhold-hold.service runs it as ExecStop. It does nothing unless the host is
stopping. It joins the agent's drain, or takes over if the agent is dead.`,
		example: "ExecStop=/usr/bin/drainhold hook stop",
		define:  defineHook(duringShutdown(holdShutdown)),
	})
	register(command{
		name:    "hook sweep",
		summary: "Stop what a shutdown's drain left, after Nomad has exited",
		help: `drainhold-sweep.service runs it as ExecStop. It does nothing unless the host is
stopping and Nomad's agent has exited.`,
		example: "ExecStop=/usr/bin/drainhold hook sweep",
		define:  defineHook(duringShutdown(agent.Sweep)),
	})
	register(command{
		name:    "hook boot",
		summary: "Finish a sweep that was cut off, before Nomad starts",
		help: `drainhold-boot.service runs it. It removes containers that the sweep signalled,
so that Nomad runs their work again, and makes a soft reboot count as a boot.
Normally it has nothing to do.`,
		example: "ExecStart=/usr/bin/drainhold hook boot",
		define:  defineHook(beginBoot),
	})
}

type hook func(context.Context, agent.Options) error

func defineHook(run hook) func(*flag.FlagSet) func(context.Context, []string) error {
	return func(flags *flag.FlagSet) func(context.Context, []string) error {
		settings := defineSettings(flags)
		return func(ctx context.Context, _ []string) error {
			err := run(ctx, settings.unattended(agent.Command))
			if _, chosen := errors.AsType[exitError](err); err != nil && !chosen {
				return exitError{exitNotClear, err}
			}
			return err
		}
	}
}

func beginBoot(ctx context.Context, options agent.Options) error {
	err := bootclock.BootBegins()
	return errors.Join(err, agent.FinishSweep(ctx, options))
}

// duringShutdown runs a hook only if the host is stopping, and keeps its unit
// from timing out meanwhile.
func duringShutdown(run hook) hook {
	return func(ctx context.Context, options agent.Options) error {
		stopping, err := systemd.Stopping(ctx)
		// A manager that is busy with the shutdown itself may be slow.
		for tries := 1; errors.Is(err, context.DeadlineExceeded) && tries < 3; tries++ {
			stopping, err = systemd.Stopping(ctx)
		}
		if err != nil {
			options.Log.Warn("the host is not known to be stopping, so nothing is done", "reason", text.Clean(err.Error()))
			return nil
		} else if !stopping {
			options.Log.Info("the host is not stopping, so nothing is done")
			return nil
		}
		if err := bootclock.BootEnds(); err != nil {
			options.Log.Warn("a soft reboot would look like a shutdown that was called off", "reason", text.Clean(err.Error()))
		}
		if options.ConfigErr != nil {
			options.Log.Warn(text.Clean(options.ConfigErr.Error()))
		}
		return within(ctx, agent.ShutdownTimeLeft(options)+hookSlack, func(ctx context.Context) error {
			go systemd.ExtendTimeout(ctx)
			return run(ctx, options)
		})
	}
}

// within returns by the limit even if run does not, as on a disk that hangs.
func within(ctx context.Context, limit time.Duration, run func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
		return errors.New("the shutdown's timeout has passed, so it goes on")
	}
}

func holdShutdown(ctx context.Context, options agent.Options) error {
	log := options.Log
	// The events are logged by the agent that writes them.
	f := &follower{show: func(drain.Event) {}, connect: func(ctx context.Context) (connection, error) {
		return connectOrStart(ctx, options.Paths, func() (agent.Options, error) { return options, nil })
	}}
	defer f.close()

	verdict, err := joinShutdown(ctx, f)
	if err != nil && ctx.Err() == nil {
		log.Warn("taking over from the agent", "reason", text.Clean(err.Error()))
		if err := systemd.Kill(ctx, agentUnit); err != nil {
			log.Warn("cannot have the agent killed", "reason", text.Clean(err.Error()))
		}
		f.connect = func(ctx context.Context) (connection, error) { return takeOver(ctx, options) }
		verdict, err = joinShutdown(ctx, f)
	}
	switch {
	case err != nil:
		return fmt.Errorf("letting the shutdown go on without a verdict: %w", err)
	case verdict.Verdict == nil:
		return nil
	case !f.conn.own:
		log.Info("the agent's verdict: " + text.Clean(verdict.Message))
	}
	if verdict.Verdict.Outcome == drain.OutcomeTimedOut {
		killNomadIfWaiting(ctx, f.conn, options)
	}
	if !verdict.Verdict.Clear {
		return exitError{code: exitNotClear}
	}
	return nil
}

// killNomadIfWaiting keeps a task that will not stop from outlasting the timeout.
// Nomad's exit waits for the stops that it has begun, and the sweep for Nomad's exit.
func killNomadIfWaiting(ctx context.Context, conn connection, options agent.Options) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	status, err := conn.Status(ctx, control.StatusRequest{})
	if err == nil && slices.ContainsFunc(status.Rows, func(row drain.Row) bool { return row.Stopping }) {
		options.Log.Warn("killing Nomad's agent, whose exit would wait for tasks that are out of time; the sweep stops them")
		err = systemd.KillMain(ctx, options.Config.Nomad.Unit)
	}
	if err != nil {
		options.Log.Warn("Nomad's exit may wait for its tasks", "reason", text.Clean(err.Error()))
	}
}

// joinShutdown follows the shutdown's drain. The event is empty if there is
// nothing to hold for.
func joinShutdown(ctx context.Context, f *follower) (verdict drain.Event, err error) {
	f.close()
	if f.conn, err = f.connect(ctx); err != nil {
		return verdict, err
	}
	callCtx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	f.ticket, err = f.conn.Drain(callCtx, control.DrainRequest{Terms: drain.Request{Shutdown: true}})
	if err != nil || f.ticket.DrainID == "" {
		return verdict, err
	}
	return f.followOnce(ctx)
}

// takeOver runs the agent in this process, without the journal's lock if its
// holder cannot be got rid of.
func takeOver(ctx context.Context, options agent.Options) (connection, error) {
	for end := time.Now().Add(2 * time.Second); ; {
		own, err := agent.Start(options)
		if err == nil {
			return connection{Agent: own, close: own.Close, own: true}, nil
		} else if options.Role == agent.Usurper || bootclock.Sleep(ctx, lockRetry) != nil {
			return connection{}, err
		} else if time.Now().After(end) {
			options.Role = agent.Usurper
		}
	}
}
