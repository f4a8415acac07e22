package wiring

import (
	"context"

	"github.com/drainhold/drainhold/systemd"
)

// Ready tells systemd that the service has started.
func (Systemd) Ready() { systemd.Ready() }

// Watchdog tells systemd that the service is alive for as long as alive says so.
func (Systemd) Watchdog(ctx context.Context, alive func(context.Context) bool) {
	systemd.Watchdog(ctx, alive)
}
