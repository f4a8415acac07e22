package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// deliveryTime is how long the host stays up after a reboot's command has had its answer.
	// ssh needs a moment for the exit status, and Ansible one more round trip to tidy up.
	deliveryTime = 5 * time.Second
	// longestDelivery bounds that wait whatever the commands do.
	longestDelivery = 2 * deliveryTime
)

func (a *Agent) newTurn(request control.TurnRequest) life.Turn {
	turn := life.Turn{Ask: a.newAsk(request.DrainRequest), Reboot: request.Reboot, SlotWait: request.SlotWait, WaitWindow: request.WaitWindow}
	turn.Terms.AllowDowntime = request.Reboot && request.AllowDowntime
	return turn
}

func (a *Agent) unfitToReboot() error {
	if a.role != Service {
		return errors.New("reboot needs the running agent, which returns the node to service afterwards; run `systemctl start drainhold`")
	} else if broken := a.problems.get(configProblem); broken != nil {
		return fmt.Errorf("%w; mend it first, since the window or the limit may be other than meant", broken)
	}
	return nil
}

// RehearseReboot implements control.Fleet.
func (a *Agent) RehearseReboot(ctx context.Context, request control.TurnRequest) (preview api.RebootPreview, err error) {
	request.Reboot = true
	turn := a.newTurn(request)
	if err = a.checkAddress(request.NomadAddress); err != nil {
		return preview, err
	} else if turn.Node, err = a.preflight(ctx, 0); err != nil {
		return preview, err
	}
	var rehearsal *life.Rehearsal
	if _, err = a.run(ctx, func() *life.Errand { rehearsal = a.life.RehearseReboot(turn); return rehearsal.Errand }); err != nil {
		return preview, err
	}
	preview = api.RebootPreview{Obstacles: []api.Obstacle{}, Steps: []api.PlannedStep{}}
	if unfit := a.unfitToReboot(); unfit != nil {
		preview.Obstacles = append(preview.Obstacles, api.Obstacle{Gate: "agent", Refuses: true, Message: unfit.Error()})
	}
	for _, obstacle := range rehearsal.Obstacles {
		preview.Obstacles = append(preview.Obstacles, api.Obstacle(obstacle))
	}
	// The slot's gate has named any trouble with reading them.
	slots, _ := a.Slots(ctx, "")
	for _, pause := range slots.Pauses {
		if pause.Group == slots.Group || pause.Group == api.WholeFleet {
			preview.Obstacles = append(preview.Obstacles, api.Obstacle{Gate: "pause", Message: pause.String()})
		}
	}
	preview.Refused = slices.ContainsFunc(preview.Obstacles, func(o api.Obstacle) bool { return o.Refuses })
	for _, when := range []life.When{life.BeforeDrain, life.BeforeReboot, life.AfterReturn} {
		for _, step := range a.config().Steps {
			if step.When == when {
				preview.Steps = append(preview.Steps, api.PlannedStep{Name: step.Name, When: string(when), Program: step.Command[0], Timeout: step.Timeout.Seconds()})
			}
		}
	}
	preview.Preview, err = a.Preview(ctx, control.PreviewRequest{Terms: rehearsal.Terms})
	return preview, err
}

// describeReboot ends the status's summary.
func (a *Agent) describeReboot() (text string) {
	if step := a.life.StepWait(); step != "" && a.life.ReturnWait() == "" {
		text = "; " + step
	}
	if a.life.Detached() {
		text += "; a detached reboot is under way"
	}
	return text
}

// rebootCallers are the commands that wait for a reboot's answer.
type rebootCallers struct {
	waiting atomic.Int32
	// answeredAt is a drain.Instant.
	answeredAt atomic.Int64
}

func (c *rebootCallers) enter(clock port.Clock) (answered func()) {
	c.waiting.Add(1)
	return func() {
		c.answeredAt.Store(int64(clock.Now()))
		c.waiting.Add(-1)
	}
}

// awaitDelivery keeps the delay lock of drainhold's own reboot, and so every ssh session,
// until the command's exit status has had time to arrive.
func (a *Agent) awaitDelivery(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestDelivery)
	defer cancel()
	own := false
	if a.call(ctx, func() { own = a.life.RebootAsked() }) != nil || !own {
		return
	}
	for a.callers.waiting.Load() > 0 && a.sleep(ctx, 100*time.Millisecond) == nil {
	}
	_ = a.sleep(ctx, drain.Instant(a.callers.answeredAt.Load()).Add(deliveryTime).Sub(a.clock.Now()))
}
