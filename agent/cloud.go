package agent

import (
	"context"
	"errors"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/notices"
	"github.com/drainhold/drainhold/internal/wiring"
)

// How long a shutdown, and the doctor, wait for the metadata service.
const (
	shutdownLook = 500 * time.Millisecond
	doctorLook   = 3 * time.Second
)

// newSetup starts nothing of the cloud's: see watchCloud.
func (a *Agent) newSetup(c config.Config, reloads int) *setup {
	s := &setup{adapters: a.adapt(c, a.lastKnownHost, a.log), config: c, reloads: reloads}
	s.ctx, s.retire = context.WithCancel(a.ctx)
	s.watch = notices.New(wiring.Cloud(c.Cloud), a.clock.Now, func(feed string, asked drain.Instant, listed []life.Notice) {
		a.post(func() {
			if a.setup.Load() == s {
				a.life.Hear(feed, asked, listed)
			}
		})
	})
	return s
}

// watchCloud has the service poll for as long as these settings are in force.
func (a *Agent) watchCloud(s *setup) {
	if a.problems.set(cloudProblem, nil); a.role == Service && s.watch != nil {
		a.tasks.Go(func() { s.watch.Run(s.ctx, func() { a.noteCloudTrouble(s) }) })
	}
}

// lookAtCloud reads every feed now. The loop has the answers before any later request.
func (a *Agent) lookAtCloud(ctx context.Context, limit time.Duration) {
	s := a.setup.Load()
	s.watch.Look(ctx, limit)
	a.noteCloudTrouble(s)
}

// noteCloudTrouble logs only the start of a fault, whose words may differ at each poll.
func (a *Agent) noteCloudTrouble(s *setup) {
	switch err := s.watch.Trouble(); {
	case s.ctx.Err() != nil:
	case a.problems.get(cloudProblem) == nil:
		a.complain(cloudProblem, err)
	default:
		a.problems.set(cloudProblem, err)
	}
}

func (a *Agent) tellCloud(ctx context.Context, action life.Action) error {
	watch := a.setup.Load().watch
	switch {
	case watch == nil:
		return errors.New("no cloud is watched")
	case action.Verb == life.HoldCloud:
		return watch.Hold(ctx, action.Notice)
	}
	// The host may be gone at once, so the webhook gets the verdict first.
	a.outbox.Flush()
	stands := false
	if err := a.call(ctx, func() { stands = a.life.StillClear() }); err != nil || !stands {
		return errors.Join(err, errors.New("the node is no longer known to be clear"))
	}
	return watch.Release(ctx, action.Notice)
}

func cloudSettings(c config.Cloud) life.CloudSettings {
	cloud := wiring.CloudSettings(c)
	return life.CloudSettings{Provider: cloud.Watched, Responses: c.Actions, Ahead: c.DrainAhead, DrainTimeout: c.DrainTimeout, ShutdownLimit: cloud.ShutdownLimit}
}

func (a *Agent) describeNotices() (described []api.Notice) {
	now := a.now()
	for _, n := range a.life.Notices() {
		notice := api.Notice{Kind: string(n.Kind), Detail: n.Detail, Action: string(n.Response), Stage: string(n.Stage), At: n.At}
		if n.ActsAt != drain.Never && n.Boot == a.clock.Boot() {
			notice.At = now.Wall.Add(n.ActsAt.Sub(now.At)).Round(time.Second)
		}
		described = append(described, notice)
	}
	return described
}
