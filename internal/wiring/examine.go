package wiring

import (
	"context"
	"sync"
	"time"

	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/systemd"
)

func (Systemd) UnitOf(ctx context.Context, pid int) (string, error) { return systemd.UnitOf(ctx, pid) }
func (Systemd) DelayCap(ctx context.Context) (time.Duration, error) { return systemd.DelayCap(ctx) }

func (Systemd) Placements(ctx context.Context, units ...string) (map[string]port.Placement, error) {
	return systemd.Placements(ctx, units...)
}

func (Systemd) States(ctx context.Context, units ...string) (map[string]string, error) {
	return systemd.States(ctx, units...)
}

// Settings picks what an examination judges.
func (s *Setup) Settings() port.Settings {
	c := s.Config
	return port.Settings{
		Timeout: ShutdownTimeout(c), LongestTimeout: config.MaxShutdownTimeout, Cloud: CloudSettings(c.Cloud), NodeMeta: c.NodeMeta, AllowDowntime: c.Fleet.AllowDowntime,
		NomadUnit: s.nomadUnit(), DockerHost: c.Docker.Host, FleetNamespace: c.Fleet.Namespace, FleetGroup: c.Fleet.Group,
		TokenFile: c.Nomad.TokenFile, TokenInFile: c.Nomad.Token == "" && c.Nomad.TokenFile != "",
		NomadCert: c.Nomad.CertFile, NomadCA: c.Nomad.CAFile, ConsulCert: c.Consul.CertFile, ConsulCA: c.Consul.CAFile,
	}
}

// ReadToken asks Nomad what the token may do, and for how long.
func (s *Setup) ReadToken(ctx context.Context) (grants port.Grants, created, expires time.Time, err error) {
	access, err := s.Nomad.Access(ctx)
	return access, access.Created, access.Expires, err
}

// CheckPlugins asks them all at once.
func (s *Setup) CheckPlugins() []port.PluginState {
	states := make([]port.PluginState, len(s.Plugins))
	var checks sync.WaitGroup
	for i, plugin := range s.Config.Plugins {
		checks.Go(func() {
			states[i] = port.PluginState{Name: plugin.Name, Advisory: plugin.Advisory, Err: s.Plugins[i].Check()}
		})
	}
	checks.Wait()
	return states
}
