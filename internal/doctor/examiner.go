package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// How often the service renews each kind of fact. An idle agent must cost
// Nomad and the host next to nothing.
const (
	// glanceEvery is for the states of the units, and what is on the node.
	glanceEvery = 10 * time.Second
	// probeEvery is for the witnesses, the certificates, the order of the
	// units and logind's cap, and for a token that is found wanting.
	probeEvery = time.Minute
	// tokenEvery is for the token's policies. The blocking queries notice a
	// revoked token by themselves.
	tokenEvery = 5 * time.Minute
	// recoveryGap spaces the examinations after Nomad has been away.
	recoveryGap = 5 * time.Second

	// duePoll is how soon a change of the basis is noticed.
	duePoll = time.Second

	probeTimeout = 10 * time.Second
)

// depth is how much of an examination is done again.
type depth int

const (
	glance depth = iota
	probe
	thorough
)

// examined is a set of facts, with when each kind was gathered.
type examined struct {
	facts                 Facts
	at, probedAt, tokenAt drain.Instant
	basis                 Basis
	// tokenStamp changes with the token's file.
	tokenStamp string
	// services are the units for which facts.InForce was read.
	services  []string
	inForceAt drain.Instant
}

// Agent is what is examined. Only Jobs may wait for its loop.
type Agent interface {
	Basis() Basis
	Faults() Faults
	Jobs(context.Context) (Node, error)
}

// Basis is what makes all facts worth gathering again when it changes.
type Basis struct {
	Setup Setup
	// Link is nil until the local client has answered.
	Link Link
	// Heard is set if Nomad answers, and Locked if the delay lock is held.
	Heard, Locked bool
}

// Setup is what follows from the settings in force.
type Setup interface {
	Settings() port.Settings
	ReadToken(context.Context) (grants port.Grants, created, expires time.Time, err error)
	CheckPlugins() []port.PluginState
}

// Link leads to the local Nomad client.
type Link interface{ Client() Client }

// Client is the local Nomad client, with the systems that it uses.
type Client struct {
	Host  port.Host
	Facts port.Facts
	// Unhealthy are the drivers that the servers know to be so.
	Unhealthy []string
	Node      port.Node
	Docker    Docker
	Podman    Podman
	// TwoDockers is set if the settings name another daemon than Nomad's do.
	TwoDockers  bool
	CheckConsul func(context.Context) error
	Servers     func(context.Context) ([]port.Servers, error)
}

// Examiner gathers the facts, and keeps them for the health checks.
type Examiner struct {
	Agent Agent
	Clock port.Clock
	Units port.Units

	gathering sync.Mutex
	newest    atomic.Pointer[examined]
}

func (e *Examiner) latest() examined {
	if newest := e.newest.Load(); newest != nil {
		return *newest
	}
	return examined{}
}

// Latest waits for nothing. It also says when the facts were last renewed.
func (e *Examiner) Latest() (Facts, drain.Instant) {
	last := e.latest()
	return e.withFaults(last.facts), last.at
}

// Afresh gathers every fact again. nomadErr is why Nomad cannot be asked.
func (e *Examiner) Afresh(ctx context.Context, nomadErr error) Report {
	facts := e.withFaults(e.gather(ctx, thorough, nomadErr == nil))
	facts.NomadErr = nomadErr
	return Examine(facts)
}

func (e *Examiner) withFaults(facts Facts) Facts {
	facts.Now, facts.Faults = time.Now(), e.Agent.Faults()
	return facts
}

// KeepCurrent renews the facts until the context ends.
func (e *Examiner) KeepCurrent(ctx context.Context) {
	for pause := 100 * time.Millisecond; bootclock.Sleep(ctx, pause) == nil; pause = min(2*pause, duePoll) {
		if how, due := e.due(); due {
			e.gather(ctx, how, e.Agent.Basis().Heard)
		}
	}
}

func (e *Examiner) due() (depth, bool) {
	last, now, current := e.latest(), e.Clock.Now(), e.Agent.Basis()
	changed := current != last.basis || textfile.Stamp(current.Setup.Settings().TokenFile) != last.tokenStamp
	// Where Nomad comes and goes, not every return may cost it requests.
	rested := current.Link != last.basis.Link || last.tokenAt == 0 || now.Sub(last.tokenAt) >= recoveryGap
	switch {
	case changed && rested, current.Heard && now.Sub(last.tokenAt) >= tokenEvery:
		return thorough, true
	case now.Sub(last.probedAt) < probeEvery:
		return glance, now.Sub(last.at) >= glanceEvery
	case last.facts.Token.Err != nil || slices.ContainsFunc(Examine(last.facts).Findings, func(f api.Finding) bool { return f.Code == api.CapabilityMissing }):
		return thorough, true
	}
	return probe, true
}

