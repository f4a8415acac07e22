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
	// surveyEvery spaces the looks at the host's side when nothing is awaited.
	surveyEvery = 30 * time.Second
	// optionalWait is how long a witness that holds nothing up is waited for.
	optionalWait = time.Second
	// quietFor is how long a source may be silent before that is worth a line.
	quietFor = 2 * time.Second
)

// witnessState is what is known of a witness apart from any one allocation.
type witnessState struct {
	// When the latest ask of each kind that it answered, or failed, was sent.
	answeredAt, censusAt, triedAt, surveyedAt Instant
}

func askKey(source string) callKey { return callKey{verb: Ask, subject: source} }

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
		return s.Roll && w.answeredAt != 0 && w.answeredAt == w.triedAt
	})
}

// rollTriedSince reports whether each roll has been read, or has failed, since a moment.
func (m *Machine) rollTriedSince(from Instant) bool {
	return !slices.ContainsFunc(m.sources, func(s Source) bool { return s.Roll && m.witnesses[s.Name].triedAt < from })
}

func (m *Machine) rollFailed() bool {
	return !m.rollTaken() && !slices.ContainsFunc(m.sources, func(s Source) bool {
		return s.Roll && m.witnesses[s.Name].triedAt == 0
	})
}

// active reports whether leftovers are being waited for or cleared.
func (m *Machine) active() bool { return m.run != nil || m.now < m.tidyUntil }

// watches reports whether a witness is kept asked. An idle node in service
// costs the servers nothing.
func (m *Machine) watches(source Source) bool { return source.Local || m.active() || !m.node.Eligible }

func (m *Machine) askWitnesses() {
	if m.listRead.gotAt == 0 {
		return
	}
	var known map[string]bool
	for _, source := range m.sources {
		key := askKey(source.Name)
		if m.busy(key) {
			continue
		}
		query, pause, needed := m.question(source)
		// A renewal does not sit out the back-off of a witness that has been failing.
		if renewal := m.call(key).doneAt < m.askFrom; !needed || (!renewal && !m.ready(key, pause)) {
			continue
		}
		if known == nil {
			known = make(map[string]bool, len(m.sorted))
			for _, t := range m.sorted {
				known[t.ID] = true
			}
		}
		query.Known = known
		timeout := witnessTimeout
		if !source.Local {
			timeout = nomadTimeout
		}
		m.issue(key, Action{Source: source.Name, Query: query, Timeout: timeout})
	}
}

// question works out what a witness is to be asked, and how long after its last answer.
func (m *Machine) question(source Source) (query Query, pause time.Duration, needed bool) {
	w := m.witnesses[source.Name]
	renew := w.triedAt < m.askFrom
	if !renew && !m.watches(source) {
		return Query{}, 0, false
	}
	survey := source.Local && (renew || w.surveyedAt == 0 || m.due(w.surveyedAt.Add(surveyEvery)))
	query.Census = source.Census && (survey || w.censusAt < m.censusFrom())

	pause = surveyEvery
	for _, t := range m.sorted {
		if !m.concerns(source, t) {
			continue
		}
		if wait, open := m.openQuestion(source, t); open {
			pause = min(pause, wait)
		} else if !survey || (!source.Census && t.overAt == 0) {
			continue
		}
		query.Allocs = append(query.Allocs, t.Alloc)
	}
	if survey || query.Census {
		pause = 0
	}
	return query, pause, query.Census || len(query.Allocs) > 0
}

// censusFrom is the moment since which a census must have been taken. A remote
// one reads the whole cluster's registry, so a drain takes it once.
func (m *Machine) censusFrom() Instant {
	switch {
	case m.run != nil:
		return m.run.resumedAt
	case m.active():
		return max(m.askFrom, m.outSince)
	}
	return max(1, m.outSince)
}

// openQuestion reports whether a witness's word on an allocation is missing or
// bad, and how long to leave between asks.
func (m *Machine) openQuestion(source Source, t *tracked) (time.Duration, bool) {
	from := t.overAt
	if from == 0 {
		if m.run == nil || !slices.Contains(source.Confirms, Stopped) || !m.overdue(t) {
			return 0, false
		}
		from = t.unwantedAt.Add(t.stopTime() + overdueAfter)
	}
	f := t.findings[source.Name]
	switch {
	case f == nil || f.askedAt < max(from, m.askFrom):
		return 0, true
	case f.doubt == "" && len(f.leftovers) == 0:
		return 0, false
	case !m.active():
		return surveyEvery, true
	case source.Local && f.doubt == "":
		return min(max(f.askedAt.Sub(from)/10, quickestPoll), slowestLocalPoll), true
	}
	return min(max(f.askedAt.Sub(from)/10, quickestPoll), slowestRemotePoll), true
}

func (m *Machine) takeFindings(result Result) {
	action := result.Action
	source, ok := m.source(action.Source)
	if !ok {
		return
	}
	w := m.witnesses[source.Name]
	w.triedAt = action.At
	if source.Local && (action.Query.Census || !source.Census) {
		w.surveyedAt = action.At
	}

	next := make(map[string]*finding, len(action.Query.Allocs))
	for _, alloc := range action.Query.Allocs {
		next[alloc.ID] = &finding{doubt: result.Findings.Doubts[alloc.ID], note: result.Findings.Notes[alloc.ID]}
		if result.Err != nil {
			next[alloc.ID].doubt = result.Err.Error()
		}
	}
	before := len(m.sorted)
	if result.Err == nil {
		w.answeredAt = action.At
		if action.Query.Census {
			w.censusAt = action.At
		}
		for _, leftover := range result.Findings.Leftovers {
			if !slices.Contains(confirmations[:], leftover.Blocks) {
				leftover.Blocks = Removed
			}
			if next[leftover.AllocID] == nil {
				next[leftover.AllocID] = &finding{}
			}
			f := next[leftover.AllocID]
			f.leftovers = append(f.leftovers, leftover)
		}
		m.takeRoll(source, result.Findings.Present)
	}
	for id, f := range next {
		if m.allocs[id] != nil || len(f.leftovers) > 0 {
			m.track(id).note(source.Name, action.At, f)
		}
	}
	if len(m.sorted) != before {
		m.sort()
	}
}

func (m *Machine) takeRoll(source Source, present []string) {
	if !source.Roll {
		return
	}
	for _, t := range m.sorted {
		t.onRoll = false
	}
	for _, id := range present {
		m.track(id).onRoll = true
	}
}

// note stores a finding. A leftover stays on record through a doubt, so that a
// witness that has seen one keeps its say until it has seen it go.
func (t *tracked) note(source string, askedAt Instant, f *finding) {
	f.askedAt = askedAt
	if old := t.findings[source]; old != nil && old.askedAt >= t.overAt {
		f.leftSince = old.leftSince
	} else if old != nil && old.leftSince != 0 {
		f.leftSince = askedAt
	}
	if f.doubt == "" || len(f.leftovers) > 0 {
		since(&f.leftSince, len(f.leftovers) > 0, askedAt)
	}
	t.findings[source] = f
}

// witnessTrouble says why a witness is not answering, if it is not.
func (m *Machine) witnessTrouble(source Source) string {
	c := m.calls[askKey(source.Name)]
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
	return !slices.ContainsFunc(m.sources, func(s Source) bool {
		c := m.calls[askKey(s.Name)]
		return c != nil && c.issuedAt != 0
	})
}
