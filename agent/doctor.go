package agent

import (
	"context"
	"errors"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/wiring"
)

// jobsTimeout bounds the doctor's wait for the allocations.
const jobsTimeout = 10 * time.Second

// Doctor implements control.Agent.
func (a *Agent) Doctor(ctx context.Context, nomadAddress string) (doctor.Report, error) {
	if err := a.checkAddress(nomadAddress); err != nil {
		return doctor.Report{}, err
	}
	a.lookAtCloud(ctx, doctorLook)
	a.vetSteps(a.config())
	_, _, nomadErr := a.reach(ctx)
	if nomadErr == nil {
		a.lookAtRoll(ctx)
		nomadErr = a.awaitJobs(ctx)
	} else if ctx.Err() == nil && final(nomadErr) {
		a.complain(nomadProblem, nomadErr)
	}
	return a.vitals.examiner.Afresh(ctx, nomadErr), ctx.Err()
}

// awaitJobs has the node's allocations read, and the host looked at. Without
// them a doctor would find nothing wrong with the jobs.
func (a *Agent) awaitJobs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, jobsTimeout)
	defer cancel()
	_ = a.refresh(ctx)
	if a.await(ctx, func() bool { f := a.life.Rules().Freshness(); return f.Read != 0 && f.Looked != 0 }) != nil {
		return api.Problem{Cause: "the node's allocations could not be read in time", Cure: "check that Nomad's client can reach its servers"}
	}
	return nil
}

// examinee is the agent as a doctor.Agent.
type examinee struct{ *Agent }

func (a examinee) Basis() doctor.Basis {
	b := doctor.Basis{Setup: a.setup.Load(), Locked: a.vitals.locked.Load()}
	if l := a.link.Load(); l != nil {
		b.Link = examinedLink{a.Agent, l}
		b.Heard = a.problems.get(nomadProblem) == nil && a.cached.Load().status.Node != nil
	}
	return b
}

func (a examinee) Jobs(ctx context.Context) (node doctor.Node, err error) {
	err = a.call(ctx, func() {
		node.Allocs = a.life.Rules().Present()
		if shortfall, short := a.life.Rules().ShutdownShortfall(wiring.ShutdownTimeout(a.config())); short {
			node.Shortfall = &shortfall
		}
	})
	return node, err
}

func (a examinee) Faults() doctor.Faults {
	own := a.problems.byName()
	f := doctor.Faults{Service: a.role == Service, Problems: own, NomadErr: own[string(nomadProblem)], LockErr: own[string(lockProblem)], Roll: a.lastRoll()}
	delete(own, string(nomadProblem))
	delete(own, string(lockProblem))
	if f.NomadErr == nil && a.link.Load() == nil {
		f.NomadErr = errNoLink
	}
	if f.LockErr == nil && !a.vitals.locked.Load() {
		f.LockErr = errors.New("logind has not answered yet")
	}
	return f
}

// examinedLink is a link as a doctor.Link.
type examinedLink struct {
	agent *Agent
	*link
}

func (l examinedLink) Client() doctor.Client {
	c := doctor.Client{Host: l.host, Facts: l.Node.Facts(), Node: l.Node, Docker: l.docker(), CheckConsul: l.CheckConsul, Servers: l.Servers}
	c.Podman = doctor.Podman{Runtime: l.Podman.Podman, Endpoints: l.Podman.Endpoints, InUse: l.usesPodman()}
	_, c.TwoDockers = l.witnesses["nomad-docker"]
	if node := l.agent.cached.Load().status.Node; node != nil {
		c.Unhealthy = node.UnhealthyDrivers
	}
	return c
}
