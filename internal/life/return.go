package life

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// A return that has to wait tries again after a quarter of its wait so far, within these.
const (
	firstReturnRetry = 500 * time.Millisecond
	lastReturnRetry  = 15 * time.Second
)

// returnState is the step that the return is at.
type returnState int

const (
	// looking reads the node, to see whether it is still drainhold's to put back.
	looking returnState = iota
	// endingDrain cancels a drain that is still open, so that its deadline forces nothing to stop.
	endingDrain
	// fencing keeps work off a node that has registered anew, as eligible.
	fencing
	// checking waits for the host to be fit for work.
	checking
	// lookingAgain reads the node once more, since the checks took time.
	lookingAgain
	// admitting makes it eligible.
	admitting
)

type returning struct {
	asker
	state returnState
	// unfitSince is when a check first failed.
	since, unfitSince drain.Instant
	// wait completes "waiting for".
	wait string
}

// ReturnWait completes "the node's return waits for", if it does.
func (m *Machine) ReturnWait() string { return m.returning.wait }

// comeBack undoes drainhold's own change to the node.
func (m *Machine) comeBack() {
	r := &m.returning
	steps := [...]struct {
		verb Verb
		wait string
	}{
		looking:      {ReadNode, "Nomad's servers"},
		endingDrain:  {EndDrain, "the end of the interrupted drain"},
		fencing:      {MakeIneligible, "Nomad to make the node ineligible"},
		checking:     {RunChecks, ""},
		lookingAgain: {ReadNode, "Nomad's servers"},
		admitting:    {MakeEligible, "Nomad to make the node eligible"},
	}
	for m.mem.Return.exists() && !m.resuming() {
		step := steps[r.state]
		result, ok := m.ask(&r.asker, Action{Verb: step.verb, Drivers: m.mem.Return.Drivers})
		switch {
		case !ok:
			return
		case result.Err != nil && r.state == checking:
			m.failCheck(result.Err.Error())
		case result.Err != nil:
			m.returnLater(fmt.Sprintf("%s (%v)", step.wait, result.Err))
		case step.verb == ReadNode:
			m.judgeReturn(result.Node)
		case r.state == checking:
			r.state = lookingAgain
		case r.state == admitting:
			m.endReturn(notice(codeReturned, "made the node eligible again"))
		default:
			r.state = looking
			m.pause(&r.asker, firstReturnRetry/10)
		}
	}
}

// judgeReturn chooses the next step from the node as the servers have it.
func (m *Machine) judgeReturn(node drain.Node) {
	r, note := &m.returning, &m.mem.Return
	switch {
	case node.Eligible && node.Mark != note.DrainID && note.Boot == m.boot && m.now.At < note.DoubtUntil:
		m.returnLater("a drain request that may still arrive")
	case node.Eligible && m.forgotten(node) && m.owesChecks():
		if !note.Fenced {
			m.Say(warning(codeNodeForgotten, "the servers had forgotten the node, and took it back as eligible; keeping new work off it until it is fit to return"))
		}
		r.state, note.Fenced = fencing, true
	case node.Eligible:
		m.endReturn(notice(codeReturned, "the node is eligible"))
	case !m.owns(node):
		m.endReturn(notice(codeStaysOut, "the node stays ineligible: someone else has drained it or ended its drain since"+withMessage(node)))
	case note.Shutdown && m.owesChecks() && !m.settings.ResumeAfterShutdown:
		m.endReturn(notice(codeStaysOut, "the node stays ineligible: boot.resume is off"))
	case node.Draining:
		r.state, note.Ended = endingDrain, true
	case r.state == lookingAgain || !m.owesChecks():
		r.state = admitting
		if alloc, _, stopping := m.rules.Stopping(m.now.At); stopping {
			m.returnLater(alloc.String() + " to stop")
		} else if m.rules.Freshness().Behind {
			m.returnLater("the list of allocations")
		}
	default:
		if r.state = checking; m.unfit(node) != "" {
			m.failCheck(m.unfit(node))
		}
	}
}

// unfit says what a node that has just booted lacks, short of the operator's checks.
func (m *Machine) unfit(node drain.Node) string {
	switch {
	case !node.Ready:
		return "the node to be ready"
	case m.rules.Freshness().Read == 0:
		return "the list of allocations"
	}
	for _, driver := range m.mem.Return.Drivers {
		if !slices.Contains(m.drivers, driver) {
			return "the " + driver + " driver to be healthy"
		}
	}
	for _, row := range m.rules.Snapshot(m.now.At).Rows {
		if row.Stopping {
			return row.String() + " to stop"
		}
	}
	return ""
}

func (m *Machine) returnLater(wait string) {
	r := &m.returning
	r.state, r.wait = looking, wait
	m.pause(&r.asker, min(max(m.now.At.Sub(r.since)/4, firstReturnRetry), lastReturnRetry))
}

func (m *Machine) endReturn(event drain.Event) {
	m.mem.Return, m.returning = ReturnNote{}, returning{}
	m.Say(event)
}

// withMessage ends a sentence about a node that is out of service.
func withMessage(node drain.Node) string {
	if node.Message == "" {
		return ""
	}
	return ", with the message \"" + node.Message + "\""
}
