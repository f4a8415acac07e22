package main

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/signal"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/wiring"
)

const (
	idleGCPercent = 40
	returnEvery   = 30 * time.Second
	// rereadEvery spaces the looks at a disk that hung at the start.
	rereadEvery = 2 * time.Second
	// exitOldSystemd is the one exit after which the unit does not restart the agent.
	exitOldSystemd = 78
)

var errStartAnew = errors.New("the journal can be read now, so the agent starts anew")

func init() {
	register(command{
		name:    "agent",
		summary: "Run the service that watches this node and holds its shutdowns",
		help: `drainhold.service runs it. It stays up while Nomad, Docker or D-Bus are absent.
SIGHUP reloads the configuration. Stopping it never drains the node.`,
		example: "drainhold agent -config /etc/drainhold/drainhold.hcl",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			return func(ctx context.Context, _ []string) error { return runAgent(ctx, settings) }
		},
	})
}

func runAgent(ctx context.Context, settings *settingsFlags) error {
	// An idle agent's heap is mostly the collector's allowance, and it is idle on every node.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(idleGCPercent)
		go returnMemory(ctx)
	}
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	options := settings.unattended(agent.Service)
	var systemd wiring.Systemd
	if err := systemd.Check(ctx); err != nil {
		return exitError{exitOldSystemd, err}
	}
	go systemd.KeepHigherDelayCap(ctx, options.Log)
	var running atomic.Pointer[agent.Agent]
	go systemd.Watchdog(ctx, func(ctx context.Context) bool {
		a := running.Load()
		return a == nil || a.Alive(ctx)
	})

	for {
		if err := serveAgent(ctx, settings, &options, reload, &running); !errors.Is(err, errStartAnew) {
			return err
		}
		options.Log.Info(errStartAnew.Error())
	}
}

// serveAgent runs one Agent, and keeps the options up to date for the next.
func serveAgent(ctx context.Context, settings *settingsFlags, options *agent.Options, reload <-chan os.Signal, running *atomic.Pointer[agent.Agent]) error {
	var systemd wiring.Systemd
	a, err := agent.Start(*options)
	systemd.Ready()
	if errors.Is(err, hold.ErrLocked) {
		const waiting = "waiting for another drainhold process to release the journal"
		options.Log.Warn(waiting, "directory", options.Paths.StateDir)
		systemd.Status(waiting)
	}
	for errors.Is(err, hold.ErrLocked) {
		if bootclock.Sleep(ctx, 250*time.Millisecond) != nil {
			return nil
		}
		a, err = agent.Start(*options)
	}
	if err != nil {
		return err
	}
	defer a.Close()
	running.Store(a)
	defer running.Store(nil)
	options.Log.Info("the agent has started", "version", options.Version)

	reread := time.NewTicker(rereadEvery)
	defer reread.Stop()
	for {
		select {
		case <-reread.C:
			if unread, now := a.NeedsRestart(); now {
				return errStartAnew
			} else if !unread {
				reread.Stop()
			}
		case <-reload:
			c, err := config.Load(options.Paths, settings.overrides)
			if err == nil {
				c, _ = config.LoadOrLastGood(options.Paths, settings.overrides)
				options.Log.SetLevel(hclog.LevelFromString(c.LogLevel))
				options.Config = c
			}
			options.ConfigErr = err
			a.Reload(c, err)
		case <-ctx.Done():
			return nil
		}
	}
}

// returnMemory gives back what a start, a drain or a long list has used. An idle process would keep much of it.
func returnMemory(ctx context.Context) {
	for bootclock.Sleep(ctx, returnEvery) == nil {
		debug.FreeOSMemory()
	}
}
