package drain

import (
	"cmp"
	"slices"
	"time"
)

// This file decides whether the node is clear: it is if nothing is outstanding.
// A drain's verdict, the snapshot and the events between drains all ask here.

// unclearFor is how long a node that was clear may be in doubt before that is told.
const unclearFor = 5 * time.Second

// proof is the last two steps to "clear". Once nothing remains, the host is
// searched again, and after that the servers are read again.
type proof struct {
	// from is when nothing remained, and searchedAt when the search had ended.
	from, searchedAt Instant
}

// terms are those of the drain under way, or else of the last one for as long as
// the node is out of service because of it.
func (m *Machine) terms() Request {
	switch {
	case m.run != nil:
		return m.run.Request
	case m.last == nil || (m.last.owner().marked() && m.node.Mark != m.last.ID):
		return Request{}
	}
	return Request{IgnoreSystem: m.last.Request.IgnoreSystem, WaitReplacements: m.last.Request.WaitReplacements && !m.toldClear}
}

func (q Request) ignores(t *tracked) bool { return q.IgnoreSystem && t.Type == System }

// excuses reports whether a verdict need not wait for an allocation. One that stays
// is outstanding all the same, so the node is not clear.
func (q Request) excuses(t *tracked) bool { return q.ignores(t) || t.stays != "" }

// vacated reports whether every allocation that must leave is confirmed, and every search that must work has.
func (m *Machine) vacated() bool {
	terms := m.terms()
	return m.heardAt() != 0 && !m.nodeHasLeftovers() &&
		!slices.ContainsFunc(m.sorted, func(t *tracked) bool { return !terms.excuses(t) && !t.confirmed() }) &&
		!slices.ContainsFunc(m.sources, func(s Source) bool { return s.Required && m.witnesses[s.Name].censusAt < m.censusFrom() })
}

func (m *Machine) nodeHasLeftovers() bool {
	return slices.ContainsFunc(m.sources, func(s Source) bool { return !s.Advisory && len(m.witnesses[s.Name].leftovers) > 0 })
}

// advanceProof asks for whatever the proof still lacks. A witness's silence does
// not undo it: only something that remains does.
func (m *Machine) advanceProof() {
	if m.node.Eligible || m.node.Draining || !m.vacated() || (m.run != nil && !m.run.ordersSettled()) {
		m.proof = proof{}
		return
	}
	if m.proof.from == 0 {
		m.proof.from, m.askFrom = m.now, m.now
	}
	if m.proof.searchedAt == 0 && !slices.ContainsFunc(m.sources, m.awaitsSearch) {
		m.proof.searchedAt = m.now
	}
	m.readFrom = max(m.readFrom, m.proof.searchedAt)
}

// awaitsSearch reports whether a witness still owes its part of the proof.
func (m *Machine) awaitsSearch(source Source) bool {
	w, from := m.witnesses[source.Name], m.proof.from
	switch {
	case source.Local && source.mustAnswer():
		return w.censusAt < from
	case source.Local && source.Census:
		// One that is not in use may still find something, but its silence holds nothing up.
		return w.surveyedAt < from && (source.Roll || !m.dueOrWake(from.Add(optionalWait)))
	case source.Advisory:
		return m.advisorOwes(source) && !m.dueOrWake(from.Add(optionalWait))
	case source.OnRequest:
		return slices.ContainsFunc(m.sorted, func(t *tracked) bool { _, open := m.openQuestion(source, t); return open })
	}
	return m.awaitsCensus(source)
}

// awaitsCensus reports whether a remote census has yet to be tried, and is still waited for.
func (m *Machine) awaitsCensus(source Source) bool {
	return source.Census && !source.Local && m.witnesses[source.Name].surveyedAt < m.censusFrom() &&
		!m.dueOrWake(m.censusFrom().Add(optionalCensusWait))
}

func (m *Machine) advisorOwes(source Source) bool {
	return slices.ContainsFunc(m.sorted, func(t *tracked) bool {
		f := t.findings[source.Name]
		return t.overAt != 0 && m.concerns(source, t) && !t.goneFrom(source) && (f == nil || f.askedAt < t.overAt)
	})
}

func (m *Machine) proved() bool {
	at := m.proof.searchedAt
	return at != 0 && min(m.readAt(), m.placementsAt) >= at && (m.rollTaken() || m.wholeAt >= at)
}

func (m *Machine) clear() bool { return m.proved() && len(m.outstanding(m.terms())) == 0 }

