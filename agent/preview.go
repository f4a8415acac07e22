package agent

import (
	"context"
	"errors"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
)

// Preview implements control.Agent. It fails where a drain could not begin.
func (a *Agent) Preview(ctx context.Context, request control.PreviewRequest) (preview drain.Preview, err error) {
	if err := a.checkAddress(request.NomadAddress); err != nil {
		return preview, err
	}
	node, err := a.preflight(ctx, drain.Request{})
	if err != nil {
		return preview, err
	}
	if err := a.refresh(ctx); err != nil {
		return preview, err
	}
	l, err := a.linked()
	if err != nil {
		return preview, err
	}
	circumstances := drain.Circumstances{ForcedBatchIsLost: l.host.AtLeast(1, 11)}
	callErr := a.call(ctx, func() {
		now := bootclock.Now()
		if a.unfinished() && a.record.Boot == bootclock.BootID() && a.record.State.EndsAt > now && !node.Eligible {
			circumstances.Interrupted = &a.record.State
		}
		preview, err = a.machine.Preview(now, request.Terms, circumstances)
	})
	return preview, errors.Join(callErr, err)
}
