// Package dockerstop finds an allocation's task and pause containers, and stops
// and removes those that Nomad left.
//
// It polls, and does not use Docker's event stream, which loses events.
package dockerstop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// DefaultEndpoint is where Docker listens unless told otherwise.
	DefaultEndpoint = "unix:///var/run/docker.sock"

	allocLabel  = "com.hashicorp.nomad.alloc_id"
	pausePrefix = "nomad_init_"
)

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
	client *docker.Client
	// broken is why there is no client.
	broken error
}

// New does not contact the daemon. A bad setting is reported by every call.
func New(config Config) *Docker {
	config.Endpoint = cmp.Or(config.Endpoint, DefaultEndpoint)
	d := &Docker{config: config}
	defer d.limitReplies()
	if config.CertDir == "" {
		d.client, d.broken = docker.NewClient(config.Endpoint)
		return d
	}
	file := func(name string) string { return filepath.Join(config.CertDir, name) }
	// Without this file the library would silently skip verification.
	if _, d.broken = os.Stat(file("ca.pem")); d.broken == nil {
		d.client, d.broken = docker.NewTLSClient(config.Endpoint, file("cert.pem"), file("key.pem"), file("ca.pem"))
	}
	return d
}

// Container is one of this node's containers.
type Container = port.Container

// Containers lists this node's containers: those of known allocations, and
// those of allocations under the client's directory.
func (d *Docker) Containers(ctx context.Context, known map[string]bool) ([]Container, error) {
	if d.broken != nil {
		return nil, d.explain(d.broken)
	}
	listed, err := d.client.ListContainers(docker.ListContainersOptions{
		All: true, Filters: map[string][]string{"label": {allocLabel}}, Context: ctx,
	})
	if err != nil {
		return nil, d.explain(err)
	} else if listed == nil {
		return nil, d.explain(errors.New("the answer is not a list"))
	}
	ours := map[string]bool{}
	for _, c := range listed {
		if id := c.Labels[allocLabel]; !ours[id] && (known[id] || d.underAllocDir(id, c.Mounts)) {
			ours[id] = true
		}
	}
	var containers []Container
	for _, c := range listed {
		id := c.Labels[allocLabel]
		if !ours[id] {
			continue
		}
		container := Container{ID: c.ID, Name: drain.ShortID(c.ID), AllocID: id, State: c.State}
		// A link adds names of the form /other/alias.
		if i := slices.IndexFunc(c.Names, func(name string) bool { return strings.Count(name, "/") == 1 }); i >= 0 {
			container.Name = c.Names[i][1:]
		}
		container.Pause = strings.HasPrefix(container.Name, pausePrefix)
		container.Running = !slices.Contains([]string{"created", "exited", "dead", "removing"}, c.State)
		containers = append(containers, container)
	}
	return containers, nil
}

func (d *Docker) underAllocDir(id string, mounts []docker.APIMount) bool {
	// The label is anyone's text, and must not lead out of the directory.
	if d.config.AllocDir == "" || id == "" || strings.ContainsAny(id, "/.") {
		return false
	}
	dir := filepath.Join(d.config.AllocDir, id)
	if slices.ContainsFunc(mounts, func(m docker.APIMount) bool { return strings.HasPrefix(m.Source+"/", dir+"/") }) {
		return true
	}
	_, err := os.Lstat(dir)
	return err == nil
}

// inspect gives a container that does not exist as one that does not run.
func (d *Docker) inspect(ctx context.Context, id string) (docker.Container, error) {
	if d.broken != nil {
		return docker.Container{}, d.explain(d.broken)
	}
	details, err := d.client.InspectContainerWithOptions(docker.InspectContainerOptions{ID: id, Context: ctx})
	if err != nil {
		return docker.Container{}, d.unlessGone(err)
	}
	return *details, nil
}

// Running reports whether a container exists and runs.
func (d *Docker) Running(ctx context.Context, id string) (bool, error) {
	details, err := d.inspect(ctx, id)
	return details.State.Running, err
}

// StopTimeout returns a container's own, or zero if that is not known.
func (d *Docker) StopTimeout(ctx context.Context, id string) time.Duration {
	if details, err := d.inspect(ctx, id); err == nil && details.Config != nil {
		return time.Duration(max(0, details.Config.StopTimeout)) * time.Second
	}
	return 0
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
	details, err := d.inspect(ctx, id)
	if err != nil || !details.State.Running {
		return AlreadyEnded, err
	}
	if signal == "" && details.Config != nil {
		signal = details.Config.StopSignal
	}
	number := cmp.Or(unix.SignalNum("SIG"+strings.TrimPrefix(strings.ToUpper(signal), "SIG")), unix.SIGTERM)
	if err := d.client.KillContainer(docker.KillContainerOptions{ID: id, Signal: docker.Signal(number), Context: ctx}); gone(err) {
		return AlreadyEnded, nil
	} else if err != nil {
		return Exited, d.explain(err)
	}

	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if _, err := d.client.WaitContainerWithContext(id, waitCtx); waitCtx.Err() == nil || ctx.Err() != nil {
		return Exited, d.unlessGone(err)
	}
	if err := d.client.KillContainer(docker.KillContainerOptions{ID: id, Signal: docker.SIGKILL, Context: ctx}); err != nil {
		return Exited, d.unlessGone(err)
	}
	_, err = d.client.WaitContainerWithContext(id, ctx)
	return Killed, d.unlessGone(err)
}

// Remove removes a container, running or not, with its anonymous volumes, as
// Nomad does.
func (d *Docker) Remove(ctx context.Context, id string) error {
	if d.broken != nil {
		return d.explain(d.broken)
	}
	return d.unlessGone(d.client.RemoveContainer(docker.RemoveContainerOptions{ID: id, Force: true, RemoveVolumes: true, Context: ctx}))
}

func gone(err error) bool {
	_, missing := errors.AsType[*docker.NoSuchContainer](err)
	_, stopped := errors.AsType[*docker.ContainerNotRunning](err)
	return missing || stopped
}

func (d *Docker) unlessGone(err error) error {
	if err == nil || gone(err) {
		return nil
	}
	return d.explain(err)
}

func (d *Docker) explain(err error) error {
	endpoint := d.config.Endpoint
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		err = dial.Err
	}
	switch {
	case d.broken != nil:
		return api.Problemf("cannot use Docker at %s: %w", endpoint, err).WithCure("check DOCKER_HOST and DOCKER_CERT_PATH")
	case errors.Is(err, fs.ErrPermission):
		return api.Problemf("cannot ask Docker at %s: %w", endpoint, err).WithCure("run as root or in the docker group")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer from Docker at %s: %w", endpoint, err)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, docker.ErrConnectionRefused):
		return api.Problemf("cannot reach Docker at %s: %w", endpoint, err).WithCure("start it, or set DOCKER_HOST")
	}
	return fmt.Errorf("asking Docker at %s: %w", endpoint, err)
}
