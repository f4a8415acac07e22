package wiring

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/stepunit"
	"github.com/drainhold/drainhold/systemd"
)

// vetWait bounds the look at a program, whose disk may hang.
const vetWait = 5 * time.Second

func (Systemd) VetStep(step life.Step) error {
	return bounded.Do(step.Command[0], vetWait, func() error { return config.VetStep(step) })
}

func (s Systemd) StartStep(ctx context.Context, unit string, step life.Step) error {
	stopping, err := false, s.VetStep(step)
	if err == nil {
		stopping, err = systemd.Stopping(ctx)
	}
	if err != nil {
		return api.Problem{Cause: err.Error(), Err: port.ErrSetup}
	}
	return stepunit.Start(ctx, unit, step, stopping)
}

func (Systemd) InspectStep(ctx context.Context, unit string) (life.UnitState, error) {
	return stepunit.Inspect(ctx, unit)
}

func (Systemd) RemoveStep(ctx context.Context, unit string) error { return stepunit.Remove(ctx, unit) }
