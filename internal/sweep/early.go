package sweep

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/bootclock"
)

// earlyBootWait must end, because Nomad may itself be ordered before basic.target.
const earlyBootWait = time.Minute

// awaitBasicSystem keeps a slow early boot from using up the wait for Docker, which cannot start before.
func (h Hook) awaitBasicSystem(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, earlyBootWait)
	defer cancel()
	for {
		if unit, err := h.Systemd.Inspect(ctx, "basic.target"); err != nil || !unit.Queued || bootclock.Sleep(ctx, 250*time.Millisecond) != nil {
			return
		}
	}
}