// outstanding lists all that keeps the node from being clear.
func (m *Machine) outstanding(terms Request) []Outstanding {
	items := []Outstanding{}
	node := func(source string, state Answer, what string) {
		items = append(items, Outstanding{Source: source, State: state, What: what})
	}
	if trouble := m.serverTrouble(); trouble != "" {
		node("nomad", Unknown, trouble)
	}
	switch {
	case m.nodeRead.gotAt == 0:
	case m.node.Eligible:
		node("nomad", Left, "the node is eligible for new work")
	case m.node.Draining:
		node("nomad", Left, "Nomad's drain is still open")
	}
	for _, source := range m.sources {
		if what := m.silenceOf(source, terms); what != "" {
			node(source.Name, Unknown, what)
		}
		for _, leftover := range m.witnesses[source.Name].leftovers {
			if !source.Advisory {
				node(source.Name, Left, leftover.What)
			}
		}
	}
	for _, t := range m.sorted {
		if !terms.ignores(t) {
			items = append(items, m.outstandingOf(t)...)
		}
	}
	if len(items) == 0 && !m.proved() {
		node("nomad", Unknown, unfinishedProof)
	}
	if len(items) == 0 {
		return append(items, m.Freshness().Doubts(m.now)...)
	}
	return items
}

const unfinishedProof = "the final reads have not finished"

// silenceOf says what the whole node lacks of a witness, if anything.
func (m *Machine) silenceOf(source Source, terms Request) string {
	w, census := m.witnesses[source.Name], m.callTrouble(source.censusKey())
	switch {
	case m.listRead.gotAt == 0:
	case source.Roll && !m.rollTaken() && m.gap != "":
		return cmp.Or(census, "not asked yet") + "; and the servers' list may be incomplete: " + m.gap
	case source.Roll && !m.rollTaken() && m.wholeAt == 0, source.Required && w.censusAt < m.censusFrom():
		return cmp.Or(census, "not asked yet")
	case source.Local && source.mustAnswer() && (w.censusAt < w.surveyedAt || w.censusAt < m.proof.from) && census != "":
		return census
	}
	// Its silence may be the very reason that an allocation does not end.
	if trouble := m.witnessTrouble(source); trouble != "" && !source.Advisory &&
		slices.ContainsFunc(m.sorted, func(t *tracked) bool { return t.overAt == 0 && !terms.excuses(t) && m.concerns(source, t) }) {
		return trouble
	}
	return ""
}

func (m *Machine) outstandingOf(t *tracked) []Outstanding {
	if t.overAt == 0 {
		return []Outstanding{{Alloc: t.ref(), Source: "nomad", State: m.stateBeforeEnd(t), What: m.whyNotOver(t)}}
	}
	var items []Outstanding
	for _, source := range m.sources {
		if source.Advisory || t.goneFrom(source) || !m.concerns(source, t) {
			continue
		}
		add := func(state Answer, what string) {
			items = append(items, Outstanding{Alloc: t.ref(), Source: source.Name, State: state, What: what})
		}
		f := t.findings[source.Name]
		switch trouble := m.witnessTrouble(source); {
		case f != nil && f.doubt != "":
			add(Unknown, f.doubt)
		case f == nil || f.askedAt < t.overAt || len(f.leftovers) == 0:
			add(Unknown, cmp.Or(trouble, "not asked yet"))
		case trouble != "" && f.askedAt < m.askFrom:
			add(Unknown, trouble)
		default:
			for _, leftover := range f.leftovers {
				add(Left, leftover.What)
			}
		}
	}
	return items
}

// tellStanding says, between drains, when the node becomes clear or stops being so.
func (m *Machine) tellStanding() {
	switch {
	case m.outSince == 0:
	case !m.toldClear:
		if m.toldClear = m.clear(); m.toldClear {
			m.emit(Event{Kind: KindNotice, Code: codeClear, Message: "the node is clear"})
		}
	default:
		// Without the servers nobody could be told, and their silence alone changes nothing here.
		items := slices.DeleteFunc(m.outstanding(m.terms()), func(o Outstanding) bool {
			return o.Alloc == nil && o.State == Unknown && (o.Source == "nomad" || o.Source == hostSource)
		})
		if since(&m.unclearAt, len(items) > 0, m.now); len(items) > 0 && m.dueOrWake(m.unclearAt.Add(unclearFor)) {
			m.toldClear, m.unclearAt = false, 0
			m.emit(Event{Kind: KindWarning, Code: codeNotClear, Alloc: items[0].Alloc, Source: items[0].Source,
				Message: "the node is no longer clear: " + items[0].What})
		}
	}
}
