// Package systemd asks systemd whether the host is stopping, inspects units,
// sends service notifications, and holds logind's delay lock.
package systemd

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/port"
)

// callTimeout bounds each exchange with systemd or logind.
const callTimeout = 5 * time.Second

// withManager connects for one exchange, so that no connection can go stale.
// Root uses systemd's private socket, which still works when D-Bus is gone.
func withManager(ctx context.Context, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var conn *dbus.Conn
	var err error
	if os.Geteuid() == 0 && os.Getenv("DBUS_SYSTEM_BUS_ADDRESS") == "" {
		conn, err = dbus.NewSystemdConnectionContext(ctx)
	}
	if conn == nil || err != nil {
		if conn, err = dbus.NewSystemConnectionContext(ctx); err != nil {
			return fmt.Errorf("cannot reach systemd: %w", err)
		}
	}
	defer conn.Close()
	return use(ctx, conn)
}

// Stopping reports whether the host is shutting down. It is false while a
// single unit is being stopped, restarted or upgraded.
func Stopping(ctx context.Context) (stopping bool, err error) {
	err = withManager(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		state, err := conn.SystemStateContext(ctx)
		if err != nil {
			return fmt.Errorf("cannot read systemd's state: %w", err)
		}
		stopping = state.Value.Value() == "stopping"
		return nil
	})
	return stopping, err
}

// Unit is the state of a service.
type Unit = port.Unit

// Inspect reads the state of a service.
func Inspect(ctx context.Context, name string) (unit Unit, err error) {
	err = withManager(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		properties, err := conn.GetAllPropertiesContext(ctx, name)
		if err != nil {
			return fmt.Errorf("cannot inspect %s: %w", name, err)
		}
		unit.Loaded = properties["LoadState"] == "loaded"
		unit.State, _ = properties["ActiveState"].(string)
		unit.MainPID, _ = properties["MainPID"].(uint32)
		job, _ := properties["Job"].([]any)
		unit.Queued = len(job) > 0 && job[0] != uint32(0)
		return nil
	})
	return unit, err
}

// Kill has systemd kill every process of a unit.
func Kill(ctx context.Context, name string) error { return kill(ctx, name, dbus.All) }

// KillMain has systemd kill a service's main process, and none of its others.
func KillMain(ctx context.Context, name string) error { return kill(ctx, name, dbus.Main) }

func kill(ctx context.Context, name string, who dbus.Who) error {
	return withManager(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		return conn.KillUnitWithTarget(ctx, name, who, int32(syscall.SIGKILL))
	})
}
