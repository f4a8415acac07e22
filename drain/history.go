package drain

import (
	"encoding/json"
	"maps"
	"slices"
)

// A node can list thousands of ended allocations. One that every witness has called gone is
// retired: no rule looks at it until a list, a leftover or a new witness gives cause.

type history struct {
	retired map[string]retired
	// known is [Query.Known], or nil after a change. Calls under way share it.
	known map[string]bool
	// savedAt is when an allocation was last handed to the journal.
	savedAt Instant
}

type retired struct {
	index uint64
	// packed is the allocation as the journal has it, in half the memory.
	packed []byte
}

func (m *Machine) knownIDs() map[string]bool {
	if m.known == nil {
		m.known = make(map[string]bool, len(m.sorted)+len(m.retired))
		for _, t := range m.sorted {
			m.known[t.ID] = true
		}
		for id := range m.retired {
			m.known[id] = true
		}
	}
	return m.known
}

func (m *Machine) retire() {
	if !m.heavy || m.run != nil {
		return
	}
	m.sorted = slices.DeleteFunc(m.sorted, func(t *tracked) bool {
		if !m.mayRetire(t) {
			return false
		}
		t.NeverIn = nil
		packed, err := json.Marshal(t.Alloc)
		if err != nil {
			return false
		}
		m.retired[t.ID] = retired{t.Index, packed}
		delete(m.allocs, t.ID)
		delete(m.calls, watchKey(t.ID))
		return true
	})
}

func (m *Machine) mayRetire(t *tracked) bool {
	// Only a roll shows whether a disk can still be fetched.
	return t.listed && !t.unsaved && t.confirmed() && !t.moved && t.disagreement == "" && !m.mayChange(t) && (!t.keepsData() || m.rollTaken() && m.rollTriedSince(t.overAt)) &&
		!slices.ContainsFunc(m.sources, func(s Source) bool {
			f := t.findings[s.Name]
			return f != nil && f.leftSince != 0
		})
}

// staysRetired reports whether a record is the one with which an allocation was retired.
func (m *Machine) staysRetired(alloc Alloc) bool {
	held, found := m.retired[alloc.ID]
	return found && alloc.Index == held.index
}

// recall fills in a newly tracked allocation if it was retired.
func (m *Machine) recall(t *tracked) bool {
	held, found := m.retired[t.ID]
	delete(m.retired, t.ID)
	t.listed = found && json.Unmarshal(held.packed, &t.Alloc) == nil
	t.everSeen = found
	return found
}

// recallUnlisted takes up those that the servers have collected, so that they are forgotten like any other.
func (m *Machine) recallUnlisted(listed map[string]bool, index uint64) (some bool) {
	for id, held := range m.retired {
		if !listed[id] && held.index <= index {
			m.track(id)
			some = true
		}
	}
	return some
}

func (m *Machine) recallAll() {
	for _, id := range slices.Collect(maps.Keys(m.retired)) {
		m.track(id)
	}
	m.sort()
}
