package life

import (
	"slices"

	"github.com/drainhold/drainhold/drain"
)

// Cause is something that wants the node out of service.
type Cause string

// The causes.
const (
	// Operator: a drain on request. It lasts until the drain ends; with
	// -resume-after-boot, until the next boot. Any other drain on request also
	// cancels the return, so that only its operator puts the node back.
	Operator Cause = "operator"
	// Rebooting: `drainhold reboot`, from its drain to the next boot, unless it gives up.
	Rebooting Cause = "reboot"
	// Shutdown: the host's, until the next boot, unless it is called off. Its limit binds all others.
	Shutdown Cause = "shutdown"
	// Cloud: a [Notice], from when it is due until it is withdrawn, has passed or is overruled.
	Cloud Cause = "cloud"
)

// Causes returns those that are open.
func (m *Machine) Causes() (open []Cause) {
	state, running := m.rules.Current()
	asked := running && !state.Request.Shutdown && (!state.Request.Notice || (state.Before != nil && !state.Before.Reboot))
	onRequest := asked && (state.ID != m.mem.Slot.DrainID || state.ID == m.mem.UntilBoot || !state.Request.ResumeAfterBoot)
	if onRequest || (m.mem.Return.UntilBoot && m.mem.Return.Boot == m.boot) {
		open = append(open, Operator)
	}
	if m.rebooting() {
		open = append(open, Rebooting)
	}
	if m.ShuttingDown() {
		open = append(open, Shutdown)
	}
	if slices.ContainsFunc(m.mem.Notices, NoticeNote.WantsOut) {
		open = append(open, Cloud)
	}
	return open
}

func (m *Machine) rebooting() bool { return m.mem.Slot.DrainID != "" && m.mem.Slot.Boot == m.boot }

// ShuttingDown reports whether the host's shutdown is under way.
func (m *Machine) ShuttingDown() bool { return m.mem.Shutdown.UnderWay(m.boot, m.now.At) }

func (m *Machine) draining() bool {
	_, running := m.rules.Current()
	return running
}

// Phase is where the node stands in its life. It follows from the notes, the
// causes and the commands under way, and is not stored.
type Phase string

// The phases.
const (
	// InService: nothing keeps work off the node, as far as is known.
	InService Phase = "in service"
	// AtGate: a command waits for the window or for a slot.
	AtGate Phase = "at a gate"
	// Draining: a drain is under way, and the host stays up.
	Draining Phase = "draining"
	// Out: the node takes no work, and it is not for drainhold to change that now.
	Out Phase = "out"
	// GoingDown: the host is shutting down, with or without a drain still under way.
	GoingDown Phase = "going down"
	// Returning: no cause is left, and drainhold is undoing its own change.
	Returning Phase = "returning"
)

// Phase returns the present one.
func (m *Machine) Phase() Phase {
	node, known := m.rules.Node()
	switch {
	case m.ShuttingDown():
		return GoingDown
	case m.draining():
		return Draining
	case len(m.Causes()) > 0:
		return Out
	case m.mem.Return.exists() && m.resident:
		return Returning
	case slices.ContainsFunc(m.errands, func(e *Errand) bool { return e.takesSlot && e.Ticket.DrainID == "" }):
		return AtGate
	case known && !node.Eligible:
		return Out
	}
	return InService
}

// handlePhase runs the present phase's handler. What a handler had under way in
// an earlier phase is dropped, so that no answer from then is acted on now.
func (m *Machine) handlePhase() {
	if phase := m.Phase(); phase != m.phase {
		m.phase, m.returning, m.goingDown = phase, returning{since: m.now.At}, goingDown{lastSign: m.now.At, doubted: m.goingDown.doubted && phase == GoingDown}
	}
	switch m.phase {
	case GoingDown:
		m.watchShutdown()
	case Returning:
		if !m.stepHoldsReturn() {
			m.comeBack()
		}
	case InService, AtGate, Draining, Out:
	}
	if m.Phase() != m.phase {
		m.stepAgain()
	}
}

func inService(node drain.Node) bool { return node.Ready && node.Eligible && !node.Draining }

// noteService takes note of what others have done to the node.
func (m *Machine) noteService() {
	node, known := m.rules.Node()
	if !known || m.deaf || m.draining() {
		return
	}
	m.dropOvertakenReturn(node)
	switch {
	case !node.Eligible || m.mem.InService || !m.resident:
	case m.forgotten(node) && m.Phase() == Returning:
		// The return says what becomes of it.
	default:
		if r := m.record; r != nil && r.State.Begun && r.State.ID != m.mem.BackFrom && node.DrainStarted == 0 && node.Toggles == 0 {
			m.Say(warning(codeNodeForgotten, "the servers had forgotten the node, and with it its drain; drain it again if it is to stay out"))
		}
		m.becomeInService()
		m.Say(notice(codeInService, "node "+node.Name+" is in service"))
	}
}

func (m *Machine) becomeInService() {
	if m.mem.InService = true; m.record != nil {
		m.mem.BackFrom = m.record.State.ID
	}
}
