package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/wiring"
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

func hookOf(options agent.Options) hold.Hook {
	return hold.Hook{Systemd: wiring.Systemd{}, Clock: wiring.Clock{}, Log: options.Log}
}

func duringShutdown(run hook) hook {
	return func(ctx context.Context, options agent.Options) error {
		left := func() time.Duration { return agent.ShutdownTimeLeft(options) }
		return hookOf(options).DuringShutdown(ctx, left, func(ctx context.Context) error {
			if options.ConfigErr != nil {
				options.Log.Warn(text.Clean(options.ConfigErr.Error()))
			}
			return run(ctx, options)
		})
	}
}

func holdShutdown(ctx context.Context, options agent.Options) error {
	// The events are logged by the agent that writes them.
	a := &heldAgent{follower{show: func(drain.Event) {}}, options}
	defer a.close()
	unit, _ := wiring.RunningNomad(ctx, options.Config, hold.CopyBeside(options.Paths.Socket).ReadHost)
	verdict, err := hookOf(options).Hold(ctx, a, unit)
	if verdict != nil && !verdict.Done() {
		return exitError{code: exitNotClear}
	}
	return err
}

// heldAgent implements hold.Agent over the local API.
type heldAgent struct {
	follower
	options agent.Options
}

func (a *heldAgent) Own() bool { return a.conn.own }

func (a *heldAgent) Connect(ctx context.Context) (err error) {
	a.conn, err = connectOrStart(ctx, a.options.Paths, func() (agent.Options, error) { return a.options, nil })
	return err
}

func (a *heldAgent) Start(usurp bool) (err error) {
	if a.close(); usurp {
		a.options.Role = agent.Usurper
	}
	a.conn, err = startOwn(a.options)
	return err
}

func (a *heldAgent) Drain(ctx context.Context) (verdict drain.Event, err error) {
	callCtx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	a.ticket, err = a.conn.Drain(callCtx, control.DrainRequest{Terms: drain.Request{Shutdown: true}})
	if err != nil || a.ticket.DrainID == "" {
		return verdict, err
	}
	return a.followOnce(ctx)
}

func (a *heldAgent) Rows(ctx context.Context) ([]drain.Row, error) {
	status, err := a.conn.Status(ctx, control.StatusRequest{})
	return status.Rows, err
}
