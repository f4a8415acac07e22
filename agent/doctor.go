package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/textfile"
	"github.com/drainhold/drainhold/internal/wiring"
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
	facts                 doctor.Facts
	at, probedAt, tokenAt drain.Instant
	basis                 basis
}

// basis is what makes all facts worth gathering again when it changes.
type basis struct {
	setup *wiring.Setup
	link  *link
	// heard is set if Nomad answers, and locked if the delay lock is held.
	heard, locked bool
	tokenStamp    string
}

type examiner struct {
	turn   sync.Mutex
	newest atomic.Pointer[examined]
}

func (e *examiner) latest() examined {
	if newest := e.newest.Load(); newest != nil {
		return *newest
	}
	return examined{}
}

// Doctor implements control.Agent.
func (a *Agent) Doctor(ctx context.Context, nomadAddress string) (doctor.Report, error) {
	if err := a.checkAddress(nomadAddress); err != nil {
		return doctor.Report{}, err
	}
	_, _, nomadErr := a.reach(ctx)
	if nomadErr == nil {
		nomadErr = a.awaitJobs(ctx)
	} else if ctx.Err() == nil && final(nomadErr) {
		a.nomadFailed(nomadErr)
	}
	facts := a.withCurrentFaults(a.examine(ctx, thorough, nomadErr == nil))
	facts.NomadErr = nomadErr
	return doctor.Examine(facts), ctx.Err()
}

// awaitJobs has the node's allocations read, and the host looked at. Without
// them a doctor would find nothing wrong with the jobs.
func (a *Agent) awaitJobs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_ = a.refresh(ctx)
	if a.await(ctx, func() bool { f := a.machine.Freshness(); return f.Read != 0 && f.Looked != 0 }) != nil {
		return errors.New("the node's allocations could not be read in time; check that Nomad's client can reach its servers")
	}
	return nil
}

// keepExamined renews the facts behind the armed check.
func (a *Agent) keepExamined() {
	for pause := 100 * time.Millisecond; a.sleep(a.ctx, pause) == nil; pause = min(2*pause, settingsPoll) {
		if how, due := a.examinationDue(); due {
			a.examine(a.ctx, how, a.currentBasis().heard)
		}
	}
}

func (a *Agent) examinationDue() (depth, bool) {
	last, now, current := a.vitals.latest(), bootclock.Now(), a.currentBasis()
	// Where Nomad comes and goes, not every return may cost it requests.
	changed := current != last.basis && (current.link != last.basis.link || last.tokenAt == 0 || now.Sub(last.tokenAt) >= recoveryGap)
	switch {
	case changed, current.heard && now.Sub(last.tokenAt) >= tokenEvery:
		return thorough, true
	case now.Sub(last.probedAt) < probeEvery:
		return glance, now.Sub(last.at) >= glanceEvery
	case last.facts.Token.Err != nil || slices.ContainsFunc(doctor.Examine(last.facts).Findings, func(f doctor.Finding) bool { return f.Code == doctor.CapabilityMissing }):
		return thorough, true
	}
	return probe, true
}

func (a *Agent) currentBasis() basis {
	b := basis{setup: a.setup.Load(), link: a.link.Load(), locked: a.vitals.locked.Load()}
	b.heard = b.link != nil && a.problems.get(nomadProblem) == nil && a.cached.Load().status.Node != nil
	b.tokenStamp = textfile.Stamp(b.setup.Config.Nomad.TokenFile)
	return b
}

// examine gathers facts, and keeps them for the checks.
func (a *Agent) examine(ctx context.Context, how depth, askNomad bool) doctor.Facts {
	a.vitals.turn.Lock()
	defer a.vitals.turn.Unlock()
	next, now, current := a.vitals.latest(), bootclock.Now(), a.currentBasis()
	facts, s, l := &next.facts, current.setup, current.link
	if how == thorough {
		if current.setup != next.basis.setup || current.tokenStamp != next.basis.tokenStamp {
			facts.Token = doctor.Token{}
		}
		next.basis = current
	}
	facts.Config, facts.Host = s.Config, nil
	if l != nil {
		facts.Host = &l.host
	}

	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if a.call(probeCtx, func() { facts.Node = a.describeJobs(s) }) != nil {
		// The live check tells of a loop that hangs.
		return *facts
	}
	var probes sync.WaitGroup
	if how == thorough && askNomad {
		next.tokenAt = now
		probes.Go(func() { facts.Token = readToken(probeCtx, s.Nomad, facts.Token) })
	}
	if how >= probe || !facts.System.Unchanged(probeCtx) {
		next.probedAt = now
		var use doctor.InUse
		facts.Certificates = doctor.ReadCertificates(s.Config)
		facts.Witnesses, use = a.probeWitnesses(probeCtx, s, l, facts.Allocs)
		// Slow witnesses must not use up systemd's time.
		facts.System = doctor.ReadSystem(ctx, use)
	}
	probes.Wait()
	// A caller that gave up has cut the probes short.
	if next.at = now; ctx.Err() == nil {
		a.vitals.newest.Store(&next)
	}
	return next.facts
}

