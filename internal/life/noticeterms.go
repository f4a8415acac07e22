package life

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// lastChance is the least time that a cloud's limit is taken to leave.
const lastChance = 10 * time.Second

// endOf returns when the drain for a notice ends, and whether the cloud takes the host then.
func (m *Machine) endOf(n NoticeNote) (end drain.Instant, taken bool) {
	cloud, from := m.settings.Cloud, max(n.DueAt, n.LateAt)
	switch {
	case n.ActsAt == drain.Never:
		return from.Add(cloud.DrainTimeout), false
	case n.ActsAt <= from && n.Kind != Preemption && !n.Begun:
		// Its window is open, and nobody knows when in it the cloud will act.
		return from.Add(min(cloud.DrainTimeout, m.settings.ShutdownTimeout)), false
	}
	return max(n.ActsAt, from.Add(lastChance)), n.fate() != runsOn
}

// noticeTerms returns the drain that the open notices ask for, if any does. The earliest limit binds.
func (m *Machine) noticeTerms() (terms drain.Request, wanted bool) {
	terms, first := drain.Request{Notice: true, ResumeAfterBoot: true, Message: "drainhold: the cloud has given notice"}, drain.Never
	for _, n := range m.mem.Notices {
		if !n.wantsDrain() || n.Boot != m.boot {
			continue
		}
		// Nothing starts again what stayed on a host that runs on, so that is emptied too.
		terms.Empty = terms.Empty || n.fate() != comesBack
		if end, taken := m.endOf(n); end < first {
			first, terms.CloudLimit = end, taken
		}
	}
	terms.Timeout = max(first.Sub(m.now.At), lastChance)
	return terms, first != drain.Never
}

// limitShutdown has the cloud's limit bind the shutdown's clock, whatever the notice's action is.
func (m *Machine) limitShutdown(limit drain.Instant) {
	for _, n := range m.mem.Notices {
		switch {
		case n.Boot != m.boot || n.Stage == Passed || n.fate() == runsOn:
		case n.Kind == Preemption:
			limit = min(limit, max(n.ActsAt, m.now.At.Add(lastChance)))
		case n.ActsAt > m.now.At.Add(lastChance):
			// From its time on, the shutdown is how the cloud goes about it.
			limit = min(limit, n.ActsAt)
		}
	}
	m.mem.Shutdown.Limit(limit)
}

// shutdownTerms is the drain of a host that is going down.
func (m *Machine) shutdownTerms() drain.Request {
	note := m.mem.Shutdown
	terms := drain.Request{
		Shutdown: true, Timeout: max(note.EndsAt.Sub(m.now.At), LeastTime), CloudLimit: note.EndsAt == note.CloudLimit, Message: "drainhold: the host is shutting down",
	}
	for _, n := range m.mem.Notices {
		terms.Empty = terms.Empty || (n.takesForGood(m.boot) && m.explainsShutdown(n))
	}
	return terms
}

// bindToNotices keeps the drain under way on the terms that the notices now ask for.
func (m *Machine) bindToNotices() {
	state, running := m.rules.Current()
	terms, wanted := m.noticeTerms()
	if m.ShuttingDown() {
		m.limitShutdown(drain.Never)
		terms, wanted = m.shutdownTerms(), true
	}
	// Near its end a drain is left alone, or the least time would be given again and again.
	end, now := state.From.Add(state.Request.Timeout), state.Request
	shift := m.now.At.Add(terms.Timeout).Sub(end)
	switch {
	case !running || (!now.Notice && !now.Shutdown) || now.Shutdown != terms.Shutdown:
	case !wanted && state.Before != nil && (!state.Before.Reboot || m.rebooting()):
		m.rules.CallOffShutdown(m.now.At)
		m.stepRules()
	case !wanted:
		m.abandon(drain.OutcomeCancelled, "the cloud's notice is over")
	case shift < -clockNoise, terms.Empty && !now.Empty, terms.CloudLimit && !now.CloudLimit && shift <= clockNoise,
		!terms.Shutdown && shift > clockNoise && terms.Timeout > lastChance:
		m.begin(m.now.At, state.ID, terms)
	}
}
