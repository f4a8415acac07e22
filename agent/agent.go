// Package agent runs the rules of a node's life and drains against the real world.
// One goroutine, the loop, owns their state; all I/O but the journal's happens
// elsewhere and reports back to it.
//
// `drainhold agent` runs it as a service. A command that finds no service runs
// the same agent in its own process.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/capped"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/notices"
	"github.com/drainhold/drainhold/internal/outbox"
	"github.com/drainhold/drainhold/internal/port"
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

// world is all that an agent reaches outside itself, its own files and its HTTP port aside.
type world struct {
	clock   port.Clock
	systemd port.Systemd
	units   port.Units
	serve   func([]string, control.Agent) (stop func(), err error)
	adapt   func(config.Config, wiring.LastKnown, hclog.Logger) adapters
}

// adapters are those that follow from the settings.
type adapters interface {
	doctor.Setup
	Identify(context.Context) (port.Host, error)
	NomadAddress() string
	OrderAroundNomad(ctx context.Context, stopFirst, stopLater []string) (added string, _ error)
	Link(port.Host, wiring.InUse) wiring.Link
	Close()
}

// setup is the settings in force.
type setup struct {
	adapters
	config  config.Config
	reloads int
	// watch is nil if no cloud is watched. Its polls end with ctx, when the settings are retired.
	watch  *notices.Watch
	ctx    context.Context
	retire context.CancelFunc
}

// Agent implements the local API.
type Agent struct {
	world
	role    Role
	paths   config.Paths
	version string
	log     hclog.Logger
	journal *journal.Journal
	outbox  outbox.Outbox

	// ctx ends when the agent closes, and tasks counts what must end before that.
	ctx         context.Context
	cancel      context.CancelFunc
	tasks       sync.WaitGroup
	stopServing func()

	inbox    chan func()
	setup    atomic.Pointer[setup]
	link     atomic.Pointer[link]
	cached   atomic.Pointer[cachedState]
	problems problems
	vitals   vitals
	// wrote fires after new events.
	wrote signal
	// relink asks for the local Nomad client to be identified again.
	relink chan struct{}
	// lingering is set while a read goes on that the rules may have given up on.
	lingering atomic.Bool
	// consulSeen outlasts a link, since a new one knows nothing of the node at first.
	consulSeen atomic.Bool
	callers    rebootCallers
	// keepLinked starts stayLinked, which a command needs only during a drain.
	keepLinked sync.Once

	loopState
}

var _ control.Agent = (*Agent)(nil)

// Start starts an agent. It does not wait for Nomad, Docker or D-Bus. It fails
// with an error that matches journal.ErrLocked if another one is running.
func Start(options Options) (*Agent, error) {
	return start(options, world{wiring.Clock{}, wiring.Systemd{}, wiring.Systemd{}, control.Serve, func(c config.Config, known wiring.LastKnown, log hclog.Logger) adapters {
		return wiring.Start(c, known, log)
	}})
}

func start(options Options, w world) (*Agent, error) {
	open := journal.Open
	if options.Role == Observer || options.Role == Usurper {
		open = journal.Peek
	}
	j, err := open(options.Paths.StateDir)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		world: w, role: options.Role, paths: options.Paths, version: options.Version, log: options.Log, journal: j,
		inbox: make(chan func(), 64), relink: make(chan struct{}, 1),
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.drainCtx, a.endDrain = a.ctx, func() {}
	a.setup.Store(a.newSetup(options.Config, 0))
	a.cached.Store(&cachedState{})
	a.vitals.examiner = doctor.Examiner{Agent: examinee{a}, Clock: a.clock, Units: a.units}

	if aside := j.SetAside(); aside != "" {
		a.say(warning("journal_damaged", "the journal was damaged, and has been set aside as "+aside))
	}
	if a.problems.set(configProblem, options.ConfigErr) {
		a.say(warning("config", options.ConfigErr.Error()))
	}
	if a.role != Observer {
		a.startOutbox()
		if a.stopServing, err = a.serve(a.paths.Sockets(), a); err != nil {
			a.complain(socketProblem, err)
		}
	}
	if a.role == Service {
		a.keepLinked.Do(func() { a.tasks.Go(a.stayLinked) })
		a.startMonitoring()
		a.tasks.Go(a.holdShutdowns)
	}
	a.watchCloud(a.setup.Load())
	if a.role == Service {
		a.tasks.Go(func() { a.vetSteps(options.Config) })
	}
	a.tasks.Go(a.loop)
	return a, nil
}

func (a *Agent) lastKnownHost() port.Host {
	host, _ := journal.Host.Get(a.journal)
	return host
}

func (a *Agent) startOutbox() {
	a.outbox = outbox.Outbox{
		Journal: a.journal, Version: a.version, Wrote: a.wrote.next, Node: a.awaitNode, Say: a.say, EvaluationRisk: a.evaluationRisk,
		Trouble: func(outlet string, err error) { a.complain(part(outlet), err) },
		Settings: func() outbox.Settings {
			s := a.setup.Load()
			return outbox.Settings{
				NodeMeta: s.config.NodeMeta, WebhookURL: s.config.Webhook.URL, WebhookTokenFile: s.config.Webhook.TokenFile,
				Broken: a.problems.get(configProblem) != nil, Reloads: s.reloads,
			}
		},
	}
	a.outbox.Start(a.ctx, &a.tasks)
}

