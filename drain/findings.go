package drain

import (
	"slices"
	"strings"
)

// finding is one witness's latest word on one allocation.
type finding struct {
	askedAt   Instant
	leftovers []Leftover
	// leftSince is when the witness first had leftovers after the allocation's end.
	leftSince         Instant
	doubt, note, loss string
}

func (f *finding) describe() string {
	if f.doubt != "" {
		return "unknown: " + f.doubt
	}
	whats := make([]string, len(f.leftovers))
	for i, leftover := range f.leftovers {
		whats[i] = leftover.What
	}
	return strings.Join(whats, ", ")
}

func (m *Machine) takeFindings(result Result) {
	action, found := result.Action, result.Findings
	source, ok := m.source(action.Source)
	if !ok {
		return
	}
	w := m.witnesses[source.Name]
	if action.key == askKey(source.Name) {
		w.triedAt = action.At
	}
	if action.Query.Census || (source.Local && !source.Census) {
		w.surveyedAt = action.At
	}
	if result.Err != nil {
		m.takeSilence(source, action, result.Err)
		return
	}
	if action.Query.Census {
		w.censusAt, w.leftovers, w.hazard = action.At, nil, found.Hazard
	}

	next := make(map[string]*finding, len(action.Query.Allocs))
	for _, alloc := range action.Query.Allocs {
		next[alloc.ID] = &finding{doubt: found.Doubts[alloc.ID], note: found.Notes[alloc.ID], loss: found.Losses[alloc.ID]}
	}
	for _, leftover := range found.Leftovers {
		if !slices.Contains(confirmations[:], leftover.Blocks) {
			leftover.Blocks = Removed
		}
		if leftover.AllocID == "" {
			w.leftovers = append(w.leftovers, leftover)
			continue
		}
		if next[leftover.AllocID] == nil {
			next[leftover.AllocID] = &finding{}
		}
		f := next[leftover.AllocID]
		f.leftovers = append(f.leftovers, leftover)
	}
	before := len(m.sorted)
	if source.Roll {
		m.takeRoll(action.At, found.Present)
	}
	for id, f := range next {
		if m.allocs[id] != nil || len(f.leftovers) > 0 {
			f.askedAt = action.At
			m.record(source, m.track(id), f)
		}
	}
	if len(m.sorted) != before {
		m.sort()
	}
}

// takeSilence puts in doubt all that a witness was asked, but not what it has confirmed.
func (m *Machine) takeSilence(source Source, action Action, err error) {
	for _, alloc := range action.Query.Allocs {
		switch t := m.allocs[alloc.ID]; {
		case t == nil || t.goneFrom(source):
		case t.overAt != 0 && slices.Contains(t.NeverIn, source.key()) && m.mayFallSilent(source, t):
			m.record(source, t, &finding{askedAt: action.At, note: source.Name + " no longer answers, but had nothing of it before its stop"})
		default:
			m.record(source, t, &finding{askedAt: action.At, doubt: err.Error()})
			// Silence that the drain has not caused may hide a later registration.
			if t.wanted() && !m.mayHaveSilenced(source) {
				t.setWitness(&t.NeverIn, source, false)
			}
		}
	}
}

func (m *Machine) takeRoll(askedAt Instant, present []string) {
	for _, t := range m.sorted {
		t.onRoll = false
	}
	for _, id := range present {
		if _, done := m.retired[id]; !done {
			t := m.track(id)
			t.onRoll, t.everSeen = true, true
		}
	}
	for _, t := range m.sorted {
		missing := max(t.hiddenAt, t.closedAt)
		t.dropped = !t.onRoll && !t.listed && (t.dropped || (missing != 0 && askedAt >= missing))
	}
}

// record stores a finding. It is the only way to "gone": a witness that could
// look has neither a leftover nor a doubt, and was asked after the allocation's end.
func (m *Machine) record(source Source, t *tracked, f *finding) {
	old := t.findings[source.Name]
	switch {
	case old == nil:
	case old.askedAt > f.askedAt:
		// A slow census was overtaken.
		return
	case old.askedAt >= t.overAt:
		f.leftSince = old.leftSince
	case old.leftSince != 0:
		f.leftSince = f.askedAt
	}
	// A leftover stays on record through a doubt, so that a witness that has seen
	// one keeps its say until it has seen it go.
	left := len(f.leftovers) > 0
	if f.doubt == "" || left {
		since(&f.leftSince, left, f.askedAt)
	}
	t.findings[source.Name] = f
	// A witness that has called it gone is not asked again, not even after a crash, so its loss is told first.
	lossUntold := false
	if f.loss != "" && m.run != nil && !m.run.Planned {
		m.run.watchDisk(t)
		lossUntold = !m.run.harmed(t, codeDiskLost)
	}
	t.unsaved = t.unsaved || (left && t.Stranger() && old == nil)

	end, empty := t.overAt, !left && f.doubt == "" && !lossUntold
	if source.Runner {
		end = t.closedAt
	}
	switch {
	case source.Runner && left && t.overAt == 0:
		t.setWitnesses(&t.GoneFrom, nil)
	case !empty:
		t.setWitness(&t.GoneFrom, source, false)
	case end != 0 && f.askedAt >= end:
		t.setWitness(&t.GoneFrom, source, true)
	case m.asksAhead(source, t) && t.allStarted():
		t.setWitness(&t.NeverIn, source, true)
	}
	if left {
		t.setWitness(&t.NeverIn, source, false)
	}
}
