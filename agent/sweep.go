package agent

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/sweep"
	"github.com/drainhold/drainhold/internal/wiring"
)

// Sweep stops what a shutdown's drain could not. The caller has made sure that
// the host is stopping. Sweep does nothing while Nomad's agent runs.
func Sweep(ctx context.Context, options Options) error {
	hook := sweepHook(options)
	nomad := wiring.Nomad(options.Config, hook.Copy.ReadHost)
	defer nomad.Close()
	hook.Nomad = nomad
	hook.NomadUnit, hook.NomadAddress = wiring.RunningNomad(ctx, options.Config, hook.Copy.ReadHost)
	return hook.Run(ctx)
}

// FinishSweep removes the containers that an interrupted sweep had signalled. It
// runs at boot before Nomad, which would record their exits as results.
func FinishSweep(ctx context.Context, options Options) error { return sweepHook(options).Finish(ctx) }

// ShutdownTimeLeft returns how long a hook may still take, and starts the
// shutdown's clock if nothing has. It does not touch the disk, which may hang.
func ShutdownTimeLeft(options Options) time.Duration {
	c := options.Config
	return hold.CopyBeside(options.Paths.Socket).TimeLeft(wiring.Clock{}, c.Shutdown.Timeout, wiring.CloudSettings(c.Cloud).ShutdownLimit)
}

func sweepHook(options Options) sweep.Hook {
	c := options.Config
	return sweep.Hook{
		Systemd: wiring.Systemd{}, Clock: wiring.Clock{}, Copy: hold.CopyBeside(options.Paths.Socket),
		Local: func(host port.Host) port.Local { return wiring.Local(c, host) },
		Log:   options.Log, LogEvent: logEvent, StateDir: options.Paths.StateDir, Timeout: wiring.ShutdownTimeout(c),
		NomadUnit: c.Nomad.Unit, NomadAddress: c.Nomad.Address, NomadDataDir: c.Nomad.DataDir,
	}
}
