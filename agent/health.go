package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/health"
	"github.com/drainhold/drainhold/internal/metrics"
)

// vitals is what the checks need beside the loop's cached state.
type vitals struct {
	locked atomic.Bool
	// changedAt is a drain.Instant: see health.State.Changed.
	changedAt atomic.Int64
	examiner  doctor.Examiner
	// roll is the fleet's slots and pauses, as last read.
	roll atomic.Pointer[api.FleetSlots]
}

// startMonitoring starts all that lets others watch the service.
func (a *Agent) startMonitoring() {
	m := metrics.New(a.journal, a.metricsState)
	server := health.Server{
		State: a.healthState, Metrics: m.Handler(), Log: a.log, Address: func() string { return a.config().HTTPAddr },
		Trouble: func(err error) bool { return a.problems.set(httpProblem, err) },
	}
	a.tasks.Go(func() { m.Follow(a.ctx, a.wrote.next) })
	a.tasks.Go(func() { a.vitals.examiner.KeepCurrent(a.ctx) })
	a.tasks.Go(func() { server.Serve(a.ctx) })
	a.tasks.Go(a.publishNews)
	a.tasks.Go(a.surveyRoll)
	public := health.Server{
		MetricsOnly: true, Metrics: server.Metrics, Log: a.log, Address: func() string { return a.config().MetricsAddr },
		Trouble: func(err error) bool { return a.problems.set(metricsProblem, err) },
	}
	a.tasks.Go(func() { public.Serve(a.ctx) })
}

// Check implements control.Agent.
func (a *Agent) Check(_ context.Context, name string) (health.Result, error) {
	result, known := a.healthState().Check(name)
	switch {
	case !known:
		return result, fmt.Errorf("there is no check %q", name)
	case a.role != Service:
		result.Level, result.Message = api.CheckCritical, "the drainhold agent is not running, only a command"
	}
	return result, nil
}

// healthState waits for nothing.
func (a *Agent) healthState() health.State {
	facts, examined := a.vitals.examiner.Latest()
	cached := a.cached.Load()
	return health.State{
		Now: a.clock.Now(), Stepped: cached.at, Snapshot: cached.status.Snapshot, Freshness: cached.freshness,
		NomadErr: facts.NomadErr, Changed: drain.Instant(a.vitals.changedAt.Load()),
		Examined: examined, Report: doctor.Examine(facts), Allocs: facts.Allocs, Locked: a.vitals.locked.Load(),
	}
}

func (a *Agent) metricsState() metrics.State {
	h := a.healthState()
	s := metrics.State{
		Version: a.version, Now: h.Now, Heard: h.Freshness.Heard, Snapshot: h.Snapshot, Outstanding: h.Outstanding(),
		Report: h.Report, Locked: h.Locked, Check: h.Check, Turn: a.cached.Load().status.Fleet,
		Feeds: a.setup.Load().watch.Health(), Notices: a.cached.Load().status.Notices, Roll: a.lastRoll(),
	}
	if l := a.link.Load(); l != nil {
		s.Witnesses = slices.Collect(maps.Keys(l.witnesses))
	}
	return s
}

// distrustNode keeps a node that is being changed from counting as drained until
// the function that it returns has been called, and the node has been read again.
func (a *Agent) distrustNode(changing bool) (changed func()) {
	if !changing {
		return func() {}
	}
	a.vitals.changedAt.Store(int64(drain.Never))
	return func() {
		a.vitals.changedAt.Store(int64(a.clock.Now()))
		a.post(func() {
			// A drain reads by itself.
			if a.drainID == "" {
				a.life.Rules().Refresh(a.clock.Now())
			}
		})
	}
}
