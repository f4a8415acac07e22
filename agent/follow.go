package agent

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
)

const (
	followPage = 256
	heartbeat  = time.Second
)

// Follow implements control.Agent. Each follower reads the journal at its own
// pace, so a slow one neither misses an event nor slows the drain.
func (a *Agent) Follow(ctx context.Context, after uint64, see func(*drain.Event) bool) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		wrote, closing := a.wrote.next(), a.ctx.Err() != nil
		events := a.journal.Events(after, followPage)
		for _, event := range events {
			if after = event.Seq; !see(&event) {
				return nil
			}
		}
		if len(events) == followPage {
			continue
		} else if closing {
			return control.ErrGone
		}
		select {
		case <-wrote:
		case <-a.ctx.Done():
		case <-ticker.C:
			if a.Alive(ctx) && !see(nil) {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
