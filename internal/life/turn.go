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
	// slotBlock is how long one read waits for a slot to change hands.
	slotBlock = 30 * time.Second
	slotRetry = 1500 * time.Millisecond
)

// Turn is a request for a drain, or a reboot, within the fleet's limit.
type Turn struct {
	Ask
	Reboot bool
	// SlotWait, if set, replaces the setting.
	SlotWait time.Duration
	// WaitWindow waits for the maintenance window instead of giving up outside it.
	WaitWindow bool
}

type turn struct {
	*Machine
	Turn
	e *Errand
	// notedAt is the step in which the slot's note was written.
	notedAt int
	// full is the group's index, if it was last seen without room. With pausedIn it is that of the group that has the pause.
	full     uint64
	pausedIn string
	tried    bool
	// granted is set once it has the slot, and took if nothing else needed that before.
	granted, took bool
	// server is set if the host is one of Nomad's or Consul's.
	server bool
	// waitsFor is what keeps it from a slot, and told the last wait that was reported.
	waitsFor, told string
	rebootState
}

// TakeTurn leads a request through the fleet's gates.
func (m *Machine) TakeTurn(request Turn) *Errand {
	if m.takingTurn() {
		return &Errand{Done: true, Err: errors.New("another command on this node is already taking its turn; see `drainhold status`")}
	}
	request.SlotWait = cmp.Or(request.SlotWait, m.settings.SlotWait)
	t := &turn{Machine: m, Turn: request, e: &Errand{ask: request.Ask, takesSlot: true}}
	if request.Reboot {
		return t.startReboot()
	}
	if timeout := request.Terms.Timeout; timeout > 0 {
		// The drain keeps at least half, or a late slot would make it a forced one.
		t.SlotWait = min(t.SlotWait, timeout/2)
	}
	return m.start(t.e, slices.Concat(m.roomGate(t.e, true), []gate{t.slotsReadable, t.slotNoted, t.slotTaken},
		m.roomGate(t.e, false), []gate{t.nodeRead, t.drainBegun, func() (bool, error) { return m.accepted(t.e) }})...)
}

func (t *turn) tell(code, reason string) {
	if t.e.waitsFor = reason; reason != t.told {
		t.told = reason
		t.Say(notice(code, reason))
	}
}

func (t *turn) windowOpens() (at time.Time, closed bool) {
	at = t.settings.WindowOpens(t.now.Wall)
	return at, at.After(t.now.Wall)
}

func (t *turn) windowOpen() (bool, error) {
	opens, closed := t.windowOpens()
	reason := "it is outside the maintenance window, which opens " + opens.Format("Mon 2006-01-02 15:04 MST")
	switch {
	case !closed:
		return true, nil
	case !t.WaitWindow || t.stepped:
		// What a step has done must not stand until the next window.
		return false, GaveUp(reason)
	}
	t.tell(codeSlotWait, "waiting: "+reason)
	// The wall clock may step, and a reload may move the window.
	t.dueOrWake(t.now.At.Add(time.Second))
	return false, nil
}

// slotsReadable finds a token or a Nomad that cannot do slots, before anything is written.
func (t *turn) slotsReadable() (bool, error) {
	note := t.mem.Slot
	if !note.Exists() {
		note = SlotNote{Group: t.settings.Group, Namespace: t.settings.Namespace, NodeID: t.nodeID, WaitingSince: t.now.Wall}
	}
	// An earlier reboot is undone first, and a release that is on its way must not cross the claim.
	if t.e.undo = t.undone; t.rebooting() && !t.ShuttingDown() && !t.dueOrWake(t.e.since.Add(settleWait)) {
		return false, nil
	} else if t.rebooting() {
		return false, GaveUp("the host is about to reboot")
	}
	_, ok, err := t.query(t.e, Action{Verb: ReadSlots, Slot: note})
	if ok {
		note.Boot, note.DrainID, note.RebootAt, note.Server = t.boot, "", 0, note.Server || t.server
		note.AllowsDowntime, note.PausedForHarm, note.PausedForChecks = t.e.ask.Terms.AllowDowntime, false, false
		t.mem.Slot, t.notedAt, t.e.usesSlot, t.granted = note, t.steps, true, false
	}
	return ok, err
}

// slotNoted has the note on the disk before any claim, or a crash could leak the slot.
func (t *turn) slotNoted() (bool, error) {
	if t.steps > t.notedAt && t.diskErr != nil {
		return false, fmt.Errorf("%w; a slot is not taken without a record of it, so mend the disk first", t.diskErr)
	}
	return t.steps > t.notedAt, nil
}

