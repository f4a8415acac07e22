package port

import (
	"context"

	"github.com/drainhold/drainhold/internal/surge"
)

// Scaler is a [Node] that can change jobs' counts, and keep the intents to put them back.
type Scaler interface {
	PerformSurge(context.Context, surge.Action) surge.Result
}
