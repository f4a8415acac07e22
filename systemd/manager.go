// Package systemd asks systemd whether the host is stopping, inspects units,
// sends service notifications, and holds logind's delay lock.
package systemd

import (
	"context"
	"fmt"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/sdbus"
)

// callTimeout bounds each exchange with systemd or logind.
const callTimeout = sdbus.Timeout

// Stopping reports whether the host is shutting down. It is false while a
// single unit is being stopped, restarted or upgraded.
func Stopping(ctx context.Context) (stopping bool, err error) {
	err = sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		state, err := conn.SystemStateContext(ctx)
		if err != nil {
			return fmt.Errorf("cannot read systemd's state: %w", err)
		}
		if name := state.Value.Value(); name != "starting" && name != "initializing" {
			stopping = name == "stopping"
			return nil
		}
		// systemd 239 keeps these states through a shutdown that began while a boot job was open.
		units, err := conn.ListUnitsByNamesContext(ctx, []string{"shutdown.target"})
		if err != nil {
			return fmt.Errorf("cannot inspect shutdown.target: %w", err)
		}
		stopping = len(units) == 1 && (units[0].JobType == "start" || units[0].ActiveState == "active")
		return nil
	})
	return stopping, err
}

// Unit is the state of a service.
type Unit = port.Unit

// Inspect reads the state of a service.
func Inspect(ctx context.Context, name string) (unit Unit, err error) {
	err = sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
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
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		return conn.KillUnitWithTarget(ctx, name, who, int32(syscall.SIGKILL))
	})
}
