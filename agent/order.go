package agent

import (
	"github.com/drainhold/drainhold/internal/doctor"
	"github.com/drainhold/drainhold/internal/text"
)

// orderUnits makes the hold and the sweep work where Nomad's unit has another name than their
// files give. The doctor reports an order that is lacking, and the next call tries again.
func (a *Agent) orderUnits(s *setup) {
	if a.role != Service {
		return
	}
	unit, err := s.OrderAroundNomad(a.ctx, []string{doctor.AgentUnit, doctor.HoldUnit}, []string{doctor.SweepUnit})
	if err != nil && a.ctx.Err() == nil {
		a.log.Warn("cannot order drainhold's units against Nomad's", "reason", text.Clean(err.Error()))
	} else if unit != "" {
		a.log.Info("ordered drainhold's units against Nomad's for this boot", "unit", text.Clean(unit))
		// The health checks would go by the old order for up to a minute.
		a.tasks.Go(func() { a.vitals.examiner.Afresh(a.ctx, nil) })
	}
}
