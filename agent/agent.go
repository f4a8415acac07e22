// Package agent runs the rules of package drain against the real world. One
// goroutine, the loop, owns the rules' state; all I/O but the journal's happens
// elsewhere and reports back to it.
//
// `drainhold agent` runs it as a service. A command that finds no service runs
// the same agent in its own process.
package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/wiring"
)

// Role is what an agent is started for.
type Role int

// The roles.
const (
	// Service also holds the delay lock, takes up a drain after a crash, and
	// returns the node to service after boot.
	Service Role = iota
	// Command serves one command that may change the node.
	Command
	// Observer serves one command that changes nothing. It works on a copy of
	// the journal, and takes no lock.
	Observer
	// Usurper is a Command that goes on without the journal's lock, for a
	// shutdown that finds it held by a process which does not answer.
	Usurper
)

// Options start an agent.
type Options struct {
	Role   Role
	Paths  config.Paths
	Config config.Config
	// ConfigErr is why Config is not what the configuration file says.
	ConfigErr error
	Version   string
	Log       hclog.Logger
}

// Agent implements the local API.
type Agent struct {
	role    Role
	paths   config.Paths
	version string
	log     hclog.Logger
	journal *journal.Journal

	// ctx ends when the agent closes, and tasks counts what must end before that.
	ctx         context.Context
	cancel      context.CancelFunc
	tasks       sync.WaitGroup
	stopServing func()

	inbox    chan func()
	setup    atomic.Pointer[wiring.Setup]
	link     atomic.Pointer[link]
	cached   atomic.Pointer[cachedState]
	problems problems
	vitals   vitals
	// returnWait is what the node's return to service waits for, if it is under way.
	returnWait atomic.Pointer[string]
	// wrote fires after new events.
	wrote, shutdownBegan, returnDue signal
	// relink asks for the local Nomad client to be identified again.
	relink chan struct{}
	// nodeTurn is held during each change to the node, so that two cannot cross.
	nodeTurn chan struct{}
	// lingering is set while a read goes on that the rules may have given up on.
	lingering atomic.Bool
	outbox    outbox
	// keepLinked starts stayLinked, which a command needs only during a drain.
	keepLinked       sync.Once
	watchingShutdown sync.Once

	slots slotKeeper

	loopState
}

var _ control.Agent = (*Agent)(nil)

// Start starts an agent. It does not wait for Nomad, Docker or D-Bus. It fails
// with an error that matches journal.ErrLocked if another one is running.
func Start(options Options) (*Agent, error) {
	open := journal.Open
	if options.Role == Observer || options.Role == Usurper {
		open = journal.Peek
	}
	j, err := open(options.Paths.StateDir)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		role: options.Role, paths: options.Paths, version: options.Version, log: options.Log, journal: j,
		inbox: make(chan func(), 64), relink: make(chan struct{}, 1), nodeTurn: make(chan struct{}, 1),
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.drainCtx, a.endDrain = a.ctx, func() {}
	a.setup.Store(wiring.Start(options.Config, a.log))
	a.machine = drain.New(bootclock.Now(), a.settings(), nil, j.Allocs())
	if drains := j.Drains(); len(drains) > 0 {
		a.record = &drains[len(drains)-1]
		a.restoreTerms()
	}
	a.cached.Store(&cachedState{})
	a.prepareExaminer()

	a.startOutbox()
	if aside := j.SetAside(); aside != "" {
		a.write(warning("journal_damaged", "the journal was damaged, and has been set aside as "+aside))
	}
	if a.problems.set(configProblem, options.ConfigErr) && options.ConfigErr != nil {
		a.write(warning("config", options.ConfigErr.Error()))
	}
	if a.role != Observer {
		if a.stopServing, err = control.Serve(a.paths.Sockets(), a); err != nil {
			a.problems.set(socketProblem, err)
			a.log.Warn(text.Clean(err.Error()))
		}
	}
	if a.role == Service {
		a.startService()
	}
	a.tasks.Go(a.loop)
	return a, nil
}

// Close stops the agent. A drain under way stays in the journal for the next one.
func (a *Agent) Close() {
	a.flushOutbox()
	a.cancel()
	if a.stopServing != nil {
		a.stopServing()
	}
	a.tasks.Wait()
	a.setup.Load().Close()
	if err := a.journal.Close(); err != nil {
		a.log.Warn("cannot close the journal", "error", err)
	}
}

// Reload puts new settings in force. With an error it keeps the old ones.
func (a *Agent) Reload(c config.Config, err error) {
	if err != nil {
		err = fmt.Errorf("the configuration is broken, so the settings in force are kept: %w", err)
	}
	a.problems.set(configProblem, err)
	if err != nil {
		a.emit(warning("config", err.Error()))
		return
	}
	next := wiring.Start(c, a.log)
	old := a.setup.Swap(next)
	a.post(func() {
		if l := a.link.Load(); l != nil && config.SameNomad(old.Config.Nomad.Address, c.Nomad.Address) {
			a.attach(next, l.host)
		} else {
			a.detach()
		}
		a.write(notice("config", "the configuration was reloaded"))
	})
	a.requestRelink()
	old.Close()
}

// Alive reports whether the loop answers before the context ends.
func (a *Agent) Alive(ctx context.Context) bool { return a.call(ctx, func() {}) == nil }

func (a *Agent) config() config.Config { return a.setup.Load().Config }

func (a *Agent) settings() drain.Settings {
	c := a.config()
	return drain.Settings{
		ServerPatience: c.Shutdown.ServerWait, RerunBatch: c.Shutdown.RerunBatch,
		CapacityWait: c.Drain.CapacityWait, Seed: rand.Uint64(),
	}
}

// checkAddress refuses a command that means another Nomad than the agent's.
func (a *Agent) checkAddress(address string) error {
	if own := a.config().Nomad.Address; address != "" && !config.SameNomad(address, own) {
		return fmt.Errorf("the running drainhold agent uses Nomad at %s, not %s; unset NOMAD_ADDR and -address, or change the agent's configuration", own, address)
	}
	return nil
}

// final reports whether asking Nomad again in a moment would give the same error.
func final(err error) bool {
	return errors.Is(err, drain.ErrRefused) || errors.Is(err, allocwatch.ErrNoAgent) || errors.Is(err, allocwatch.ErrWrongAgent) ||
		errors.Is(err, allocwatch.ErrSetup)
}

func notice(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindNotice, Code: code, Message: message}
}

func warning(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindWarning, Code: code, Message: message}
}
