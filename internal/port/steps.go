package port

import (
	"context"

	"github.com/drainhold/drainhold/internal/life"
)

// Steps runs the operator's commands, each in a unit of its own.
type Steps interface {
	// VetStep refuses a step that someone but root could change, or that has no program.
	VetStep(life.Step) error
	// StartStep does nothing if the unit exists. Its error matches ErrSetup if the step
	// is refused, and has certainly not started.
	StartStep(ctx context.Context, unit string, step life.Step) error
	InspectStep(ctx context.Context, unit string) (life.UnitState, error)
	RemoveStep(ctx context.Context, unit string) error
}
