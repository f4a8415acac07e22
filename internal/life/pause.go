package life

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// checksFailAfter is how long the checks may take to pass after a boot, before that pauses the roll.
const checksFailAfter = 2 * time.Minute

const noReplacement = "no_replacement"

// allowedHarms are the downtime that -allow-downtime accepts beforehand.
var allowedHarms = []string{noReplacement, "downtime"}

// pauseForHarms looks at a drain that has ended: a reboot's, or that of the shutdown which it asked for.
func (m *Machine) pauseForHarms(record Record) {
	if verdict := record.State.Verdict; verdict != nil {
		for _, harm := range verdict.Harms {
			m.pauseForHarm(record, harm)
		}
	}
}

// pauseForNewHarms does not wait for the verdict, by when the drain may be someone else's.
// Only a missing replacement does, since it may yet be placed.
func (m *Machine) pauseForNewHarms(events []drain.Event) {
	for _, e := range events {
		if e.Kind == drain.KindHarm && e.Code != noReplacement && e.Alloc != nil && m.record != nil && e.Drain == m.record.State.ID {
			m.pauseForHarm(*m.record, drain.Harm{Code: e.Code, Alloc: *e.Alloc, Message: e.Message})
		}
	}
}

func (m *Machine) pauseForHarm(record Record, harm drain.Harm) {
	note, state := &m.mem.Slot, record.State
	ofReboot := state.ID == note.DrainID || (state.Request.Shutdown && note.RebootAt != 0 && record.Boot == note.Boot)
	allowed := note.AllowsDowntime && slices.Contains(allowedHarms, harm.Code)
	if ofReboot && note.Held() && !note.PausedForHarm && !allowed {
		note.PausedForHarm, note.OwedPause = true, fmt.Sprintf("its reboot harmed %s: %s", harm.Alloc, harm.Message)
	}
}

// failCheck puts the return off, and pauses the roll if the node booted on its turn and has been unfit for long.
func (m *Machine) failCheck(wait string) {
	r, note := &m.returning, &m.mem.Slot
	r.unfitSince = cmp.Or(r.unfitSince, m.now.At)
	if note.Held() && note.Boot != m.boot && !note.PausedForChecks && m.now.At.Sub(r.unfitSince) >= checksFailAfter {
		note.PausedForChecks, note.OwedPause = true, cmp.Or(note.OwedPause, "it fails its boot checks, and waits for "+wait)
		m.stepAgain()
	}
	m.returnLater(wait)
}

// sendPause writes the pause that the node owes. No drain and no shutdown waits for it, but
// the slot is kept until it is written, so the next node cannot slip through.
func (m *Machine) sendPause() {
	note := &m.mem.Slot
	if note.OwedPause == "" {
		m.pausing = asker{}
		return
	}
	node, _ := m.rules.Node()
	result, ok := m.ask(&m.pausing, Action{Verb: PauseRoll, Slot: *note, NodeName: cmp.Or(node.Name, drain.ShortID(note.NodeID))})
	if !ok {
		return
	} else if m.slot.err = result.Err; result.Err != nil {
		m.pause(&m.pausing, slotErrorPause)
		return
	}
	m.emit(warning(codeRollPaused, "paused the roll of group "+note.Group+", because "+note.OwedPause+"; `drainhold fleet continue` resumes it"))
	note.OwedPause = ""
}

// GateWait says what a turn last told that it waits for, while it stands at that gate.
func (m *Machine) GateWait() string {
	for _, e := range m.errands {
		if e.takesSlot && !e.settling {
			return e.waitsFor
		}
	}
	return ""
}

// GateNews is GateWait without the slots' holders, or each turn would be news on every node that waits.
func (m *Machine) GateNews() string {
	if brief := waitingForSlot + slotsHeld(m.mem.Slot.Group); strings.HasPrefix(m.GateWait(), brief) {
		return brief
	}
	return m.GateWait()
}

const waitingForSlot = "waiting for a fleet slot: "

func slotsHeld(group string) string { return "the slots of group " + group + " are held" }

// SlotKept says why a slot that no command needs any more is still held.
func (m *Machine) SlotKept() string {
	if !m.mem.Slot.Held() || m.slotInUse() || m.Phase() != InService || (m.slot.err == nil && len(m.mem.SystemJobs)+len(m.mem.Stayed) == 0) {
		return ""
	}
	return "it keeps its slot: " + m.slotWaitsFor().Error()
}
