package wiring

import (
	"context"

	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/systemd"
)

// Local returns what can stop a host's tasks without Nomad.
func Local(c config.Config, host port.Host) port.Local {
	return port.Local{Runtime: Docker(c, host, nil), Processes: Processes(host, true), Deregister: consul.New(Consul(c, host)).Deregister}
}

// Ready tells systemd that the service has started.
func (Systemd) Ready() { systemd.Ready() }

// Watchdog tells systemd that the service is alive for as long as alive says so.
func (Systemd) Watchdog(ctx context.Context, alive func(context.Context) bool) {
	systemd.Watchdog(ctx, alive)
}
