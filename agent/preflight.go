package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/drain"
)

const (
	// reachTimeout outlasts a leader election.
	reachTimeout = 10 * time.Second
	reachRetry   = 300 * time.Millisecond
	dockerProbe  = 2 * time.Second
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
func (a *Agent) preflight(ctx context.Context, terms drain.Request) (drain.Node, error) {
	if terms.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, terms.Timeout)
		defer cancel()
	}
	l, node, err := a.reach(ctx)
	if err != nil || !l.usesDocker() {
		return node, err
	}
	// A task that has just ended looks like the wrong daemon for a moment.
	for tries := 1; ; tries++ {
		if err = l.checkDocker(ctx); !errors.Is(err, errWrongDocker) || tries == 4 || a.sleep(ctx, time.Second) != nil {
			return node, err
		}
	}
}

var errWrongDocker = errors.New("point DOCKER_HOST at the daemon that Nomad uses")

// checkDocker fails if the drain would ask the wrong daemon, or may not ask at
// all. The right one being down or slow is for the drain to wait out.
func (l *link) checkDocker(ctx context.Context) error {
	probeCtx, cancel := context.WithTimeout(ctx, dockerProbe)
	defer cancel()
	containers, err := l.Docker.Containers(probeCtx, nil)
	set := l.setup.Config.Docker.Host
	trusted := set == l.host.DockerEndpoint || (set == "" && l.host.DockerEndpoint != "")
	switch {
	case errors.Is(err, fs.ErrPermission):
	case len(containers) > 0, probeCtx.Err() != nil, trusted && (err != nil || l.host.DockerEndpoint != ""):
		return nil
	}

	// A slow list must not keep a drain from starting on the daemon that Nomad names or defaults to.
	if trusted {
		ctx = probeCtx
	}
	view, readErr := l.Node.Read(ctx, 0, false)
	if readErr != nil {
		return nil
	}
	running := map[string]bool{}
	for _, alloc := range view.List.Allocs {
		if alloc.Status == drain.Running && !alloc.Unwanted &&
			slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Driver == "docker" && t.State == drain.TaskRunning }) {
			running[alloc.ID] = true
		}
	}
	if len(running) == 0 {
		return nil
	} else if err != nil {
		return err
	}
	probeCtx, cancel = context.WithTimeout(ctx, dockerProbe)
	defer cancel()
	if containers, err = l.Docker.Containers(probeCtx, running); err != nil || len(containers) > 0 {
		return nil
	}
	return fmt.Errorf("Nomad runs %d allocation(s) in Docker here, but the daemon at %s has none of their containers; %w", //nolint:staticcheck // A name.
		len(running), cmp.Or(set, dockerstop.DefaultEndpoint), errWrongDocker)
}
