package systemd

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/sdbus"
)

// Reboot starts an orderly reboot, and returns without waiting for it. It goes
// through logind, so that other programs' delay locks count, unless logind
// cannot be reached.
func Reboot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	if bus, disconnect, err := connectBus(ctx); err == nil {
		defer disconnect()
		if _, err := logindProperty[bool](ctx, bus, "PreparingForShutdown"); err == nil {
			const interactive = false
			if err := bus.Object(logindName, logindPath).CallWithContext(ctx, logindManager+".Reboot", 0, interactive).Err; err != nil {
				return fmt.Errorf("logind did not accept the reboot: %w", err)
			}
			return nil
		}
	}
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		if _, err := conn.StartUnitContext(ctx, "reboot.target", "replace-irreversibly", nil); err != nil {
			return fmt.Errorf("systemd did not accept the reboot: %w", err)
		}
		return nil
	})
}
