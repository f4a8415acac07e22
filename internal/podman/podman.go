// Package podman finds the containers of nomad-driver-podman, and stops and
// removes those that Nomad left.
//
// Podman has no daemon. Its API is a service that ends when it is idle, and that
// systemd does not start again once the host is stopping. So the service is kept
// awake, and a container that runs can be found and stopped without it.
package podman

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	docker "github.com/fsouza/go-dockerclient"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/engine"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// wakeEvery is less than the 5 idle seconds after which the service ends.
	wakeEvery = 3 * time.Second
	listTries = 3
)

var kind = engine.Kind{
	Name: "Podman", IfMisset: "check socket_path in the settings of Nomad's podman driver",
	IfRefused: "run as root", IfDown: "start podman.socket, as the user who owns it",
}

// Config says which services to ask, and what is this node's there.
type Config struct {
	// Endpoints are all that the driver uses.
	Endpoints []string
	// AllocDir is the Nomad client's allocation directory.
	AllocDir string
	// KeepExited is set if the driver's gc.container is off.
	KeepExited bool
	// InUse reports whether Nomad uses Podman on this host, or has. It must be quick.
	InUse func() bool
}

// Podman is all of a driver's services as one runtime, and the witness of their containers.
type Podman struct {
	engine.Witness
	allocDir string
	services []*engine.Engine
}

// New contacts nothing.
func New(config Config) *Podman {
	p := &Podman{allocDir: config.AllocDir}
	p.Witness = engine.Witness{Driver: port.PodmanDriver, Runtime: p, KeepExited: config.KeepExited, InUse: config.InUse}
	for _, endpoint := range config.Endpoints {
		p.services = append(p.services, engine.New(kind, endpoint, ""))
	}
	return p
}

// List implements witness.Witness. Asking would start the service, so a Podman
// that Nomad has no use for is left in peace.
func (p *Podman) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	if covers := p.Source().Covers; !covers(drain.Alloc{}) && !slices.ContainsFunc(query.Allocs, covers) {
		return drain.Findings{}, ctx.Err()
	}
	listed, err := p.list(ctx, query.Allocs)
	return p.Findings(query, engine.Ours(listed, engine.Known(query), p.allocDir)), err
}

// Containers lists this node's containers. With an error it still gives those
// of the services that answered, and those that the host's processes show to run.
func (p *Podman) Containers(ctx context.Context, known map[string]bool) ([]port.Container, error) {
	listed, err := p.list(ctx, nil)
	if err != nil {
		for _, m := range monitors() {
			if !slices.ContainsFunc(listed, func(c engine.Listed) bool { return c.ID == m.ID }) {
				listed = append(listed, m.Listed)
			}
		}
	}
	return engine.Ours(listed, known, p.allocDir), err
}

func (p *Podman) list(ctx context.Context, allocs []drain.Alloc) ([]engine.Listed, error) {
	if len(p.services) == 0 {
		return nil, errors.New("no socket of Podman is known")
	}
	lists, errs := make([][]engine.Listed, len(p.services)), make([]error, len(p.services))
	p.each(func(i int, service *engine.Engine) {
		for range listTries {
			lists[i], errs[i] = service.List(ctx, nil)
			// The whole list fails if a container is removed while it is being made.
			if _, answered := errors.AsType[*docker.Error](errs[i]); !answered {
				return
			}
		}
	})
	var listed []engine.Listed
	seen := map[string]bool{}
	for _, c := range slices.Concat(lists...) {
		if c.AllocID == "" {
			c.AllocID = allocOf(c, allocs)
		}
		if !seen[c.ID] {
			seen[c.ID], listed = true, append(listed, c)
		}
	}
	return listed, errors.Join(errs...)
}

func (p *Podman) each(do func(int, *engine.Engine)) {
	var calls sync.WaitGroup
	for i, service := range p.services {
		calls.Go(func() { do(i, service) })
	}
	calls.Wait()
}

var taskName = regexp.MustCompile(`^(.+)-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)

// allocOf recognises a container with no label, which is the driver's default.
// Its name is TASK-ALLOC, and it mounts that task's directory or the task is known.
func allocOf(c engine.Listed, allocs []drain.Alloc) string {
	match := taskName.FindStringSubmatch(c.Name)
	if match == nil {
		return ""
	}
	task, id := match[1], match[2]
	if slices.ContainsFunc(c.Mounts, func(source string) bool { return strings.HasSuffix(source, "/"+id+"/"+task+"/local") }) ||
		slices.ContainsFunc(allocs, func(a drain.Alloc) bool { _, has := c.Task(a); return has }) {
		return id
	}
	return ""
}

// KeepAwake keeps each service from ending for idleness, until the context ends.
func (p *Podman) KeepAwake(ctx context.Context) {
	p.each(func(_ int, service *engine.Engine) {
		for service.Occupy(ctx); bootclock.Sleep(ctx, wakeEvery) == nil; {
			service.Occupy(ctx)
		}
	})
}
