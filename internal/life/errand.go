package life

import (
	"errors"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// acceptWait is how long a refusal is waited for before the timeline starts.
	acceptWait       = 2 * time.Second
	detachAcceptWait = 30 * time.Second
	readRetry        = 300 * time.Millisecond
	// settleWait is how long a command waits for its slot to be given back.
	settleWait = 15 * time.Second
)

// Ask is a command's request for a drain.
type Ask struct {
	// ID is the drain's, unless it joins one.
	ID    string
	Terms drain.Request
	// At is when the command asked, and Node what it has read since.
	At   drain.Instant
	Node drain.Node
	// Detach waits until Nomad has accepted the drain.
	Detach bool
	// RequireRoom refuses the drain if any work has nowhere to go.
	RequireRoom bool
}

// Errand is one command's way through its gates. Only the machine changes it.
type Errand struct {
	Done bool
	Err  error
	// Detached is set once it goes on without its command.
	Detached bool
	// Ticket is for a drain, and Event records a resume.
	Ticket Ticket
	Event  drain.Event

	ask Ask
	// gates are those still ahead, and since is when it reached the first of them.
	gates []gate
	since drain.Instant
	asker
	// undo, if set, replaces the gates after a failure.
	undo gate
	// takesSlot is set for a turn, and usesSlot while its slot must not be given back.
	takesSlot, usesSlot bool
	// resuming is set while it is ending Nomad's drain, and settling while it waits for the slot's release.
	resuming, settling bool
	// forNotice is the key of the notice that it serves, in place of a command.
	forNotice string
	// waitsFor is what it has told of its wait at the present gate.
	waitsFor string
}

// A gate does what it can to let an errand pass. It may make it wait, or refuse it.
type gate func() (open bool, refusal error)

func (m *Machine) start(e *Errand, gates ...gate) *Errand {
	e.gates, e.since = gates, m.now.At
	m.errands = append(m.errands, e)
	return e
}

func (m *Machine) runErrands() {
	for _, e := range m.errands {
		for len(e.gates) > 0 {
			open, refusal := e.gates[0]()
			if refusal != nil {
				e.fail(refusal)
			} else if !open {
				break
			} else {
				e.gates, e.asker, e.waitsFor = e.gates[1:], asker{}, ""
			}
			e.since = m.now.At
			m.stepAgain()
		}
		e.Done = len(e.gates) == 0
	}
	m.errands = slices.DeleteFunc(m.errands, func(e *Errand) bool { return e.Done })
}

func (e *Errand) fail(err error) {
	if e.settling {
		return
	}
	e.Err, e.gates, e.asker, e.usesSlot, e.resuming = err, nil, asker{}, false, false
	if e.undo != nil {
		e.gates, e.settling = []gate{e.undo}, true
	}
}

// Withdraw ends an errand whose command has gone.
func (m *Machine) Withdraw(e *Errand) {
	switch {
	case e.Done || e.Detached || (e.takesSlot && e.settling):
	case e.takesSlot:
		e.fail(GaveUp("the command was interrupted"))
		e.since = m.now.At
	case e.settling:
		e.gates = nil
	default:
		// Its first gate has sent a request.
		e.fail(ErrUnconfirmed)
	}
}

func (m *Machine) resuming() bool {
	return slices.ContainsFunc(m.errands, func(e *Errand) bool { return e.resuming })
}

func (m *Machine) takingTurn() bool {
	return slices.ContainsFunc(m.errands, func(e *Errand) bool { return e.takesSlot })
}

func (m *Machine) settling() bool {
	return slices.ContainsFunc(m.errands, func(e *Errand) bool { return e.settling })
}

// answer records an event, and returns it as the journal will have it.
func (m *Machine) answer(event drain.Event) drain.Event {
	m.emit(event)
	event.Seq, event.Time = m.last, m.now.Wall
	return event
}

// query asks until there is an answer, and rides out passing errors.
func (m *Machine) query(e *Errand, action Action) (Result, bool, error) {
	result, ok := m.ask(&e.asker, action)
	switch {
	case result.Err == nil:
		return result, ok, nil
	case result.Final || m.now.At.Sub(e.since) >= callTimeout:
		return result, false, result.Err
	}
	m.pause(&e.asker, readRetry)
	return result, false, nil
}

// Join has a request join the drain under way, if there is one.
func (m *Machine) Join(terms drain.Request) (Ticket, bool) {
	if !m.draining() {
		return Ticket{}, false
	}
	return m.begin(m.now.At, "", terms), true
}

// Drain starts a drain on request.
func (m *Machine) Drain(ask Ask) *Errand {
	e := &Errand{ask: ask}
	return m.start(e, append(m.roomGate(e, false), func() (bool, error) { return true, m.beginAsked(e) }, func() (bool, error) { return m.accepted(e) })...)
}

// roomGate is empty for an errand that goes ahead without room.
func (m *Machine) roomGate(e *Errand, beforeSlot bool) []gate {
	if terms := e.ask.Terms; !e.ask.RequireRoom && (!terms.Reboot || terms.AllowDowntime) {
		return nil
	}
	return []gate{m.roomFound(e, beforeSlot)}
}

// beginAsked carries an interrupted drain on if it still stands, and else starts a new one.
func (m *Machine) beginAsked(e *Errand) error {
	node, asked := e.ask.Node, e.ask.At
	if m.Interrupted() && m.record.State.Begun && !node.Draining && (node.Eligible || (node.Cancelled && !m.record.State.Closing)) {
		m.closeRecord(drain.OutcomeCancelled, "someone ended the drain while drainhold was not running")
	}
	interrupted := m.Interrupted()
	if m.takeUp(); m.draining() {
		if asked = m.now.At; interrupted {
			m.Say(notice(codeCarriedOn, "carrying on with the drain that was interrupted"))
		}
	} else if e.ask.Terms.Monitor && !node.Draining && (node.Eligible || node.Cancelled || node.DrainStarted == 0) {
		// A drain that Nomad calls complete may still have work stopping, so the rules judge that one.
		return errors.New("no drain is under way on this node; start one with `drainhold drain`")
	}
	e.Ticket = m.begin(asked, e.ask.ID, e.ask.Terms)
	return nil
}

// accepted turns a drain that Nomad refuses outright into an error.
func (m *Machine) accepted(e *Errand) (bool, error) {
	state := m.record.State
	switch {
	case state.ID != e.Ticket.DrainID || state.Begun:
		return true, nil
	case state.Verdict != nil && state.Verdict.Outcome == drain.OutcomeRefused:
		return false, errors.New(state.Verdict.Reason)
	case !e.ask.Detach:
		return state.Verdict != nil || m.dueOrWake(e.since.Add(acceptWait)), nil
	case state.Verdict == nil && m.mem.Steps.Running.exists():
		// The agent begins the drain after the step, which the command need not see out.
		return true, nil
	case state.Verdict != nil || m.dueOrWake(e.since.Add(detachAcceptWait)):
		return false, ErrUnconfirmed
	}
	return false, nil
}
