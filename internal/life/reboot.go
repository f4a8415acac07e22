package life

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// rebootDrainTimeout bounds the drain of a reboot that names no times.
	rebootDrainTimeout = time.Hour
	blockWait          = 10 * time.Minute
)

func (m *Machine) rebootTerms(terms drain.Request) drain.Request {
	terms.Reboot, terms.WaitReplacements, terms.ResumeAfterBoot, terms.IgnoreSystem = true, true, true, false
	terms.AllowDowntime = terms.AllowDowntime || m.settings.AllowDowntime
	// A reboot can wait for another day, so it forces nothing unless told to.
	if terms.Deadline == 0 && !terms.Force {
		terms.NoDeadline, terms.Timeout = true, cmp.Or(terms.Timeout, rebootDrainTimeout)
	}
	return terms
}

// rebootGates lead from the window to the reboot. Each refusal leaves the host up.
func (t *turn) rebootGates() []gate {
	return slices.Concat([]gate{t.windowOpen, t.serversKnown, t.stepsTrusted}, t.roomGate(t.e, true),
		[]gate{t.unblocked, t.slotsReadable, t.slotNoted, t.slotTaken}, t.gatesUnderSlot())
}

func (t *turn) gatesUnderSlot() []gate {
	return slices.Concat(givingUp(t.drainChecks()...), givingUp(t.stepsBeforeDrain, t.rebootDrainBegun), t.gatesAfterDrain())
}

func (t *turn) drainChecks() []gate {
	return slices.Concat([]gate{t.unblocked, t.quorumKept}, t.roomGate(t.e, false), []gate{t.nodeInService})
}

func (t *turn) gatesAfterDrain() []gate {
	return givingUp(t.nodeClear, t.stepsBeforeReboot, t.unblocked, t.quorumKept, t.stillOut, t.slotStillHeld, t.hostUp, t.rebootAccepted)
}

// givingUp marks the gates' refusals as those of a turn that has begun.
func givingUp(gates ...gate) (marked []gate) {
	for _, g := range gates {
		marked = append(marked, func() (bool, error) {
			open, refusal := g()
			if refusal != nil {
				refusal = GaveUp(refusal.Error())
			}
			return open, refusal
		})
	}
	return marked
}

func (t *turn) hostUp() (bool, error) {
	host, ok := t.ask(&t.e.asker, Action{Verb: AskHost})
	switch {
	case host.GoingDown || t.ShuttingDown():
		return false, errors.New("the host is already shutting down")
	case host.Err != nil:
		return false, fmt.Errorf("%w; reboot works only on a host that systemd runs", host.Err)
	}
	return ok, nil
}

// unblocked waits for the block locks, such as a package manager's. With a slot in hand it does not wait long.
func (t *turn) unblocked() (bool, error) {
	limit := t.SlotWait
	if t.e.usesSlot {
		limit = min(limit, blockWait)
	}
	for {
		result, ok := t.ask(&t.e.asker, Action{Verb: AskBlockers})
		reason := "a shutdown is blocked by " + result.Holders
		if result.Err != nil {
			reason = result.Err.Error()
		}
		switch {
		case !ok || (result.Holders == "" && result.Err == nil):
			return ok, nil
		case t.ShuttingDown() || t.now.At.Sub(t.e.since) >= limit:
			return false, GaveUp(reason + "; see `systemd-inhibit --list`")
		}
		t.tell(codeBlockWait, "waiting: "+reason)
		t.pause(&t.e.asker, time.Second)
	}
}

// nodeInService refuses a node that drainhold could not put back, because it
// would keep its slot for good.
func (t *turn) nodeInService() (bool, error) {
	const refusal = "the node is out of service%s, so it would not return and free its slot; %s"
	ok, err := t.nodeRead()
	switch node := t.Told(t.e.ask.Node); {
	case !ok || (node.Eligible && !node.Draining && !t.draining()):
		return ok, err
	case node.Message != "" || (node.Mark == "" && !node.Eligible):
		return false, fmt.Errorf(refusal, withMessage(node), "reboot it with systemctl, which leaves it out")
	}
	return false, fmt.Errorf(refusal, "", "run `drainhold resume` first, or reboot it with systemctl")
}

func (t *turn) rebootDrainBegun() (bool, error) {
	if t.ShuttingDown() {
		return false, errors.New("the host is already shutting down")
	}
	t.mem.Slot.DrainID, t.e.ask.At = t.ID, t.now.At
	return true, t.beginAsked(t.e)
}

// nodeClear waits for the drain's verdict, for as long as the drain is the reboot's.
func (t *turn) nodeClear() (bool, error) {
	state := t.record.State
	switch {
	case t.ShuttingDown():
		return false, errors.New("the host is shutting down for another reason")
	case t.drainsForNotice():
		return false, errors.New("the cloud has given notice")
	case state.ID != t.ID:
		return false, errors.New("another drain has followed this one")
	case !state.Request.ResumeAfterBoot:
		return false, errors.New("an operator's drain has joined this one, so the node would not return")
	case state.Verdict == nil:
		return false, nil
	case !state.Verdict.Done():
		return false, errors.New("the node is not clear: " + state.Verdict.Reason)
	case !t.returnsAfterBoot():
		return false, errors.New("someone else has taken the drain over")
	case t.diskErr != nil:
		return false, fmt.Errorf("%w; the node would not return after the reboot", t.diskErr)
	}
	return true, nil
}

// returnsAfterBoot allows for a second drain that had nothing to send, and so left the first one's return standing.
func (t *turn) returnsAfterBoot() bool {
	state, noted := t.record.State, t.mem.Return.DrainID
	return (state.Returns() && noted == t.ID) || (state.WasEligible && noted != "" && noted == t.record.Rechecks)
}

func (t *turn) stillOut() (bool, error) {
	ok, err := t.nodeRead()
	if ok && t.e.ask.Node.Eligible {
		return false, errors.New("someone made the node eligible again")
	}
	return ok, err
}

func (t *turn) slotStillHeld() (bool, error) {
	slots, ok, err := t.query(t.e, Action{Verb: ReadSlots, Slot: t.mem.Slot})
	if ok && !slots.Held {
		return false, errors.New("someone released this node's fleet slot")
	}
	return ok, err
}

func (t *turn) rebootAccepted() (bool, error) {
	note := &t.mem.Slot
	if note.RebootAt == 0 {
		if _, err := t.nodeClear(); err != nil {
			return false, err
		} else if t.resuming() {
			return false, nil
		}
		note.RebootAt = t.now.At
		text := "the node is clear and its replacements are healthy; rebooting"
		if len(t.mem.Stayed) > 0 {
			text = fmt.Sprintf("the rest has moved, and %d allocation(s) are down until after boot; rebooting", len(t.mem.Stayed))
		} else if !t.record.State.Verdict.Clear {
			text = "all has moved but the work that stays; rebooting"
		}
		t.emit(notice(codeReboot, text))
	}
	result, ok := t.ask(&t.e.asker, Action{Verb: Reboot, Timeout: 2 * callTimeout})
	if result.Err != nil && !result.GoingDown && !t.ShuttingDown() {
		note.RebootAt = 0
		return false, result.Err
	}
	return ok, nil
}
