package systemd

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	// Each extension outlasts several rounds, so that a busy host can miss one.
	extendBy    = 30 * time.Second
	extendEvery = 5 * time.Second
)

// notify does nothing outside systemd, and nothing can be done about a failure.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }

// Ready tells systemd that the service has started.
func Ready() { notify(daemon.SdNotifyReady) }

// Status sets the line that `systemctl status` shows. It must be one line.
func Status(line string) { notify("STATUS=" + line) }

// Watchdog tells systemd that the service is alive for as long as alive says
// so, until the context ends. alive must return when its context does.
func Watchdog(ctx context.Context, alive func(context.Context) bool) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	every(ctx, limit/3, func() {
		if alive(ctx) {
			notify(daemon.SdNotifyWatchdog)
		}
	})
}

// ExtendTimeout keeps the unit's start or stop from timing out until the context
// ends. A process that freezes stops extending, and is then ended by systemd.
func ExtendTimeout(ctx context.Context) {
	every(ctx, extendEvery, func() { notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", extendBy.Microseconds())) })
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		do()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
