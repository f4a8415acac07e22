// Package wiring turns settings into adapters. The settings win over what the
// Nomad client says that it uses.
package wiring

import (
	"cmp"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/pluginhost"
	"github.com/drainhold/drainhold/internal/procs"
)

// Setup is what follows from the settings alone.
type Setup struct {
	Config  config.Config
	Nomad   *allocwatch.Client
	Plugins []*pluginhost.Plugin
	found   found
	known   LastKnown
}

// Start starts the plugins. It waits for nothing.
func Start(c config.Config, known LastKnown, log hclog.Logger) *Setup {
	s := &Setup{Config: c, Nomad: Nomad(c, known), known: known}
	for _, plugin := range c.Plugins {
		s.Plugins = append(s.Plugins, pluginhost.Start(pluginhost.Config{
			Name: plugin.Name, Path: plugin.Path, Args: plugin.Args, Settings: plugin.Settings, Advisory: plugin.Advisory,
			RunDir: os.Getenv("RUNTIME_DIRECTORY"),
		}, log.Named(plugin.Name)))
	}
	return s
}

// Close stops the plugins, and drops idle connections.
func (s *Setup) Close() {
	var closing sync.WaitGroup
	for _, plugin := range s.Plugins {
		closing.Go(plugin.Close)
	}
	closing.Wait()
	s.Nomad.Close()
}

// Nomad returns a client for the local agent.
func Nomad(c config.Config, known LastKnown) *allocwatch.Client {
	n := c.Nomad
	return allocwatch.New(allocwatch.Config{
		Address: n.Address, Token: n.Token, TokenFile: n.TokenFile, Region: n.Region, HTTPAuth: n.HTTPAuth,
		CAFile: n.CAFile, CAPath: n.CAPath, CertFile: n.CertFile, KeyFile: n.KeyFile,
		TLSServerName: n.TLSServerName, Insecure: n.TLSSkipVerify, DataDir: n.DataDir, Finder: finderIfUnset(c, known),
	})
}

// Docker returns the daemon that a host's tasks run on.
func Docker(c config.Config, host allocwatch.Host, inUse func() bool) *dockerstop.Docker {
	return dockerstop.New(dockerstop.Config{
		Endpoint: cmp.Or(c.Docker.Host, host.DockerEndpoint), CertDir: c.Docker.CertPath,
		AllocDir: host.AllocDir, KeepExited: host.KeepsContainers, InUse: inUse,
	})
}

// Consul returns the settings for a host's default Consul cluster.
func Consul(c config.Config, host allocwatch.Host) consul.Config {
	e := c.Consul
	if host.Unverified && e.Address == "" {
		e.Token, e.TokenFile = "", ""
	}
	return consul.Config{
		Address: cmp.Or(e.Address, host.ConsulAddress), Token: e.Token, TokenFile: e.TokenFile,
		CAFile: e.CAFile, CAPath: e.CAPath, CertFile: e.CertFile, KeyFile: e.KeyFile, TLSServerName: e.TLSServerName,
		TLS: e.TLS || (e.Address == "" && host.ConsulTLS), Insecure: e.TLSSkipVerify, Namespace: host.ConsulNamespace,
	}
}

// Processes returns the witness of a host's other tasks.
func Processes(host allocwatch.Host, nomadGone bool) *procs.Witness {
	return procs.New(procs.Config{
		NomadGone:    nomadGone,
		AllocDir:     func() string { return host.AllocDir },
		CgroupParent: func() string { return host.CgroupParent },
	})
}