func (a *Agent) evaluationRisk(ctx context.Context) (risk string, systemJobs []drain.Ref, err error) {
	// A command's agent has only just asked for the allocations.
	_ = a.await(ctx, func() bool { return a.life.Rules().Freshness().Read != 0 || a.problems.get(nomadProblem) != nil })
	err = a.call(ctx, func() { risk, systemJobs = a.life.EvaluationRisk() })
	return risk, systemJobs, err
}

// holdShutdowns keeps the delay lock, and drains under it.
func (a *Agent) holdShutdowns() {
	a.systemd.HoldShutdowns(a.ctx, port.Holder{
		Shutdown: func(ctx context.Context) {
			if ticket, err := a.holdShutdown(ctx, a.newAsk(control.DrainRequest{})); err == nil {
				a.awaitVerdict(ctx, ticket)
				a.awaitDelivery(ctx)
			}
		},
		Cancelled: func() { a.post(func() { a.life.DoubtShutdown() }) },
		Locked: func(err error) {
			a.vitals.locked.Store(err == nil)
			if a.ctx.Err() == nil && a.problems.set(lockProblem, err) && err != nil {
				a.log.Warn("no delay lock is held", "reason", text.Clean(err.Error()))
			}
		},
	})
}

// awaitVerdict also returns if the shutdown is called off. It reads the journal,
// which has the verdict even if the rules can no longer be stepped.
func (a *Agent) awaitVerdict(ctx context.Context, ticket life.Ticket) {
	if ticket.DrainID == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.tasks.Go(func() { _ = a.await(ctx, func() bool { return !a.life.Holds(ticket) }); cancel() })
	_ = a.Follow(ctx, ticket.After, func(e *drain.Event) bool { return e == nil || e.Drain != ticket.DrainID || e.Verdict == nil })
}

// Close stops the agent. A drain under way stays in the journal for the next one.
func (a *Agent) Close() {
	a.finishUndoing()
	a.outbox.Flush()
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
		a.say(warning("config", err.Error()))
		return
	}
	next := a.newSetup(c, a.setup.Load().reloads+1)
	old := a.setup.Swap(next)
	a.post(func() {
		if l := a.link.Load(); l != nil && config.SameNomad(old.config.Nomad.Address, c.Nomad.Address) {
			a.attach(next, l.host)
		} else {
			a.detach()
			a.life.Configure(a.settings(port.Host{}))
		}
		a.life.Say(notice("config", "the configuration was reloaded"))
	})
	a.requestRelink()
	old.retire()
	a.watchCloud(next)
	a.vetSteps(c)
	old.Close()
}

// Alive reports whether the loop answers before the context ends.
func (a *Agent) Alive(ctx context.Context) bool { return a.call(ctx, func() {}) == nil }

// NeedsRestart reports whether the journal's disk hung at the start, and whether now is the
// moment to start anew: it answers, and no drain, slot or shutdown would be lost from memory.
func (a *Agent) NeedsRestart() (unread, now bool) {
	unread = errors.Is(a.journal.Trouble(), journal.ErrUnread)
	if !unread || !journal.Answers(a.paths.StateDir) {
		return unread, false
	}
	cached := a.cached.Load()
	return true, cached.status.Fleet == nil && (cached.phase == life.InService || cached.phase == life.Out)
}

func (a *Agent) config() config.Config { return a.setup.Load().config }

func (a *Agent) settings(host port.Host) life.Settings {
	c := a.config()
	return life.Settings{
		Rules: drain.Settings{
			ServerPatience: c.Shutdown.ServerWait, RerunBatch: c.Shutdown.RerunBatch, CapacityWait: c.Drain.CapacityWait, Seed: rand.Uint64(),
			KeepUnmovable: c.Shutdown.KeepUnmovable, ExitDrains: host.DrainOnShutdown,
		},
		ShutdownTimeout: c.Shutdown.Timeout, WaitReplacements: c.Drain.WaitReplacements, ResumeAfterShutdown: c.Boot.Resume, AllowDowntime: c.Fleet.AllowDowntime,
		Group: cmp.Or(c.Fleet.Group, host.Pool, "default"), Namespace: c.Fleet.Namespace, SlotWait: c.Fleet.SlotWait, WindowOpens: c.Fleet.Window.Opens,
		Cloud: cloudSettings(c.Cloud), Steps: c.Steps,
	}
}

// checkAddress refuses a command that means another Nomad than the agent's.
func (a *Agent) checkAddress(address string) error {
	if own := a.setup.Load().NomadAddress(); address != "" && !config.SameNomad(address, own) {
		return fmt.Errorf(control.OtherNomad+" %s, not %s; unset NOMAD_ADDR and -address, or change the agent's configuration", own, address)
	}
	return nil
}

// final reports whether asking Nomad again in a moment would give the same error.
func final(err error) bool {
	return errors.Is(err, drain.ErrRefused) || errors.Is(err, port.ErrNoAgent) || errors.Is(err, port.ErrWrongAgent) ||
		errors.Is(err, port.ErrSetup) || errors.Is(err, capped.ErrTooLarge)
}

func notice(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindNotice, Code: code, Message: message}
}

func warning(code, message string) drain.Event {
	return drain.Event{Kind: drain.KindWarning, Code: code, Message: message}
}
