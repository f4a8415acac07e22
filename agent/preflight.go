package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/doctor"
)

const (
	// reachTimeout outlasts a leader election.
	reachTimeout = 10 * time.Second
	reachRetry   = 300 * time.Millisecond
)

// reach finds the local node and reads it, riding out passing errors.
func (a *Agent) reach(ctx context.Context) (*link, drain.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var earlier error
	for {
		l, err := a.connect(ctx)
		var node drain.Node
		if err == nil {
			if node, err = l.Node.ReadNode(ctx); err == nil {
				return l, node, nil
			}
		}
		if ctx.Err() != nil && earlier != nil {
			// The last try was merely cut short.
			return nil, node, earlier
		}
		if final(err) || a.sleep(ctx, reachRetry) != nil {
			return nil, node, err
		}
		earlier = err
	}
}

// preflight finds bad input before anything is changed.
func (a *Agent) preflight(ctx context.Context, timeout time.Duration) (drain.Node, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	l, node, err := a.reach(ctx)
	if err != nil || !slices.Contains(l.Node.Facts().Drivers, "docker") || a.knowsOfNoContainer(ctx) {
		return node, err
	}
	// A task that has just ended looks like the wrong daemon for a moment.
	for tries := 1; ; tries++ {
		if err = l.docker().Check(ctx, l.Node); !errors.Is(err, doctor.ErrWrongDocker) || tries == 4 || a.sleep(ctx, time.Second) != nil {
			return node, err
		}
	}
}

// knowsOfNoContainer spares a node with no task in Docker the read of its whole list.
func (a *Agent) knowsOfNoContainer(ctx context.Context) bool {
	none := false
	err := a.call(ctx, func() {
		rules := a.life.Rules()
		none = rules.Freshness().Read != 0 && !slices.ContainsFunc(rules.Present(), func(alloc drain.Alloc) bool { return alloc.UsesDriver("docker") })
	})
	return err == nil && none
}

func (l *link) docker() doctor.Docker {
	return doctor.Docker{Runtime: l.Docker, Endpoint: l.DockerEndpoint, Set: l.setup.config.Docker.Host, Nomads: l.host.DockerEndpoint}
}