// describeJobs runs in the loop.
func (a *Agent) describeJobs(s *wiring.Setup) doctor.Node {
	node := doctor.Node{Allocs: a.machine.Present()}
	if shortfall, short := a.machine.ShutdownShortfall(s.Config.Shutdown.Timeout); short {
		node.Shortfall = &shortfall
	}
	return node
}

// withCurrentFaults adds what the agent knows at every moment.
func (a *Agent) withCurrentFaults(facts doctor.Facts) doctor.Facts {
	facts.Now, facts.Service, facts.Problems = time.Now(), a.role == Service, map[string]error{}
	a.problems.mu.Lock()
	faults := maps.Clone(a.problems.faults)
	a.problems.mu.Unlock()
	for name, err := range faults {
		if name != nomadProblem && name != lockProblem {
			facts.Problems[string(name)] = err
		}
	}
	facts.NomadErr, facts.LockErr = faults[nomadProblem], faults[lockProblem]
	if facts.NomadErr == nil && a.link.Load() == nil {
		facts.NomadErr = errNoLink
	}
	if facts.LockErr == nil && !a.vitals.locked.Load() {
		facts.LockErr = errors.New("logind has not answered yet")
	}
	return facts
}

func readToken(ctx context.Context, nomad *allocwatch.Client, old doctor.Token) doctor.Token {
	access, err := nomad.Access(ctx)
	if err != nil {
		return doctor.Token{Err: err, Life: old.Life}
	}
	return doctor.Token{Grants: access, Life: doctor.Life{From: access.Created, To: access.Expires}}
}

// probeWitnesses asks those that are in use. That also keeps Consul's token in
// its agent's cache, where the sweep needs it.
func (a *Agent) probeWitnesses(ctx context.Context, s *wiring.Setup, l *link, allocs []drain.Alloc) (doctor.Witnesses, doctor.InUse) {
	found, use := doctor.Witnesses{Plugins: map[string]error{}}, doctor.InUse{NomadUnit: s.Config.Nomad.Unit}
	var probes sync.WaitGroup
	pluginErrs := make([]error, len(s.Plugins))
	for i, plugin := range s.Plugins {
		probes.Go(func() { pluginErrs[i] = plugin.Check() })
	}
	if l != nil {
		node := a.cached.Load().status.Node
		use.Docker = l.usesDocker() || (node != nil && slices.Contains(node.UnhealthyDrivers, "docker")) ||
			slices.ContainsFunc(allocs, func(a drain.Alloc) bool { return a.UsesDriver("docker") })
		use.Consul = l.Node.Facts().Consul || slices.ContainsFunc(allocs, func(a drain.Alloc) bool { return a.ConsulServices })
	}
	if use.Consul {
		probes.Go(func() { found.Consul = l.Consul.Check(ctx) })
	}
	if use.Docker {
		use.Containers = a.probeDocker(ctx, l, allocs, &found)
	}
	probes.Wait()
	for i, plugin := range s.Plugins {
		found.Plugins[plugin.Source().Name] = pluginErrs[i]
	}
	return found, use
}

func (a *Agent) probeDocker(ctx context.Context, l *link, allocs []drain.Alloc, found *doctor.Witnesses) (ids []string) {
	_, found.TwoDockers = l.witnesses["nomad-docker"]
	running := map[string]bool{}
	for _, alloc := range allocs {
		if slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Driver == "docker" && t.State == drain.TaskRunning }) {
			running[alloc.ID] = true
		}
	}
	containers, err := l.Docker.Containers(ctx, running)
	for _, container := range containers {
		ids = append(ids, container.ID)
	}
	// A task that has just ended looks like the wrong daemon for a moment.
	if found.Docker = err; err == nil && len(running) > 0 && len(ids) == 0 && a.sleep(ctx, 2*time.Second) == nil {
		if err := l.checkDocker(ctx); errors.Is(err, errWrongDocker) {
			found.NoContainers = err
		}
	}
	return ids
}
