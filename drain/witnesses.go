package drain

import (
	"slices"
	"time"
)

const (
	// A witness with a leftover is asked again after a tenth of the time that
	// it has had it, within these bounds.
	quickestPoll      = 40 * time.Millisecond
	slowestLocalPoll  = 100 * time.Millisecond
	slowestRemotePoll = time.Second
	// surveyEvery spaces the looks at the host's side, and the questions about
	// ended allocations, when nothing is awaited.
	surveyEvery = 30 * time.Second
	// optionalWait is how long a witness that holds nothing up is waited for,
	// and optionalCensusWait how long its search for strangers.
	optionalWait       = time.Second
	optionalCensusWait = 3 * time.Second
	// quietFor is how long a source may be silent before that is worth a line.
	quietFor = 2 * time.Second
)

// witnessState is what is known of a witness apart from any one allocation.
type witnessState struct {
	// When the latest ask was sent that it answered or failed, that was a census
	// or a survey of the host, and that was a census which worked.
	triedAt, surveyedAt, censusAt Instant
	// leftovers are those of the whole node, and hazard is [Findings.Hazard].
	leftovers []Leftover
	hazard    string
	// server is the allocation that is known to answer for it.
	server *tracked
}

func (s Source) covers(a Alloc) bool { return s.Covers != nil && s.Covers(a) }

// mustAnswer reports whether the node cannot be clear without the witness's census.
func (s Source) mustAnswer() bool {
	return s.Required || (s.Local && s.Census && !s.Advisory && s.covers(Alloc{}))
}

// findsAll reports whether each drain's census finds an allocation's leftovers
// with no record of it.
func (s Source) findsAll() bool { return s.Required && s.covers(Alloc{}) }

func askKey(source string) callKey { return callKey{verb: Ask, subject: source} }

// censusKey gives a remote census a call of its own: it can be slow or fail
// without that touching the answers about single allocations.
func (s Source) censusKey() callKey {
	if s.Local {
		return askKey(s.Name)
	}
	return callKey{verb: Ask, subject: s.Name, which: "census"}
}

func (m *Machine) source(name string) (Source, bool) {
	i := slices.IndexFunc(m.sources, func(s Source) bool { return s.Name == name })
	if i < 0 {
		return Source{}, false
	}
	return m.sources[i], true
}

// rollTaken reports whether the client's own roll of allocations is at hand.
func (m *Machine) rollTaken() bool {
	return slices.ContainsFunc(m.sources, func(s Source) bool {
		w := m.witnesses[s.Name]
		return s.Roll && w.censusAt != 0 && w.censusAt == w.triedAt
	})
}

// rollTriedSince reports whether each roll has been read, or has failed, since a moment.
func (m *Machine) rollTriedSince(from Instant) bool {
	return !slices.ContainsFunc(m.sources, func(s Source) bool { return s.Roll && m.witnesses[s.Name].triedAt < from })
}

func (m *Machine) rollFailed() bool { return !m.rollTaken() && m.rollTriedSince(1) }

// active reports whether leftovers are being waited for or cleared.
func (m *Machine) active() bool { return m.run != nil || m.now < m.tidyUntil }

// watches reports whether a witness is asked without delay. On an idle node in
// service the remote ones are asked seldom, and about many allocations at once.
func (m *Machine) watches(source Source) bool { return source.Local || m.active() || !m.node.Eligible }

func (m *Machine) askWitnesses() {
	// The node's record tells a witness whether its system is in use.
	if m.listRead.gotAt == 0 || m.nodeRead.gotAt == 0 {
		return
	}
	ask := func(source Source, key callKey, question func(Source) (Query, time.Duration)) {
		if m.busy(key) {
			return
		}
		query, pause := question(source)
		if !query.Census && len(query.Allocs) == 0 {
			return
		}
		// A renewal does not sit out the back-off of a witness that has been failing.
		if m.call(key).doneAt >= m.askFrom && !m.readyOrWake(key, pause) {
			return
		}
		query.Known = m.knownIDs()
		timeout := witnessTimeout
		if !source.Local {
			timeout = nomadTimeout
		}
		m.issue(key, Action{Source: source.Name, Query: query, Timeout: timeout})
	}
	for _, source := range m.sources {
		ask(source, askKey(source.Name), m.question)
		if source.Census && !source.Local {
			ask(source, source.censusKey(), m.remoteCensus)
		}
	}
}

