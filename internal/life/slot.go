package life

import (
	"errors"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	slotCheckEvery = 500 * time.Millisecond
	slotErrorPause = 5 * time.Second
	// rebootStartsWithin is how long an accepted reboot may show no sign of itself.
	rebootStartsWithin = 30 * time.Second
)

// slotKeeper gives the slot back, whatever became of the command that took it.
type slotKeeper struct {
	asker
	host, watch asker
	// confirmed is set once the servers have said that the node is in service.
	confirmed bool
	err       error
}

// Slot returns the note of the slot that the node holds or waits for, and why it cannot be given back.
func (m *Machine) Slot() (SlotNote, error) { return m.mem.Slot, m.slot.err }

// slotInUse reports whether a command is taking the slot, or counts on it.
func (m *Machine) slotInUse() bool {
	return slices.ContainsFunc(m.errands, func(e *Errand) bool { return e.usesSlot })
}

// withdrawReboot ends the cause of a reboot that is not going to happen.
func (m *Machine) withdrawReboot() {
	note := &m.mem.Slot
	asked := note.RebootAt != 0
	if !m.rebooting() || m.slotInUse() || m.ShuttingDown() || (asked && !m.dueOrWake(note.RebootAt.Add(rebootStartsWithin))) {
		m.slot.host = asker{}
		return
	}
	host, ok := m.ask(&m.slot.host, Action{Verb: AskHost})
	if !ok {
		return
	} else if host.GoingDown || (host.Err != nil && asked && m.now.At < note.RebootAt.Add(forcedAfter)) {
		m.pause(&m.slot.host, slotCheckEvery)
		return
	}
	if state, running := m.rules.Current(); running && state.ID == note.DrainID && !state.Request.Notice && !slices.Contains(m.Causes(), Operator) {
		m.abandon(drain.OutcomeCancelled, "the reboot was given up")
	}
	note.DrainID, note.RebootAt = "", 0
}

// keepSlot frees a slot that was only waited for or is spare, whose node is back with its system jobs and
// the work that stayed, or whose host the cloud takes for good.
func (m *Machine) keepSlot() {
	k, note := &m.slot, m.mem.Slot
	if note.OwedPause != "" {
		*k = slotKeeper{host: k.host, err: k.err}
		return
	}
	node, known := m.rules.Node()
	if note.Spare && known && !node.Eligible && !m.stepUnderWay() {
		m.mem.Slot.HeldSince, note.HeldSince = time.Time{}, time.Time{}
	}
	back := m.Phase() != Returning && len(m.Causes()) == 0 && inService(node) && len(m.mem.SystemJobs)+len(m.mem.Stayed) == 0 && !m.stepsKeepSlot()
	leaving := m.leavesForGood()
	if missing := (m.jobs.told && len(m.mem.SystemJobs) > 0) || m.stayers.told; note.Held() && missing && !leaving && !m.slotInUse() {
		m.noticeRelease()
		return
	}
	if k.watch = (asker{}); !note.Exists() || m.slotInUse() || (note.Held() && !back && !leaving) {
		*k = slotKeeper{host: k.host}
		return
	}
	for {
		verb := FreeSlot
		if note.Held() && !k.confirmed && !leaving {
			verb = ReadNode
		}
		result, ok := m.ask(&k.asker, Action{Verb: verb, Slot: note})
		if !ok {
			return
		}
		switch k.err, k.confirmed = result.Err, result.Action.Verb == ReadNode && result.Err == nil && inService(result.Node); {
		case k.err != nil:
			m.pause(&k.asker, slotErrorPause)
		case result.Action.Verb == FreeSlot:
			if m.mem.Slot = (SlotNote{}); result.Held {
				m.Say(notice(codeSlotReleased, "gave back the fleet slot in group "+note.Group))
			}
			return
		case !k.confirmed:
			m.pause(&k.asker, slotCheckEvery)
		}
	}
}

// noticeRelease drops the note of a slot that an operator has freed from another node.
func (m *Machine) noticeRelease() {
	slots, ok := m.ask(&m.slot.watch, Action{Verb: ReadSlots, Slot: m.mem.Slot})
	if ok && slots.Err == nil && !slots.Held {
		m.mem.Slot = SlotNote{}
		m.stepAgain()
	} else if ok {
		m.pause(&m.slot.watch, inquireEvery)
	}
}

// Released takes note that an operator has freed a node's slot.
func (m *Machine) Released(nodeID, text string) drain.Event {
	if m.mem.Slot.NodeID == nodeID && !m.rebooting() && !m.slotInUse() {
		m.mem.Slot = SlotNote{}
	}
	return m.answer(notice(codeSlotReleased, text))
}

// slotWaitsFor says why the slot has yet to be given back.
func (m *Machine) slotWaitsFor() error {
	if node, _ := m.rules.Node(); m.slot.err != nil {
		return m.slot.err
	} else if m.mem.Slot.OwedPause != "" {
		return errors.New("it has yet to pause the roll")
	} else if inService(node) && len(m.mem.SystemJobs) > 0 {
		return errors.New("its system jobs are not running yet")
	} else if inService(node) && len(m.mem.Stayed) > 0 {
		return errors.New("the work that stayed is not running yet")
	} else if inService(node) && m.stepsKeepSlot() {
		return errors.New("its steps have yet to end")
	}
	return errors.New("the node is out of service")
}
