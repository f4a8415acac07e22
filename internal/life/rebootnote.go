package life

import (
	"errors"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// commandWait is how long a reboot that has outlived a restart waits for its command.
	commandWait = time.Minute
	// The note is renewed once in noteEvery. After noteLasts, nobody expects the reboot any more.
	noteEvery = 5 * time.Minute
	noteLasts = 15 * time.Minute
)

// RebootNote lets a reboot outlive a restart of the agent. It is kept for one that is
// detached, and for one that has run a step, which may well upgrade drainhold.
type RebootNote struct {
	ID         string        `json:"id"`
	Boot       string        `json:"boot"`
	Terms      drain.Request `json:"terms"`
	SlotWait   time.Duration `json:"slot_wait"`
	WaitWindow bool          `json:"wait_window,omitempty"`
	Detached   bool          `json:"detached,omitempty"`
	Stepped    bool          `json:"stepped,omitempty"`
	// Granted is set once it is past the slot's gate. The node may hold a slot from an earlier turn before that.
	Granted bool `json:"granted,omitempty"`
	Took    bool `json:"took,omitempty"`
	// After is the sequence number before its first event.
	After uint64 `json:"after"`
	// Renewed is about when the agent was last at work on it.
	Renewed drain.Instant `json:"renewed"`
}

// rebootState is the part of a turn that only a reboot has.
type rebootState struct {
	// vetted counts the steps that were found trustworthy, and stepped is set once one was started.
	vetted  int
	stepped bool
	// putOffFor adds up the pauses that steps have asked for.
	putOffFor time.Duration
	// detached is set once no command is needed, and orphaned while one is awaited.
	detached, orphaned bool
	after              uint64
}

// rebootErrand returns the reboot that is on its way through its gates, or nil.
func (m *Machine) rebootErrand() *turn {
	if t := m.reboot; t != nil && len(t.e.gates) > 0 && t.e.Err == nil {
		return t
	}
	return nil
}

func (t *turn) startReboot() *Errand {
	t.e.ask.Terms, t.after, t.reboot = t.rebootTerms(t.Terms), t.last, t
	return t.start(t.e, slices.Concat([]gate{t.hostUp, t.nodeInService}, t.rebootGates())...)
}

// noteReboot keeps the note in step with the errand. A reboot that asks to be detached is so
// once it has its slot or has to wait, so that its command still gets every prompt refusal.
func (m *Machine) noteReboot() {
	if t := m.reboot; t != nil && t.e.Done {
		// Nobody else would hear of a refusal that the undo has not told.
		if _, gaveUp := errors.AsType[GaveUp](t.e.Err); t.detached && t.e.Err != nil && (!gaveUp || t.e.undo == nil) {
			m.Say(warning(codeTurnGivenUp, t.e.Err.Error()))
		}
		m.reboot = nil
	}
	t := m.rebootErrand()
	if t != nil && t.Detach && !t.detached && (t.told != "" || (t.e.usesSlot && m.mem.Slot.Held())) {
		t.detached, t.e.Detached = true, true
	}
	switch {
	case t != nil && (t.detached || t.stepped):
		renewed := m.now.At - m.now.At%drain.Instant(noteEvery)
		m.dueOrWake(renewed.Add(noteEvery))
		m.mem.Reboot = RebootNote{
			ID: t.e.ask.ID, Boot: m.boot, Terms: t.e.ask.Terms, SlotWait: t.SlotWait, WaitWindow: t.WaitWindow,
			Detached: t.detached, Stepped: t.stepped, Granted: t.granted && t.e.usesSlot, Took: t.took, After: t.after, Renewed: renewed,
		}
	case m.resident || len(m.errands) > 0:
		m.mem.Reboot = RebootNote{}
	}
}

// carryRebootOn takes the noted reboot up at the gate that the other notes show it to have reached.
func (m *Machine) carryRebootOn() {
	note, slot := m.mem.Reboot, m.mem.Slot
	if note.ID == "" || note.Boot != m.boot || (m.rebooting() && slot.RebootAt != 0) {
		return
	}
	ask := Ask{ID: note.ID, Terms: note.Terms, At: m.now.At}
	t := &turn{
		Machine: m, Turn: Turn{Ask: ask, Reboot: true, SlotWait: note.SlotWait, WaitWindow: note.WaitWindow}, server: slot.Server,
		e:           &Errand{ask: ask, takesSlot: true, usesSlot: note.Granted && slot.Held() && slot.Boot == m.boot},
		rebootState: rebootState{stepped: note.Stepped, detached: note.Detached, orphaned: !note.Detached, after: note.After},
	}
	t.e.undo, t.granted, t.took, m.reboot = t.undone, note.Granted, note.Took, t
	var rest []gate
	switch {
	case m.rebooting() && m.record != nil:
		t.ID, t.e.Ticket = slot.DrainID, m.record.Ticket()
		rest = t.gatesAfterDrain()
	case t.e.usesSlot:
		rest = slices.Concat(givingUp(t.slotStillHeld), t.gatesUnderSlot())
	default:
		rest = t.rebootGates()
	}
	m.start(t.e, slices.Concat(givingUp(t.commandBack, t.stepEnded, t.nomadBack), rest)...)
	if m.now.At.Sub(note.Renewed) > noteLasts {
		t.e.fail(GaveUp("the agent was stopped for too long to carry on with the reboot"))
		return
	}
	m.Say(notice(codeCarriedOn, "carrying on with the reboot after a restart of the agent"))
}

// commandBack keeps a reboot from going on for a command that was interrupted meanwhile.
func (t *turn) commandBack() (bool, error) {
	if t.orphaned && t.dueOrWake(t.e.since.Add(commandWait)) {
		return false, errors.New("its command did not come back after a restart of the agent")
	}
	return !t.orphaned, nil
}

func (t *turn) stepEnded() (bool, error) { return !t.stepUnderWay() || t.ShuttingDown(), nil }

// RejoinReboot hands a reboot that has outlived a restart back to its command.
func (m *Machine) RejoinReboot() *Errand {
	t := m.rebootErrand()
	if t == nil || !t.orphaned {
		return &Errand{Done: true, Err: GaveUp("the agent was restarted, and undoes what it had begun; see `drainhold status`")}
	}
	t.orphaned = false
	return t.e
}

// RebootEvents returns the sequence number before the first event of a reboot that can be rejoined.
func (m *Machine) RebootEvents() uint64 {
	if m.mem.Reboot.ID == "" {
		return m.last
	}
	return m.mem.Reboot.After
}

// CallOffDetached gives up a reboot that has no command to interrupt.
func (m *Machine) CallOffDetached() {
	if t := m.rebootErrand(); t != nil && (t.detached || t.orphaned) {
		m.giveUpReboot(calledOffByResume)
	}
}

// giveUpReboot does so at whichever gate it waits, unless the host has been asked already.
func (m *Machine) giveUpReboot(reason GaveUp) {
	if t := m.rebootErrand(); t != nil && !m.RebootAsked() {
		t.e.fail(reason)
		t.e.since = m.now.At
		m.stepAgain()
	}
}

// Detached reports whether a reboot goes on without its command.
func (m *Machine) Detached() bool { return m.rebootErrand() != nil && m.reboot.detached }

// RebootAsked reports whether it is drainhold that has asked the host to reboot.
func (m *Machine) RebootAsked() bool { return m.rebooting() && m.mem.Slot.RebootAt != 0 }
