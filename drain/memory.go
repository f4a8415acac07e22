package drain

import (
	"cmp"
	"slices"
	"time"
)

// mostKept bounds the allocations that are kept only because a witness has yet
// to call them gone.
const mostKept = 5000

const lazySaveEvery = 5 * time.Second

// key is the witness's name in [Alloc.GoneFrom] and [Alloc.NeverIn].
func (s Source) key() string {
	if s.Basis == "" {
		return s.Name
	}
	return s.Name + "@" + s.Basis
}

func (t *tracked) goneFrom(source Source) bool { return slices.Contains(t.GoneFrom, source.key()) }

// setWitness adds a witness to one of the allocation's lists, or removes it.
func (t *tracked) setWitness(list *[]string, source Source, member bool) {
	if slices.Contains(*list, source.key()) == member {
		return
	}
	// Calls under way share the old list.
	others := slices.DeleteFunc(slices.Clone(*list), func(key string) bool { return key == source.key() })
	if member {
		others = append(others, source.key())
	}
	t.setWitnesses(list, others)
}

func (t *tracked) setWitnesses(list *[]string, keys []string) {
	if !slices.Equal(*list, keys) {
		*list, t.unsaved = keys, true
	}
}

// saveAllocs hands the journal each allocation that has changed. A write costs more the larger
// the journal is. So on a heavy node in service only a new allocation, which a sweep needs, is saved at once.
func (m *Machine) saveAllocs() {
	if m.heavy && m.outSince == 0 && !slices.ContainsFunc(m.sorted, func(t *tracked) bool { return t.unsaved && !t.journalled }) &&
		(!slices.ContainsFunc(m.sorted, func(t *tracked) bool { return t.unsaved }) || !m.dueOrWake(m.savedAt.Add(lazySaveEvery))) {
		return
	}
	for _, t := range m.sorted {
		if t.unsaved {
			t.unsaved, t.journalled, m.savedAt = false, !t.Stranger(), m.now
			m.work.Remember = append(m.work.Remember, t.Alloc)
		}
	}
}

// forget drops the allocations that the servers, the client and every witness are done with.
func (m *Machine) forget() {
	var kept []*tracked
	for _, t := range m.sorted {
		switch {
		case t.listed || t.onRoll || t.overAt == 0 || !m.rollTriedSince(t.overAt):
		case slices.ContainsFunc(m.sources, func(s Source) bool { return m.keepsFor(s, t) }):
			kept = append(kept, t)
		default:
			m.drop(t)
		}
	}
	if len(kept) > mostKept {
		m.dropOldest(kept)
	}
	m.sorted = slices.DeleteFunc(m.sorted, func(t *tracked) bool { return m.allocs[t.ID] == nil })
}

// keepsFor reports whether a witness has yet to call an allocation gone, and
// could not find it again without its record.
func (m *Machine) keepsFor(source Source, t *tracked) bool {
	if source.Advisory || !m.concerns(source, t) || t.goneFrom(source) {
		return false
	}
	// The servers clean up only after an allocation whose end they have seen, and a search of them may be narrowed.
	return !source.findsAll() || (!source.Local && !t.Status.Final()) || t.seenLeft(source)
}

// seenLeft reports whether a witness has seen a leftover, and has yet to see it go.
func (t *tracked) seenLeft(source Source) bool {
	f := t.findings[source.Name]
	return f != nil && f.leftSince != 0
}

// dropOldest makes room, and keeps for longest those with a known leftover.
func (m *Machine) dropOldest(kept []*tracked) {
	weight := func(t *tracked) int {
		if slices.Contains(t.answers[:], Left) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(kept, func(a, b *tracked) int {
		return cmp.Or(cmp.Compare(weight(a), weight(b)), cmp.Compare(a.Modified, b.Modified))
	})
	for _, t := range kept[:len(kept)-mostKept] {
		m.emit(Event{Kind: KindWarning, Code: codeForgotten, Alloc: t.ref(),
			Message: "its record is dropped, as " + count(mostKept, "other allocation") + " await a witness too: " + m.waitsFor(t)})
		m.drop(t)
	}
}

func (m *Machine) drop(t *tracked) {
	delete(m.allocs, t.ID)
	delete(m.calls, watchKey(t.ID))
	m.known = nil
	m.work.Forget = append(m.work.Forget, t.ID)
}
