// Package dockerstop finds an allocation's task and pause containers, and stops
// and removes those that Nomad left.
package dockerstop

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/engine"
	"github.com/drainhold/drainhold/internal/port"
)

// DefaultEndpoint is where Docker listens unless told otherwise.
const DefaultEndpoint = "unix:///var/run/docker.sock"

var kind = engine.Kind{
	Name: "Docker", IfMisset: "check DOCKER_HOST and DOCKER_CERT_PATH",
	IfRefused: "run as root or in the docker group", IfDown: "start it, or set DOCKER_HOST",
}

// Config says which daemon to ask, and what is this node's there.
type Config struct {
	// Endpoint is DefaultEndpoint if empty.
	Endpoint string
	// CertDir, if set, holds ca.pem, cert.pem and key.pem.
	CertDir string
	// AllocDir is the Nomad client's allocation directory.
	AllocDir string
	// KeepExited is set if Nomad's gc.container is off, so that exited task
	// containers stay by design.
	KeepExited bool
	// InUse reports whether Nomad uses Docker on this host, or has. It must be quick.
	InUse func() bool
}

// Docker is one Docker daemon, and the witness of its containers.
type Docker struct {
	config Config
	daemon *engine.Engine
}

// New does not contact the daemon. A bad setting is reported by every call.
func New(config Config) *Docker {
	return &Docker{config: config, daemon: engine.New(kind, cmp.Or(config.Endpoint, DefaultEndpoint), config.CertDir)}
}

// Container is one of this node's containers.
type Container = port.Container

// Containers lists this node's containers: those of known allocations, and
// those of allocations under the client's directory.
func (d *Docker) Containers(ctx context.Context, known map[string]bool) ([]Container, error) {
	listed, err := d.daemon.List(ctx, map[string][]string{"label": {engine.AllocLabel}})
	containers := engine.Ours(listed, known, d.config.AllocDir)
	for i, c := range containers {
		containers[i].Pause = strings.HasPrefix(c.Name, engine.PausePrefix)
	}
	return containers, err
}

// Running reports whether a container exists and runs.
func (d *Docker) Running(ctx context.Context, id string) (bool, error) {
	details, err := d.daemon.Inspect(ctx, id)
	return details.Running, err
}

// StopTimeout returns a container's own, or zero if that is not known.
func (d *Docker) StopTimeout(ctx context.Context, id string) time.Duration {
	details, _ := d.daemon.Inspect(ctx, id)
	return details.StopTimeout
}

// Ending is how Stop found and left a container.
type Ending = port.Ending

// The endings.
const (
	// AlreadyEnded means that it was not signalled.
	AlreadyEnded = port.AlreadyEnded
	Exited       = port.Exited
	Killed       = port.Killed
)

// Stop sends a container the named signal, or its own stop signal if the name
// is empty, and kills it if it has not exited within the timeout. With an error
// the ending still tells whether it may have been signalled.
func (d *Docker) Stop(ctx context.Context, id, signal string, timeout time.Duration) (Ending, error) {
	return d.daemon.Stop(ctx, id, signal, timeout)
}

// Remove removes a container, running or not, with its anonymous volumes, as
// Nomad does.
func (d *Docker) Remove(ctx context.Context, id string) error { return d.daemon.Remove(ctx, id) }
