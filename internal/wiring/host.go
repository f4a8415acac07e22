package wiring

import (
	"context"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/systemd"
)

// Clock is the kernel's.
type Clock struct{}

// Systemd is the host's own.
type Systemd struct{}

var (
	_ port.Clock   = Clock{}
	_ port.Systemd = Systemd{}
)

func (Clock) Now() drain.Instant { return bootclock.Now() }
func (Clock) Boot() string       { return bootclock.BootID() }
func (Clock) BootEnds() error    { return bootclock.BootEnds() }
func (Clock) BootGoesOn()        { bootclock.BootGoesOn() }

func (Systemd) Stopping(ctx context.Context) (bool, error)       { return systemd.Stopping(ctx) }
func (Systemd) Preparing(ctx context.Context) (bool, error)      { return systemd.Preparing(ctx) }
func (Systemd) HoldShutdowns(ctx context.Context, h port.Holder) { systemd.HoldShutdowns(ctx, h) }
func (Systemd) Reboot(ctx context.Context) error                 { return systemd.Reboot(ctx) }
func (Systemd) Kill(ctx context.Context, unit string) error      { return systemd.Kill(ctx, unit) }
func (Systemd) KillMain(ctx context.Context, unit string) error  { return systemd.KillMain(ctx, unit) }
func (Systemd) Status(line string)                               { systemd.Status(line) }
func (Systemd) ExtendTimeout(ctx context.Context)                { systemd.ExtendTimeout(ctx) }

func (Systemd) Blockers(ctx context.Context) ([]string, error) { return systemd.Blockers(ctx) }

func (Systemd) Inspect(ctx context.Context, unit string) (port.Unit, error) {
	return systemd.Inspect(ctx, unit)
}