func (e *Examiner) gather(ctx context.Context, how depth, askNomad bool) Facts {
	e.gathering.Lock()
	defer e.gathering.Unlock()
	next, now, current := e.latest(), e.Clock.Now(), e.Agent.Basis()
	facts := &next.facts
	facts.Settings, facts.Host = current.Setup.Settings(), nil
	if how == thorough {
		stamp := textfile.Stamp(facts.Settings.TokenFile)
		if current.Setup != next.basis.Setup || stamp != next.tokenStamp {
			facts.Token = Token{}
		}
		next.basis, next.tokenStamp = current, stamp
	}
	var client *Client
	if current.Link != nil {
		client = new(current.Link.Client())
		facts.Host = &client.Host
	}

	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	node, err := e.Agent.Jobs(probeCtx)
	if err != nil {
		// The live check tells of a loop that hangs.
		return *facts
	}
	facts.Node = node
	var probes sync.WaitGroup
	if how == thorough && askNomad {
		next.tokenAt = now
		probes.Go(func() { facts.Token = readToken(probeCtx, current.Setup, facts.Token) })
		probes.Go(func() { facts.LoneServer = readLoneServer(probeCtx, e.Units, client) })
	}
	if how >= probe || !facts.System.unchanged(probeCtx, e.Units) {
		next.probedAt = now
		var use inUse
		probes.Go(func() { facts.Podman = probePodman(probeCtx, e.Units, client, node.Allocs) })
		facts.Certificates = readCertificates(facts.Settings)
		facts.Witnesses, use = probeWitnesses(probeCtx, current.Setup, client, facts.Allocs)
		// Slow witnesses must not use up systemd's time.
		facts.System = readSystem(ctx, e.Units, use)
		probes.Wait()
		facts.System.Podman = facts.Podman.Services
		next.renewInForce(ctx, e.Units, how == thorough || now.Sub(next.inForceAt) >= tokenEvery)
	}
	probes.Wait()
	// A caller that gave up has cut the probes short.
	if next.at = now; ctx.Err() == nil {
		e.newest.Store(&next)
	}
	return next.facts
}

func readToken(ctx context.Context, setup Setup, old Token) Token {
	grants, created, expires, err := setup.ReadToken(ctx)
	if err != nil {
		return Token{Err: err, Life: old.Life}
	}
	return Token{Grants: grants, Life: Life{created, expires}}
}

// probeWitnesses asks those that are in use. That also keeps Consul's token in
// its agent's cache, where the sweep needs it.
func probeWitnesses(ctx context.Context, setup Setup, client *Client, allocs []drain.Alloc) (found Witnesses, use inUse) {
	var probes sync.WaitGroup
	probes.Go(func() { found.Plugins = setup.CheckPlugins() })
	if use.NomadUnit = setup.Settings().NomadUnit; client != nil {
		use.Docker = slices.Contains(client.Facts.Drivers, "docker") || slices.Contains(client.Unhealthy, "docker") ||
			slices.ContainsFunc(allocs, func(a drain.Alloc) bool { return a.UsesDriver("docker") })
		use.Consul = client.Facts.Consul || slices.ContainsFunc(allocs, func(a drain.Alloc) bool { return a.ConsulServices })
	}
	if use.Consul {
		probes.Go(func() { found.Consul = client.CheckConsul(ctx) })
	}
	if use.Docker {
		use.Containers = probeDocker(ctx, client, allocs, &found)
	}
	probes.Wait()
	return found, use
}

func probeDocker(ctx context.Context, client *Client, allocs []drain.Alloc, found *Witnesses) (ids []string) {
	running := map[string]bool{}
	for _, alloc := range allocs {
		if slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Driver == "docker" && t.State == drain.TaskRunning }) {
			running[alloc.ID] = true
		}
	}
	containers, err := client.Docker.Containers(ctx, running)
	for _, container := range containers {
		ids = append(ids, container.ID)
	}
	found.Docker, found.TwoDockers = err, client.TwoDockers
	// A task that has just ended looks like the wrong daemon for a moment.
	if err == nil && len(running) > 0 && len(ids) == 0 && bootclock.Sleep(ctx, 2*time.Second) == nil {
		if err := client.Docker.Check(ctx, client.Node); errors.Is(err, ErrWrongDocker) {
			found.NoContainers = err
		}
	}
	return ids
}
