package life

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// forecastWait outlasts one question that gets no answer.
	forecastWait  = 15 * time.Second
	forecastRetry = time.Second
	mostNamed     = 5
)

// roomCheck is a gate's look at where the node's work could go.
type roomCheck struct {
	*Machine
	e     *Errand
	asked bool
	// lack is set once the forecast has found work with nowhere to go.
	lack error
}

// roomFound lets an errand pass only if all the work has somewhere to go. Before a fleet
// slot, room that a slot's holder may bring back is left to the check after it.
func (m *Machine) roomFound(e *Errand, beforeSlot bool) gate {
	c := &roomCheck{Machine: m, e: e}
	return func() (bool, error) {
		if c.lack == nil {
			homeless, ok, err := c.homeless()
			if !ok || len(homeless) == 0 {
				return ok, err
			}
			c.lack = c.refusal(homeless)
			if !beforeSlot || slices.ContainsFunc(homeless, func(a drain.PlannedAlloc) bool { return !a.RoomMayCome }) {
				return false, c.lack
			}
			e.asker, e.since = asker{}, m.now.At
		}
		slots, ok, err := m.query(e, Action{Verb: ReadSlots, Slot: SlotNote{Group: m.settings.Group, Namespace: m.settings.Namespace, NodeID: m.nodeID}})
		if ok && slots.Holders == "" {
			return false, c.lack
		}
		return ok, err
	}
}

func (c *roomCheck) homeless() (homeless []drain.PlannedAlloc, ok bool, err error) {
	trouble := errors.New("Nomad did not answer") //nolint:staticcheck // A name.
	switch {
	case !c.asked && c.dueOrWake(c.e.notBefore):
		c.asked = true
		c.rules.Foresee(c.now.At)
		c.stepAgain()
	case c.asked && c.rules.Foreseen():
		if homeless, trouble = c.judge(); trouble == nil {
			return homeless, true, nil
		} else if _, refused := errors.AsType[GaveUp](trouble); refused {
			return nil, false, trouble
		}
		c.asked = false
		c.pause(&c.e.asker, forecastRetry)
	}
	if c.dueOrWake(c.e.since.Add(forecastWait)) {
		return nil, false, fmt.Errorf("cannot tell whether the work fits on other nodes, so nothing was stopped: %w", trouble)
	}
	return nil, false, nil
}

func (c *roomCheck) judge() (homeless []drain.PlannedAlloc, err error) {
	preview, err := c.rules.Preview(c.now.At, c.e.ask.Terms, drain.Circumstances{})
	for _, stage := range preview.Stages {
		for _, alloc := range stage.Allocs {
			if alloc.Fate == drain.FateNowhere {
				homeless = append(homeless, alloc)
			} else if alloc.Fate == drain.FateUnknown && alloc.Type != "" {
				err = fmt.Errorf("%s: %s", alloc.Ref, alloc.Why)
			}
		}
	}
	for _, w := range preview.Warnings {
		if w.Code == "canary_counted" && c.e.ask.Terms.Reboot {
			homeless = append(homeless, drain.PlannedAlloc{Ref: *w.Alloc, Why: w.Message})
		}
	}
	if len(homeless) > 0 {
		return homeless, nil
	}
	return nil, cmp.Or(err, surgeRefusal(c.e.ask.Terms, preview))
}

func (c *roomCheck) refusal(homeless []drain.PlannedAlloc) error {
	var parts []string
	for _, alloc := range homeless[:min(len(homeless), mostNamed)] {
		parts = append(parts, drain.Stay{Alloc: alloc.Ref, Reason: alloc.Why}.String())
	}
	if more := len(homeless) - mostNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("nor have %d more, which `drainhold drain -dry-run` lists", more))
	}
	text := strings.Join(parts, "; ") + "; nothing was stopped; make room, or "
	if c.e.ask.Terms.Reboot {
		return GaveUp(text + "use -allow-downtime to have that work stay through the reboot")
	}
	return errors.New(text + "leave -require-room out")
}