func (t *turn) slotTaken() (bool, error) {
	e, note := t.e, t.mem.Slot
	if t.ShuttingDown() {
		return false, GaveUp("the host is shutting down")
	} else if t.drainsForNotice() || t.leavesForGood() {
		return false, GaveUp("the cloud has given notice")
	} else if _, closed := t.windowOpens(); closed && t.Reboot {
		// Only the window's open hours count as waiting for a slot.
		t.SlotWait, t.full = max(t.SlotWait-t.now.At.Sub(e.since), time.Second), 0
		e.gates, e.usesSlot = slices.Concat(e.gates[:1], t.rebootGates()), false
		return true, nil
	}
	// A cloud does not wait for the roll, and a node that is out on its turn may be drained again.
	heedsPause := e.forNotice == "" && (t.Reboot || !note.Held())
	if heedsPause && note.OwedPause != "" {
		if t.dueOrWake(e.since.Add(t.SlotWait)) {
			return false, GaveUp("the node has yet to pause the roll, because " + note.OwedPause)
		}
		return false, nil
	}
	// A claim that meets a pause would release the slot that a notice has just taken.
	if e.forNotice == "" && e.call == nil && t.noticeNeedsSlot() && !t.dueOrWake(e.since.Add(t.SlotWait)) {
		return false, nil
	}
	for {
		action := Action{Verb: TakeSlot, Slot: t.mem.Slot, NodeName: t.Node.Name, Purpose: "drain", HeedsPause: heedsPause}
		if t.full != 0 {
			action = Action{Verb: AwaitSlots, Slot: t.mem.Slot, Index: t.full, PausedIn: t.pausedIn, Timeout: 2 * slotBlock}
		} else if t.Reboot {
			action.Purpose = "reboot"
		}
		result, ok := t.ask(&e.asker, action)
		switch {
		case result.Held:
			t.holdSlot()
			return true, nil
		case t.dueOrWake(e.since.Add(t.SlotWait)):
			return false, GaveUp(fmt.Sprintf("no fleet slot within %s: %s", t.SlotWait.Round(time.Second), cmp.Or(t.waitsFor, "Nomad did not answer")))
		case !ok:
			return false, nil
		case !t.tried && errors.Is(result.Err, drain.ErrRefused):
			return false, result.Err
		case result.Err != nil:
			t.waitsFor = result.Err.Error()
			t.pause(&e.asker, slotRetry)
		case result.Pause != "":
			t.waitsFor = result.Pause + "; `drainhold fleet continue` resumes it"
		case action.Verb == TakeSlot && note.Server && result.Index == 0:
			t.waitsFor = "the one slot that all servers share is held by " + result.Holders
			t.pause(&e.asker, slotRetry)
		case action.Verb == TakeSlot:
			t.waitsFor = slotsHeld(t.mem.Slot.Group) + " by " + result.Holders
		}
		t.full, t.pausedIn, t.tried = result.Index, result.PausedIn, true
		t.tell(codeSlotWait, waitingForSlot+t.waitsFor)
		if e.forNotice == "" && t.noticeNeedsSlot() {
			return false, nil
		}
	}
}

func (t *turn) holdSlot() {
	note := &t.mem.Slot
	t.granted, t.took = true, t.took || !note.Held() || note.Spare
	note.HeldSince, note.Spare = cmp.Or(note.HeldSince, t.now.Wall), false
	waited := note.HeldSince.Sub(note.WaitingSince).Round(100 * time.Millisecond)
	t.Say(notice(codeSlotTaken, fmt.Sprintf("took a fleet slot in group %s after waiting %s", note.Group, waited)))
}

func (t *turn) nodeRead() (bool, error) {
	result, ok, err := t.query(t.e, Action{Verb: ReadNode})
	if ok {
		t.e.ask.Node = result.Node
	}
	return ok, err
}

func (t *turn) drainBegun() (bool, error) {
	ask := &t.e.ask
	ask.Terms.Timeout, ask.At = max(ask.Terms.Timeout-t.now.At.Sub(t.At), ask.Terms.Timeout/2), t.now.At
	return true, t.beginAsked(t.e)
}

// undone waits a moment for a turn that has failed to be undone, and says how far it got.
func (t *turn) undone() (bool, error) {
	if t.took && t.e.Ticket.DrainID == "" && t.outForOthers() && !t.noticeNeedsSlot() {
		t.mem.Slot.Spare = true
	}
	state := ""
	switch tookOut := t.Reboot && t.e.Ticket.DrainID != ""; {
	case t.ShuttingDown():
	case !t.mem.Slot.Exists() && tookOut:
		state = "; the node is back in service, and its slot is free"
	case !t.mem.Slot.Exists():
	case t.slot.err != nil || (t.outForOthers() && !t.mem.Slot.Spare) || t.dueOrWake(t.e.since.Add(settleWait)):
		state = fmt.Sprintf("; its slot is given back once it is in service and the servers answer (now: %v)", t.slotWaitsFor())
	default:
		return false, nil
	}
	if reason, gaveUp := errors.AsType[GaveUp](t.e.Err); gaveUp {
		t.e.Err = reason + GaveUp(state)
		t.Say(warning(codeTurnGivenUp, t.e.Err.Error()))
	}
	return true, nil
}

// outForOthers reports whether the slot is kept for a reason that waiting will not change.
func (t *turn) outForOthers() bool {
	node, known := t.rules.Node()
	foundOut := known && !node.Eligible && t.Phase() != Returning && t.e.Ticket.DrainID == ""
	return t.mem.Slot.Held() && !t.rebooting() && (slices.Contains(t.Causes(), Operator) || slices.Contains(t.Causes(), Cloud) || foundOut)
}
