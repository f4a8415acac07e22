package life

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// clearLasts is how long a shutdown's "clear" is trusted without a new drain.
	clearLasts = 90 * time.Second
	// calledOffAfter is how long the host must show no sign of a shutdown before
	// one whose cancellation was not heard counts as cancelled.
	calledOffAfter = 15 * time.Second
	findNomadEvery = 250 * time.Millisecond
)

// goingDown is the watch on a shutdown.
type goingDown struct {
	nomad, host asker
	// lastSign is when the host last showed it, or could not be asked.
	lastSign drain.Instant
	// doubted is set if logind has called it off, which it also does when another has overtaken it.
	doubted bool
}

// HoldShutdown starts the shutdown's drain, or joins it. The clock is the one
// that a hook has started, if any.
func (m *Machine) HoldShutdown(id string, asked drain.Instant, clock ShutdownNote) Ticket {
	m.takeUp()
	// What the host said before this call may be about an earlier shutdown.
	m.goingDown = goingDown{lastSign: m.now.At}
	limit := drain.Never
	// The cloud does not time a reboot that the host has asked for.
	if cloud := m.settings.Cloud; cloud.ShutdownLimit > 0 && (!m.rebooting() || m.mem.Slot.RebootAt == 0) {
		limit = asked.Add(cloud.ShutdownLimit)
	}
	switch {
	case m.ShuttingDown():
	case clock.UnderWay(m.boot, m.now.At):
		m.mem.Shutdown = clock
	default:
		m.mem.Shutdown = ShutdownNote{Boot: m.boot, EndsAt: asked.Add(m.settings.ShutdownTimeout)}
	}
	if m.limitShutdown(limit); m.shutdownDrainStands() {
		return m.record.Ticket()
	}
	return m.begin(m.now.At, id, m.shutdownTerms())
}

// shutdownDrainStands reports whether the shutdown's drain can answer for a second caller.
func (m *Machine) shutdownDrainStands() bool {
	if m.record == nil || m.record.State.ID != m.mem.Shutdown.DrainID {
		return false
	}
	verdict := m.record.State.Verdict
	if verdict == nil {
		// The clock has a copy, but a disk that hung may have lost that the shutdown joined.
		return m.record.State.Request.Shutdown
	} else if !verdict.Done() {
		return verdict.Outcome != drain.OutcomeCancelled
	}
	node, known := m.rules.Node()
	return m.now.At < m.mem.Shutdown.HeldUntil.Add(clearLasts) && (!known || !node.Eligible)
}

// Holds reports whether the shutdown still waits for a drain.
func (m *Machine) Holds(ticket Ticket) bool {
	state, running := m.rules.Current()
	return running && state.ID == ticket.DrainID && m.ShuttingDown()
}

func (m *Machine) noteShutdownDrain() {
	if state, note := m.record.State, &m.mem.Shutdown; m.ShuttingDown() && state.Request.Shutdown {
		if note.DrainID, note.HeldUntil = state.ID, 0; state.Verdict != nil {
			note.HeldUntil = m.now.At
		}
	}
}

// DoubtShutdown takes logind's word that the shutdown is off. Only systemd's settles it.
func (m *Machine) DoubtShutdown() {
	m.goingDown.doubted, m.goingDown.host = m.ShuttingDown(), asker{}
}

// watchShutdown ends the hold early if Nomad's agent is gone, and undoes a
// shutdown that systemd says is not happening.
func (m *Machine) watchShutdown() {
	watch := &m.goingDown
	if m.draining() {
		if found, ok := m.ask(&watch.nomad, Action{Verb: FindNomad}); found.NomadGone {
			m.abandon(drain.OutcomeUnreachable, "Nomad's agent is not running; the rest is left to the sweep")
		} else if ok {
			m.pause(&watch.nomad, findNomadEvery)
		}
	}
	if !m.resident || (!watch.doubted && !m.dueOrWake(watch.lastSign.Add(calledOffAfter/3))) {
		return
	}
	host, ok := m.ask(&watch.host, Action{Verb: AskHost})
	switch {
	case !ok:
		return
	case host.Err != nil || host.GoingDown:
		watch.lastSign, watch.doubted = m.now.At, watch.doubted && host.Err != nil
	case watch.doubted || m.now.At.Sub(watch.lastSign) > calledOffAfter:
		m.callOffShutdown()
	}
	m.pause(&watch.host, time.Second)
}

func (m *Machine) callOffShutdown() {
	if m.draining() {
		m.noteLate()
	}
	if terms, wanted := m.noticeTerms(); wanted && m.draining() {
		m.begin(m.now.At, "", terms)
	} else {
		m.rules.CallOffShutdown(m.now.At)
		m.stepRules()
	}
	m.mem.Shutdown = ShutdownNote{}
	m.emit(notice(codeShutdownCancelled, "the shutdown was called off"))
}
