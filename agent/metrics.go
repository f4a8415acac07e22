package agent

import (
	"maps"
	"slices"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/metrics"
)

// countBatch bounds the events that are in memory at once.
const countBatch = 256

// newMetrics returns metrics that follow the journal from its present end.
func (a *Agent) newMetrics() *metrics.Metrics {
	m := metrics.New(metrics.Source{Version: a.version, State: a.healthState, Turn: a.describeTurn, Witnesses: func() []string {
		if l := a.link.Load(); l != nil {
			return slices.Collect(maps.Keys(l.witnesses))
		}
		return nil
	}})
	counted := a.journal.Last()
	m.SetDrains(a.journal.Drains())
	a.tasks.Go(func() {
		for {
			wrote := a.wrote.next()
			events := a.journal.Events(counted, countBatch)
			for _, event := range events {
				if counted = event.Seq; event.Kind == drain.KindVerdict {
					m.SetDrains(a.journal.Drains())
				}
				m.Count(event)
			}
			if len(events) == countBatch {
				continue
			}
			select {
			case <-wrote:
			case <-a.ctx.Done():
				return
			}
		}
	})
	return m
}
