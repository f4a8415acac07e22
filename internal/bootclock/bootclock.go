// Package bootclock reads the clock that every process of one boot shares.
package bootclock

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/drain"
)

// Now returns the time since boot. Unlike the wall clock it never steps.
func Now() drain.Instant {
	var ts unix.Timespec
	// This fails only on kernels far older than Go supports.
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts)
	return drain.Instant(ts.Nano())
}

// Sleep fails if the context ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
