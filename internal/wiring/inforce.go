package wiring

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/inforce"
	"github.com/drainhold/drainhold/internal/port"
)

// InForce implements port.Units.
func (Systemd) InForce(ctx context.Context, units ...string) port.InForce {
	found := inforce.Read(ctx, units...)
	found.Environment = config.CheckEnvironmentFile()
	if dir := config.FindPaths("").StateDir; inforce.Volatile(dir) {
		found.VolatileDir = dir
	}
	return found
}

// Check fails only if systemd is known to be too old.
func (Systemd) Check(ctx context.Context) error { return port.CheckSystemd(inforce.Version(ctx)) }

// KeepHigherDelayCap keeps the package from lowering logind's limit, until the context ends.
func (Systemd) KeepHigherDelayCap(ctx context.Context, log hclog.Logger) {
	for warned := false; config.RunBySystemd(); {
		err := inforce.KeepHigherDelayCap(ctx)
		if err != nil && !warned {
			log.Warn("logind may use the package's InhibitDelayMaxSec instead of a higher one", "error", err)
		}
		if warned = err != nil; bootclock.Sleep(ctx, time.Minute) != nil {
			return
		}
	}
}