// question works out what a witness is to be asked, and how long after its last answer.
func (m *Machine) question(source Source) (query Query, pause time.Duration) {
	w := m.witnesses[source.Name]
	prompt := m.watches(source) || w.triedAt < m.askFrom
	survey := source.Local && (w.surveyedAt == 0 || w.surveyedAt < m.askFrom || m.dueOrWake(w.surveyedAt.Add(surveyEvery)) ||
		(w.censusAt < w.surveyedAt && m.outSince != 0 && source.mustAnswer()))
	query.Census = source.Census && survey

	pause = surveyEvery
	for _, t := range m.sorted {
		wait, open := m.openQuestion(source, t)
		switch {
		case open && !prompt && (source.Advisory || (source.findsAll() && !t.listed && (t.Status.Final() || t.seenLeft(source)))):
			continue
		case open && prompt:
			pause = min(pause, wait)
		case !open && (!survey || !m.concerns(source, t) || (!source.Census && t.overAt == 0)):
			continue
		}
		query.Allocs = append(query.Allocs, t.Alloc)
	}
	if survey {
		pause = 0
	}
	return query, pause
}

// remoteCensus may read a whole cluster's registry, so a drain takes it once.
func (m *Machine) remoteCensus(source Source) (Query, time.Duration) {
	w := m.witnesses[source.Name]
	switch renew := w.surveyedAt < m.askFrom; {
	case !renew && !m.watches(source):
	case w.censusAt < m.censusFrom():
		return Query{Census: true}, 0
	case len(w.leftovers) > 0 && m.active():
		return Query{Census: true}, slowestRemotePoll
	case len(w.leftovers) > 0:
		return Query{Census: true}, surveyEvery
	}
	return Query{}, 0
}

// censusFrom is the moment since which a census must have been taken.
func (m *Machine) censusFrom() Instant {
	switch {
	case m.run != nil:
		return m.run.resumedAt
	case m.active():
		return max(m.tidyFrom, m.outSince)
	}
	return max(1, m.outSince)
}

// openQuestion reports whether a witness's word on an allocation is missing or
// bad, and how long to leave between asks. What it has confirmed is not asked again.
func (m *Machine) openQuestion(source Source, t *tracked) (time.Duration, bool) {
	from, f := t.overAt, t.findings[source.Name]
	switch {
	case source.Runner && t.awaitsRunner():
		from = t.closedAt
	case !m.concerns(source, t):
		return 0, false
	case from != 0 && t.goneFrom(source):
		// A replacement's health can change after it was seen.
		return 0, source.OnRequest && m.proof.from != 0 && (f == nil || f.askedAt < m.proof.from)
	case from != 0:
	case slices.Contains(source.Confirms, Stopped) && m.stepsInFrom(t) != 0:
		from = m.stepsInFrom(t)
	case m.asksAhead(source, t):
		if from = max(m.outSince, m.aheadFrom, t.unwantedAt); !m.mayFallSilent(source, t) || t.unwantedAt == 0 {
			return 0, f == nil || f.askedAt < max(m.outSince, m.aheadFrom)
		}
	default:
		return 0, false
	}
	switch {
	case f == nil || f.askedAt < max(from, m.askFrom):
		return 0, true
	case f.doubt == "" && len(f.leftovers) == 0 && t.overAt == 0 && !source.Runner:
		return 0, false
	case !m.active():
		return surveyEvery, true
	case source.Local && f.doubt == "":
		return min(max(f.askedAt.Sub(from)/10, quickestPoll), slowestLocalPoll), true
	}
	return min(max(f.askedAt.Sub(from)/10, quickestPoll), slowestRemotePoll), true
}

// witnessTrouble says why a witness is not answering, if it is not.
func (m *Machine) witnessTrouble(source Source) string { return m.callTrouble(askKey(source.Name)) }

func (m *Machine) callTrouble(key callKey) string {
	c := m.calls[key]
	switch {
	case c == nil:
		return ""
	case c.err != nil:
		return c.err.Error()
	case c.issuedAt != 0 && m.now.Sub(c.issuedAt) >= quietFor:
		return "no answer for " + brief(m.now.Sub(c.issuedAt))
	}
	return ""
}

// Settled reports whether everything that [Machine.Refresh] asked for has been
// answered or has failed.
func (m *Machine) Settled() bool {
	if c := m.calls[readKey]; c != nil && c.err != nil && c.failingSince != 0 && c.doneAt >= m.readFrom {
		return true
	}
	if m.readAt() < m.readFrom || m.unproven() {
		return false
	}
	return !slices.ContainsFunc(m.sources, func(s Source) bool { return m.busy(askKey(s.Name)) || m.busy(s.censusKey()) })
}
