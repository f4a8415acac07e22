package agent

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/pluginhost"
	"github.com/drainhold/drainhold/internal/procs"
	"github.com/drainhold/drainhold/witness"
)

// setup is what follows from the settings alone.
type setup struct {
	config  config.Config
	nomad   *allocwatch.Client
	plugins []*pluginhost.Plugin
}

func (a *Agent) newSetup(c config.Config) *setup {
	s := &setup{config: c, nomad: nomadClient(c)}
	for _, plugin := range c.Plugins {
		s.plugins = append(s.plugins, pluginhost.Start(pluginhost.Config{
			Name: plugin.Name, Path: plugin.Path, Args: plugin.Args, Settings: plugin.Settings, Advisory: plugin.Advisory,
			RunDir: os.Getenv("RUNTIME_DIRECTORY"),
		}, a.log.Named(plugin.Name)))
	}
	return s
}

func (s *setup) close() {
	var closing sync.WaitGroup
	for _, plugin := range s.plugins {
		closing.Go(plugin.Close)
	}
	closing.Wait()
	s.nomad.Close()
}

func nomadClient(c config.Config) *allocwatch.Client {
	n := c.Nomad
	return allocwatch.New(allocwatch.Config{
		Address: n.Address, Token: n.Token, TokenFile: n.TokenFile, Region: n.Region, HTTPAuth: n.HTTPAuth,
		CAFile: n.CAFile, CAPath: n.CAPath, CertFile: n.CertFile, KeyFile: n.KeyFile,
		TLSServerName: n.TLSServerName, Insecure: n.TLSSkipVerify, DataDir: n.DataDir,
	})
}

// The settings win over what the Nomad client says that it uses.

func dockerFor(c config.Config, host allocwatch.Host, inUse func() bool) *dockerstop.Docker {
	return dockerstop.New(dockerstop.Config{
		Endpoint: cmp.Or(c.Docker.Host, host.DockerEndpoint), CertDir: c.Docker.CertPath,
		AllocDir: host.AllocDir, KeepExited: host.KeepsContainers, InUse: inUse,
	})
}

func consulFor(c config.Config, host allocwatch.Host, inUse func() bool) *consul.Witness {
	e := c.Consul
	return consul.New(consul.Config{
		Address: cmp.Or(e.Address, host.ConsulAddress), Token: e.Token, TokenFile: e.TokenFile,
		CAFile: e.CAFile, CAPath: e.CAPath, CertFile: e.CertFile, KeyFile: e.KeyFile, TLSServerName: e.TLSServerName,
		TLS: e.TLS || (e.Address == "" && host.ConsulTLS), Insecure: e.TLSSkipVerify, InUse: inUse,
	})
}

func processesOf(host allocwatch.Host) *procs.Witness {
	return procs.New(procs.Config{
		AllocDir:     func() string { return host.AllocDir },
		CgroupParent: func() string { return host.CgroupParent },
	})
}

func (l *link) usesDocker() bool { return slices.Contains(l.node.Facts().Drivers, "docker") }

// gatherWitnesses lists every witness of a node.
func (l *link) gatherWitnesses() []witness.Witness {
	c := l.setup.config
	l.docker = dockerFor(c, l.host, l.usesDocker)
	l.consul = consulFor(c, l.host, func() bool { return l.node.Facts().Consul })
	witnesses := append([]witness.Witness{l.docker, processesOf(l.host), l.consul}, l.node.Witnesses()...)

	// An empty answer from the wrong daemon must not pass for "gone".
	if theirs := socketOf(l.host.DockerEndpoint); theirs != "" && c.Docker.Host != "" && theirs != socketOf(c.Docker.Host) {
		c.Docker = config.Docker{}
		witnesses = append(witnesses, renamed{dockerFor(c, l.host, l.usesDocker), "nomad-docker"})
	}
	for _, plugin := range l.setup.plugins {
		witnesses = append(witnesses, plugin)
	}
	return witnesses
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
	name string
}

func (r renamed) Source() drain.Source {
	source := r.Witness.Source()
	source.Name = r.name
	return source
}
