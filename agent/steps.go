package agent

import (
	"context"
	"fmt"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/life"
)

// performStep reports false for an action that is not about a step.
func (a *Agent) performStep(ctx context.Context, action life.Action) (result life.Result, ok bool) {
	switch action.Verb { //nolint:exhaustive // performForLife has the rest.
	case life.VetStep:
		result.Err = a.systemd.VetStep(action.Step)
	case life.StartStep:
		result.Err = a.systemd.StartStep(ctx, action.Unit, action.Step)
	case life.InspectStep:
		result.Unit, result.Err = a.systemd.InspectStep(ctx, action.Unit)
	case life.RemoveStep:
		result.Err = a.systemd.RemoveStep(ctx, action.Unit)
	default:
		return result, false
	}
	return result, true
}

// vetSteps has status and doctor name a step that would be refused, before a drain needs it.
func (a *Agent) vetSteps(c config.Config) {
	for _, step := range c.Steps {
		if err := a.systemd.VetStep(step); err != nil {
			a.complain(stepsProblem, api.Within(fmt.Sprintf("step %q is refused", step.Name), err))
			return
		}
	}
	a.complain(stepsProblem, nil)
}
