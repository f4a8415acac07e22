package doctor

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// ErrWrongDocker is matched when the daemon has none of the containers that Nomad runs.
var ErrWrongDocker = errors.New("not the daemon that Nomad uses")

// DockerProbe bounds a question that must not hold up a drain's start.
const DockerProbe = 2 * time.Second

// Docker is the daemon that a drain would ask.
type Docker struct {
	port.Runtime
	// Endpoint is where it listens. Set is what drainhold's settings say, and Nomads what Nomad's do.
	Endpoint, Set, Nomads string
}

// Check fails if the drain would ask the wrong daemon, or may not ask at
// all. The right one being down or slow is for the drain to wait out.
func (d Docker) Check(ctx context.Context, node port.Node) error {
	probeCtx, cancel := context.WithTimeout(ctx, DockerProbe)
	defer cancel()
	containers, err := d.Containers(probeCtx, nil)
	trusted := d.Set == d.Nomads || (d.Set == "" && d.Nomads != "")
	switch {
	case errors.Is(err, fs.ErrPermission):
	case len(containers) > 0, probeCtx.Err() != nil, trusted && (err != nil || d.Nomads != ""):
		return nil
	}

	// A slow list must not keep a drain from starting on the daemon that Nomad names or defaults to.
	if trusted {
		ctx = probeCtx
	}
	view, readErr := node.Read(ctx, 0, false)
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
	probeCtx, cancel = context.WithTimeout(ctx, DockerProbe)
	defer cancel()
	if containers, err = d.Containers(probeCtx, running); err != nil || len(containers) > 0 {
		return nil
	}
	problem := api.Problemf("Nomad runs %d allocation(s) in Docker here, but the daemon at %s has none of their containers", len(running), d.Endpoint)
	problem.Cure, problem.Err = "point DOCKER_HOST at the daemon that Nomad uses", ErrWrongDocker
	return problem
}
