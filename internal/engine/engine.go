// Package engine asks a daemon that speaks Docker's API, as Docker and Podman do.
//
// It polls, and does not rely on the event stream, which loses events.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	docker "github.com/fsouza/go-dockerclient"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/capped"
	"github.com/drainhold/drainhold/internal/port"
)

// AllocLabel ties a container to its allocation.
const AllocLabel = "com.hashicorp.nomad.alloc_id"

// Kind is what the errors say of a runtime.
type Kind struct {
	Name string
	// The cures for a bad setting, for a socket that may not be opened, and for one where nothing listens.
	IfMisset, IfRefused, IfDown string
}

// Engine is one daemon.
type Engine struct {
	kind     Kind
	endpoint string
	client   *docker.Client
	// broken is why there is no client.
	broken error
}

// New does not contact the daemon. A bad setting is reported by every call.
// certDir, if set, holds ca.pem, cert.pem and key.pem.
func New(kind Kind, endpoint, certDir string) *Engine {
	e := &Engine{kind: kind, endpoint: endpoint}
	defer e.limitReplies()
	if certDir == "" {
		e.client, e.broken = docker.NewClient(endpoint)
		return e
	}
	file := func(name string) string { return filepath.Join(certDir, name) }
	// Without this file the library would silently skip verification.
	if _, e.broken = os.Stat(file("ca.pem")); e.broken == nil {
		e.client, e.broken = docker.NewTLSClient(endpoint, file("cert.pem"), file("key.pem"), file("ca.pem"))
	}
	return e
}

// limitReplies bounds what the library reads, which is any reply whole.
func (e *Engine) limitReplies() {
	if e.client != nil {
		e.client.HTTPClient.Transport = capped.Transport{RoundTripper: e.client.HTTPClient.Transport}
	}
}

// Listed is a container that may be anyone's. Its AllocID is its label's.
type Listed struct {
	port.Container
	// Mounts are the host's paths that it mounts.
	Mounts []string
}

// The states in which a container has no process. Podman has the last three.
var atRest = []string{"created", "exited", "dead", "removing", "configured", "initialized", "stopped"}

// List gives the containers that match the filters, running or not.
func (e *Engine) List(ctx context.Context, filters map[string][]string) ([]Listed, error) {
	if e.broken != nil {
		return nil, e.explain(e.broken)
	}
	all, err := e.client.ListContainers(docker.ListContainersOptions{All: true, Filters: filters, Context: ctx})
	if err != nil {
		return nil, e.explain(err)
	} else if all == nil {
		return nil, e.explain(errors.New("the answer is not a list"))
	}
	listed := make([]Listed, len(all))
	for i, c := range all {
		l := &listed[i]
		l.Container = port.Container{ID: c.ID, Name: drain.ShortID(c.ID), AllocID: c.Labels[AllocLabel], State: c.State, Running: !slices.Contains(atRest, c.State)}
		// A link adds names of the form /other/alias.
		if i := slices.IndexFunc(c.Names, func(name string) bool { return strings.Count(name, "/") == 1 }); i >= 0 {
			l.Name = c.Names[i][1:]
		}
		for _, mount := range c.Mounts {
			l.Mounts = append(l.Mounts, mount.Source)
		}
	}
	return listed, nil
}

// Ours keeps this node's containers: those of known allocations, and those of
// allocations under the client's directory.
func Ours(listed []Listed, known map[string]bool, allocDir string) (containers []port.Container) {
	ours := map[string]bool{}
	for _, c := range listed {
		if id := c.AllocID; id != "" && !ours[id] && (known[id] || c.isUnder(allocDir)) {
			ours[id] = true
		}
	}
	for _, c := range listed {
		if ours[c.AllocID] {
			containers = append(containers, c.Container)
		}
	}
	return containers
}

func (c Listed) isUnder(allocDir string) bool {
	// The label is anyone's text, and must not lead out of the directory.
	if allocDir == "" || strings.ContainsAny(c.AllocID, "/.") {
		return false
	}
	dir := filepath.Join(allocDir, c.AllocID)
	if slices.ContainsFunc(c.Mounts, func(source string) bool { return strings.HasPrefix(source+"/", dir+"/") }) {
		return true
	}
	_, err := os.Lstat(dir)
	return err == nil
}

func gone(err error) bool {
	_, missing := errors.AsType[*docker.NoSuchContainer](err)
	_, stopped := errors.AsType[*docker.ContainerNotRunning](err)
	return missing || stopped
}

func (e *Engine) unlessGone(err error) error {
	if err == nil || gone(err) {
		return nil
	}
	return e.explain(err)
}

func (e *Engine) explain(err error) error {
	where := e.kind.Name + " at " + e.endpoint
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		err = dial.Err
	} else if errors.Is(err, docker.ErrConnectionRefused) {
		// The library's own words name Docker.
		err = syscall.ECONNREFUSED
	}
	switch {
	case e.broken != nil:
		return api.Problemf("cannot use %s: %w", where, err).WithCure(e.kind.IfMisset)
	case errors.Is(err, fs.ErrPermission):
		return api.Problemf("cannot ask %s: %w", where, err).WithCure(e.kind.IfRefused)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer from %s: %w", where, err)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return api.Problemf("cannot reach %s: %w", where, err).WithCure(e.kind.IfDown)
	}
	return fmt.Errorf("asking %s: %w", where, err)
}
