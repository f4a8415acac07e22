package agent

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/health"
)

// vitals is what the checks need beside the loop's cached state.
type vitals struct {
	locked atomic.Bool
	// changedAt is a drain.Instant: see health.State.Changed.
	changedAt atomic.Int64
	examiner
}

// startMonitoring starts all that lets others watch the service.
func (a *Agent) startMonitoring() {
	m := a.newMetrics()
	a.tasks.Go(a.keepExamined)
	a.tasks.Go(func() { a.serveHTTP(health.Handler(a.healthState, m.Handler())) })
}

// Check implements control.Agent.
func (a *Agent) Check(_ context.Context, name string) (health.Result, error) {
	result, known := a.healthState().Check(name)
	switch {
	case !known:
		return result, fmt.Errorf("there is no check %q", name)
	case a.role != Service:
		result.Level, result.Message = health.Critical, "the drainhold agent is not running, only a command"
	}
	return result, nil
}

// healthState waits for nothing.
func (a *Agent) healthState() health.State {
	cached, examined := a.cached.Load(), a.vitals.latest()
	facts := a.withCurrentFaults(examined.facts)
	return health.State{
		Now: bootclock.Now(), Stepped: cached.at, Snapshot: cached.status.Snapshot, Freshness: cached.freshness,
		NomadErr: facts.NomadErr, Changed: drain.Instant(a.vitals.changedAt.Load()),
		Examined: examined.at, Report: doctor.Examine(facts), Allocs: facts.Allocs, Locked: a.vitals.locked.Load(),
	}
}

// distrustNode keeps the node from counting as drained until the function that
// it returns has been called, and the node has then been read again.
func (a *Agent) distrustNode() (changed func()) {
	a.vitals.changedAt.Store(int64(drain.Never))
	return func() {
		a.vitals.changedAt.Store(int64(bootclock.Now()))
		a.post(func() {
			// A drain reads by itself.
			if _, running := a.machine.Current(); !running {
				a.machine.Refresh(bootclock.Now())
			}
		})
	}
}
