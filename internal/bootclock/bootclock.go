// Package bootclock reads the clock that every process of one boot shares.
package bootclock

import (
	"context"
	"os"
	"strings"
	"sync"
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

// BootID identifies this boot. Instants of different boots cannot be compared.
var BootID = sync.OnceValue(func() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "unknown"
	}
	return strings.TrimSpace(string(id))
})

// Sleep fails if the context ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
