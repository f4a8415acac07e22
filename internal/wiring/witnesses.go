package wiring

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/witness"
)

// InUse reports whether Nomad uses each system on this host. Each must be quick.
type InUse struct{ Docker, Podman, Consul func() bool }

// Link is all that follows from the settings and from the Nomad client's own.
type Link struct {
	Node   port.Node
	Slots  func(namespace string) (port.Fleet, error)
	Docker port.Runtime
	// DockerEndpoint is where it listens, and DockerSocket is set if the socket that Nomad would use exists.
	DockerEndpoint string
	DockerSocket   bool
	Podman         Podman
	CheckConsul    func(context.Context) error
	// Servers lists those of each system of which this host is a server.
	Servers func(context.Context) ([]port.Servers, error)
	// Witnesses are all of the node's.
	Witnesses []witness.Witness
}

// Link contacts nothing.
func (s *Setup) Link(host allocwatch.Host, inUse InUse) Link {
	c, processes := s.Config, Processes(host, false)
	endpoint := cmp.Or(c.Docker.Host, host.DockerEndpoint, dockerstop.DefaultEndpoint)
	node, docker := s.Nomad.On(host), Docker(c, host, inUse.Docker)
	l := Link{Node: node, Docker: docker, DockerEndpoint: endpoint, DockerSocket: socketOf(cmp.Or(host.DockerEndpoint, endpoint)) != ""}
	l.Slots = func(namespace string) (port.Fleet, error) { return node.Variables(namespace) }
	l.Witnesses = []witness.Witness{renamed{docker, "docker", basisOf(endpoint)}, processes}

	l.Podman = linkPodman(host, inUse.Podman)
	l.Witnesses = append(l.Witnesses, l.Podman.witness(c.Plugins))

	for i, cluster := range consuls(c, host) {
		if i == 0 {
			cluster.InUse, cluster.Elsewhere = inUse.Consul, node.Elsewhere
		}
		catalog := consul.New(cluster)
		if i == 0 {
			l.CheckConsul = catalog.Check
			l.Servers = serversOf(node, catalog, cluster, func() bool { return c.Consul.Address != "" || inUse.Consul() })
		}
		l.Witnesses = append(l.Witnesses, newServed(catalog, processes, cluster.Address, cluster.Namespace))
	}
	l.Witnesses = append(l.Witnesses, node.Witnesses()...)

	// An empty answer from the wrong daemon must not pass for "gone".
	if theirs := otherDocker(c, host); theirs != "" {
		l.Witnesses = append(l.Witnesses, renamed{Docker(config.Config{}, host, inUse.Docker), nomadsDocker, basisOf(theirs)})
	}
	for i, plugin := range c.Plugins {
		settings := slices.Concat([]string{plugin.Path}, plugin.Args, slices.Sorted(maps.Values(plugin.Settings)))
		l.Witnesses = append(l.Witnesses, newServed(s.Plugins[i], processes, settings...))
	}
	return l
}

// socketOf returns the real path of an endpoint's Unix socket, if that exists.
func socketOf(endpoint string) string {
	path, isUnix := strings.CutPrefix(endpoint, "unix://")
	if resolved, err := filepath.EvalSymlinks(path); isUnix && err == nil {
		return resolved
	}
	return ""
}

type renamed struct {
	witness.Witness
	name, basis string
}

func (r renamed) Source() drain.Source {
	source := r.Witness.Source()
	source.Name, source.Basis = r.name, r.basis
	return source
}
