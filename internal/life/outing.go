package life

import (
	"fmt"
	"slices"

	"github.com/drainhold/drainhold/drain"
)

// StepsNote follows the steps of one outing: the time from the first cause that wants
// the node until it is in service again. However many drains that takes, each step runs once.
type StepsNote struct {
	// Outing is the ID of its first drain. Cause and Boot are that drain's.
	Outing string `json:"outing"`
	Cause  Cause  `json:"cause"`
	Boot   string `json:"boot"`
	// Drain is its newest drain. It is empty while a reboot has yet to begin one.
	Drain string `json:"drain,omitempty"`
	// Done names the steps that have had their turn, and PutOffs counts those that were given another.
	Done    []string `json:"done,omitempty"`
	PutOffs int      `json:"put_offs,omitempty"`
	// Objection is the last result that stops a reboot, or puts it off.
	Objection *StepResult `json:"objection,omitempty"`
	// Passed is set once it is too late for steps before the drain.
	Passed bool `json:"passed,omitempty"`
	// Touched is set once a step before the reboot was started, so that the verdict is old.
	Touched bool `json:"touched,omitempty"`
	// Owed is set if there is something for the steps after the return to undo, and Back once they are due.
	Owed bool `json:"owed,omitempty"`
	Back bool `json:"back,omitempty"`
	// Unfiled are the results that no drain's record has yet.
	Unfiled []StepResult `json:"unfiled,omitempty"`

	// Running may be of an earlier outing. Spent is a unit that has yet to be removed.
	Running StepRun `json:"running,omitzero"`
	Spent   string  `json:"spent,omitempty"`
}

func (n StepsNote) open() bool { return n.Outing != "" }

// pendingSteps returns those that have yet to have their turn, in the settings' order.
func (m *Machine) pendingSteps(when When) (pending []Step) {
	for _, step := range m.settings.Steps {
		if step.When == when && !slices.Contains(m.mem.Steps.Done, step.Name) {
			pending = append(pending, step)
		}
	}
	return pending
}

func (m *Machine) rebootHasOuting() bool {
	return m.rebootErrand() != nil && m.reboot.e.ask.ID == m.mem.Steps.Outing
}

func (m *Machine) openOuting(id string, cause Cause) {
	old := m.mem.Steps
	owed := old.Owed && len(m.pendingSteps(AfterReturn)) > 0
	m.mem.Steps = StepsNote{Outing: id, Cause: cause, Boot: m.boot, Owed: owed, Running: old.Running, Spent: old.Spent}
}

// postponeForSteps takes the drain under way into an outing, and has it wait for the steps.
// The drain decides how long it can.
func (m *Machine) postponeForSteps() {
	note, waitsFor := &m.mem.Steps, ""
	if state, running := m.rules.Current(); running && !state.Request.Monitor && (note.open() || len(m.settings.Steps) > 0) {
		m.joinOuting(state)
		if pending := m.pendingSteps(BeforeDrain); note.Running.exists() && note.Running.When != AfterReturn {
			waitsFor = note.Running.String()
		} else if len(pending) > 0 && !note.Passed {
			waitsFor = StepRun{Name: pending[0].Name}.String()
		}
	}
	m.rules.Postpone(waitsFor)
}

func (m *Machine) joinOuting(state drain.State) {
	note := &m.mem.Steps
	node, known := m.rules.Node()
	switch goesOn := note.open() && !note.Back; {
	case note.Drain == state.ID:
		return
	case goesOn && !known && !m.resident:
		// No agent was there to see whether the node has been in service since.
		return
	case goesOn && (m.rebootHasOuting() || !known || !node.Eligible || m.mem.Return.exists()):
	case state.Request.Shutdown:
		m.openOuting(state.ID, Shutdown)
	case state.Request.Notice:
		m.openOuting(state.ID, Cloud)
	default:
		m.openOuting(state.ID, Operator)
	}
	note.Drain = state.ID
}

// keepSteps runs the steps that no reboot waits for: those before any other drain, and those after the return.
func (m *Machine) keepSteps() {
	note := &m.mem.Steps
	if !note.open() {
		return
	}
	// A command's agent may be working on a copy of the journal.
	if m.resident || m.draining() {
		m.watchStep()
	}
	ours := m.record != nil && m.record.State.ID == note.Drain
	note.Owed = note.Owed || (ours && (m.record.State.Sent || m.record.State.Begun))
	if ours && !note.Passed {
		m.runBeforeDrain()
	}
	note.Back = note.Back || (m.mem.InService && !m.mem.Return.exists() && !m.draining() && len(m.Causes()) == 0 && !m.rebootHasOuting())
	if ours && len(note.Unfiled) > 0 {
		m.record.Steps, note.Unfiled = slices.Concat(m.record.Steps, note.Unfiled), nil
		m.saveRecord()
	}
	if !note.Back || !m.resident || m.stepUnderWay() {
		return
	}
	if pending := m.pendingSteps(AfterReturn); !note.Owed || len(pending) == 0 {
		*note = StepsNote{}
		m.stepAgain()
	} else if !m.draining() && len(m.Causes()) == 0 {
		m.startStep(pending[0])
	}
}

// runBeforeDrain goes on beside a drain that could not wait, but not beyond its end.
func (m *Machine) runBeforeDrain() {
	switch pending := m.pendingSteps(BeforeDrain); {
	case len(pending) == 0 || m.record.State.Verdict != nil:
		m.mem.Steps.Passed = true
		for _, step := range pending {
			m.tellStep(StepResult{
				Name: step.Name, When: step.When, Outcome: StepNotRun, StartedAt: m.now.Wall,
				Message: fmt.Sprintf("step %q was not run: the drain had ended before its turn", step.Name),
			})
		}
	case m.draining() && !m.stepUnderWay():
		m.startStep(pending[0])
	}
}

// stepsKeepSlot has the next node wait for this one's steps, whatever their results.
func (m *Machine) stepsKeepSlot() bool {
	note := m.mem.Steps
	return m.resident && (note.Running.exists() || (note.Owed && !m.rebootHasOuting() && len(m.pendingSteps(AfterReturn)) > 0))
}

// stepHoldsReturn keeps work off a host whose reboot was given up in the middle of, say, an upgrade.
func (m *Machine) stepHoldsReturn() bool {
	run := m.mem.Steps.Running
	if run.When == BeforeReboot {
		m.returning.wait = run.String() + " to end"
	}
	return run.When == BeforeReboot
}

// StepWait says which step is running, if any.
func (m *Machine) StepWait() string {
	if run := m.mem.Steps.Running; run.exists() {
		return run.String() + " is running"
	}
	return ""
}
