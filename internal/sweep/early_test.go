package sweep

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/internal/port"
)

// earlyBoot has a job for basic.target until it ends.
type earlyBoot struct {
	port.Systemd
	ends time.Time
}

func (b earlyBoot) Inspect(context.Context, string) (port.Unit, error) {
	return port.Unit{Queued: time.Now().Before(b.ends)}, nil
}

func TestTheWaitForDockerBeginsAfterTheEarlyBootOrAMinute(t *testing.T) {
	for takes, want := range map[time.Duration]time.Duration{0: 0, 40 * time.Second: 40 * time.Second, time.Hour: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			Hook{Systemd: earlyBoot{ends: began.Add(takes)}}.awaitBasicSystem(t.Context())
			if waited := time.Since(began); waited != want {
				t.Errorf("an early boot of %s is waited for for %s, want %s", takes, waited, want)
			}
		})
	}
}
