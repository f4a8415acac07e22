// Package port names what drainhold needs of the world outside it. The adapters
// implement these interfaces, and package wiring chooses them.
package port

import (
	"context"

	"github.com/drainhold/drainhold/drain"
)

// Clock is the clock that every process of one boot shares.
type Clock interface {
	Now() drain.Instant
	// Boot identifies this boot. Instants of different boots cannot be compared.
	Boot() string
	// BootEnds is called once the host is stopping, and BootGoesOn takes that back.
	BootEnds() error
	BootGoesOn()
}

// Systemd is the host's service manager.
type Systemd interface {
	Steps

	// Stopping reports whether the host is shutting down, and Preparing whether
	// logind is waiting for delay locks before it does.
	Stopping(context.Context) (bool, error)
	Preparing(context.Context) (bool, error)
	// HoldShutdowns keeps a delay lock until the context ends.
	HoldShutdowns(context.Context, Holder)
	Reboot(context.Context) error
	// Blockers describes the programs whose locks forbid a shutdown.
	Blockers(context.Context) ([]string, error)

	Inspect(ctx context.Context, unit string) (Unit, error)
	// Kill ends every process of a unit, and KillMain only its main one.
	Kill(ctx context.Context, unit string) error
	KillMain(ctx context.Context, unit string) error

	// Status sets this service's line in `systemctl status`.
	Status(line string)
	// ExtendTimeout keeps this service from timing out until the context ends.
	ExtendTimeout(context.Context)
}

// Holder is told what happens to the delay lock.
type Holder struct {
	// Shutdown is called when the host is about to stop. The lock is released
	// when it returns.
	Shutdown func(context.Context)
	// Cancelled is called if that shutdown is called off.
	Cancelled func()
	// Locked is called with nil when the lock is taken, and else with why not.
	Locked func(error)
}

// Unit is the state of a service.
type Unit struct {
	// Loaded is false if there is no such unit.
	Loaded bool
	// State is its ActiveState, such as "active" or "failed".
	State   string
	MainPID uint32
	// Queued is set while systemd has a job for it, such as a restart.
	Queued bool
}

// Gone reports whether the service has no main process and is not about to get one.
func (u Unit) Gone() bool { return u.MainPID == 0 && u.State != "activating" }
