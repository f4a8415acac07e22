package agent

import (
	"context"
	"errors"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
)

const forecastWait = 15 * time.Second

// Preview implements control.Agent. It fails where a drain could not begin.
func (a *Agent) Preview(ctx context.Context, request control.PreviewRequest) (preview drain.Preview, err error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return preview, err
	}
	node, err := a.preflight(ctx, 0)
	if err != nil {
		return preview, err
	}
	if err := a.refresh(ctx); err != nil {
		return preview, err
	}
	a.post(func() { a.life.Rules().Foresee(a.clock.Now()) })
	waitCtx, cancel := context.WithTimeout(ctx, forecastWait)
	defer cancel()
	// What has not been answered by then is shown as unknown.
	_ = a.await(waitCtx, func() bool { return a.life.Rules().Foreseen() })
	l, err := a.linked()
	if err != nil {
		return preview, err
	}
	circumstances := drain.Circumstances{ForcedBatchIsLost: l.host.AtLeast(1, 11)}
	callErr := a.call(ctx, func() {
		now := a.clock.Now()
		if record, _ := a.life.Newest(); a.life.Interrupted() && record.Boot == a.clock.Boot() && record.State.EndsAt > now && !node.Eligible {
			circumstances.Interrupted = &record.State
		}
		preview, err = a.life.Rules().Preview(now, request.Terms, circumstances)
	})
	return preview, errors.Join(callErr, err)
}
