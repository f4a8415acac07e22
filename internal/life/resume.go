package life

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// ErrShuttingDown refuses a resume.
var ErrShuttingDown = errors.New("the host is shutting down, so its drain cannot be ended; the node returns to service after boot")

const (
	endedByResume     = "it was ended with drainhold resume"
	calledOffByResume = "the reboot was called off with drainhold resume"
	// lookWait is how long a resume waits for the node's allocations to be read.
	lookWait = 3 * time.Second
)

// resume is an operator's end of whatever keeps the node out.
type resume struct {
	*Machine
	e      *Errand
	action Action
	// before is the node as the command found it, and after as it was read back.
	before, after drain.Node
	// sent is set once a request has left, and reading while the node is read back.
	sent, reading bool
	sendErr       error
}

// Resume ends the node's drain, whoever started it.
func (m *Machine) Resume(node drain.Node, eligible bool, meta map[string]string) *Errand {
	r := &resume{Machine: m, e: &Errand{resuming: true}, before: node, action: Action{Verb: EndDrain, Eligible: eligible, Meta: meta}}
	if eligible && !node.Eligible {
		m.rules.Refresh(m.now.At)
		return m.start(r.e, r.looked, r.drainEnded, r.recorded, r.settled)
	}
	return m.start(r.e, r.drainEnded, r.recorded, r.settled)
}

// looked splits the request in two if something is stopping. On an eligible node
// Nomad would start that work again beside itself.
func (r *resume) looked() (bool, error) {
	if r.rules.Freshness().Read < r.e.since && !r.dueOrWake(r.e.since.Add(lookWait)) {
		return false, nil
	}
	if _, _, stopping := r.rules.Stopping(r.now.At); stopping {
		r.action.Eligible = false
		if note := &r.mem.Return; note.exists() {
			note.Ended = true
		}
		r.e.gates = slices.Insert(r.e.gates, 2, r.causesClosed, r.stopsEnded, r.drainEnded)
	}
	return true, nil
}

// causesClosed leaves a return standing, in case the resume is cut off.
func (r *resume) causesClosed() (bool, error) {
	r.closeCauses()
	return true, nil
}

func (r *resume) closeCauses() {
	if r.rebooting() {
		r.giveUpReboot(calledOffByResume)
	}
	r.abandon(drain.OutcomeCancelled, endedByResume)
	r.overruleNotices()
	r.e.resuming = false
	r.rules.Refresh(r.now.At)
}

func (r *resume) stopsEnded() (bool, error) {
	node, _ := r.rules.Node()
	if r.draining() || (node.Draining && r.rules.Freshness().Read >= r.e.since) {
		return false, fmt.Errorf("%w: the node is being drained again", ErrUnconfirmed)
	}
	if _, until, stopping := r.rules.Stopping(r.now.At); stopping && !r.dueOrWake(until) {
		return false, nil
	}
	r.action.Eligible, r.reading, r.e.resuming = true, false, true
	return true, nil
}

// drainEnded sends the request until the node reads as asked: the change may have
// been made even if its answer was lost.
func (r *resume) drainEnded() (bool, error) {
	for {
		if r.ShuttingDown() && (r.sent || r.e.call != nil) {
			return false, fmt.Errorf("%w: %w", ErrUnconfirmed, ErrShuttingDown)
		} else if r.ShuttingDown() {
			return false, ErrShuttingDown
		}
		action := r.action
		if r.reading {
			action = Action{Verb: ReadNode}
		}
		result, ok := r.ask(&r.e.asker, action)
		switch {
		case !ok:
			return false, nil
		case !r.reading && result.Final && !r.sent:
			return false, result.Err
		case !r.reading:
			r.sent, r.reading, r.sendErr = true, true, result.Err
		case result.Err == nil && !result.Node.Draining && (result.Node.Eligible || !r.action.Eligible):
			r.after = result.Node
			return true, nil
		case r.now.At.Sub(r.e.since) >= 2*callTimeout:
			return false, fmt.Errorf("%w: %w", ErrUnconfirmed, cmp.Or(r.sendErr, result.Err, errors.New("the node is being drained again")))
		default:
			r.reading = false
			r.pause(&r.e.asker, readRetry)
		}
	}
}

func (r *resume) recorded() (bool, error) {
	ended := ""
	if node := r.Told(r.before); !node.Eligible && node.Mark == "" && node.DrainStarted != 0 && node.Toggles == 0 {
		ended = "; that ends someone else's drain" + withMessage(node)
	} else if node.Message != "" {
		ended = "; that ends the drain" + withMessage(node)
	}
	r.closeCauses()
	if r.mem.Return = (ReturnNote{}); !r.after.Eligible {
		r.e.Event = r.answer(notice(codeDrainEnded, "node "+r.after.Name+" is not draining, and stays ineligible"+ended))
		return true, nil
	}
	r.becomeInService()
	r.e.Event = r.answer(notice(codeInService, "node "+r.after.Name+" is eligible and not draining"+ended))
	return true, nil
}

// settled does for a moment what the service would do afterwards, where there is none.
func (r *resume) settled() (bool, error) {
	placed, _ := r.presentSystemJobs()
	if r.resident || !inService(r.after) || (!r.mem.Slot.Exists() && len(r.systemJobsWithout(placed)) == 0) {
		return true, nil
	}
	if r.e.settling = true; r.slot.err == nil && !r.dueOrWake(r.e.since.Add(settleWait)) {
		return false, nil
	}
	if r.mem.Slot.Exists() {
		r.Say(warning(codeSlotKept, "the fleet slot could not be given back: "+r.slotWaitsFor().Error()+"; run `drainhold resume` again, or start the agent"))
	}
	return true, nil
}

// Told returns the node with the message that drainhold was last given for it.
// Nomad takes none once its own drain is complete.
func (m *Machine) Told(node drain.Node) drain.Node {
	if r := m.record; r != nil && ((node.Mark == r.State.ID && !node.Eligible && node.Toggles == 0 && !node.Cancelled) || r.State.Fence.Holds(node)) {
		node.Message = cmp.Or(r.State.Request.Message, node.Message)
	}
	return node
}
