package agent

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/surge"
)

// undoWait is how long a command that runs without the service stays for a count to be put back.
const undoWait = 30 * time.Second

// launchForSurge runs a surge's action off the loop, and brings its result back.
func (a *Agent) launchForSurge(action surge.Action) {
	l, linkErr := a.linked()
	lifeCtx := a.lifeCtx
	a.tasks.Go(func() {
		result := surge.Result{Err: linkErr}
		if l != nil {
			result = l.performForSurge(lifeCtx, action)
		}
		result.Action = action
		a.post(func() {
			if lifeCtx.Err() == nil {
				a.life.FinishSurge(result)
			}
		})
	})
}

func (l *link) performForSurge(ctx context.Context, action surge.Action) (result surge.Result) {
	defer catch(&result.Err)
	scaler, can := l.Node.(port.Scaler)
	if !can {
		return surge.Result{Err: port.ErrUnsupported, Refused: true}
	}
	ctx, cancel := context.WithTimeout(ctx, surge.Timeout)
	defer cancel()
	return scaler.PerformSurge(ctx, action)
}

// finishUndoing keeps a command's own agent for a moment after a drain that was called off. There may be no service to do the rest.
func (a *Agent) finishUndoing() {
	if a.role != Command {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, undoWait)
	defer cancel()
	_ = a.await(ctx, func() bool { return !a.life.UndoingSurge() || a.life.ShuttingDown() })
}
