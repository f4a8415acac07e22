package drain

import (
	"errors"
	"slices"
	"time"
)

const (
	// A blocking query can sit on a dead connection, so a drain also reads by itself.
	readEvery = 5 * time.Second
	// recentFor is how old an answer may be for a change to be based on it.
	recentFor = 500 * time.Millisecond
	// idleProofEvery spaces the proofs for an allocation that the list lacks.
	idleProofEvery = 5 * time.Minute
	// slowReads is how many reads a drain waits for one after another, at most.
	slowReads = 8
)

var (
	readKey = callKey{verb: Read}
	nodeKey = callKey{verb: Read, which: "node"}
	// A Nomad agent that is exiting answers with success and no data.
	errEmptyAnswer = errors.New("the answer from Nomad was empty")
)

func (v View) answers(read Action) bool {
	return v.Node != nil && v.Node.Index != 0 && (read.NodeOnly || (v.List != nil && v.List.Index != 0) || (read.Scope != nil && v.Part != nil))
}

func (m *Machine) takeView(view View) {
	if view.Node != nil || view.List != nil {
		m.watchErr = nil
	}
	node, list := m.nodeRead, m.listRead
	if view.Node != nil && m.nodeRead.accept(view.AskedAt, m.now, view.Node.Index) {
		if m.node = *view.Node; node.index != m.nodeRead.index {
			m.noteNodeChange(view, node.index)
		}
	}
	switch {
	case view.List == nil:
	case !view.Stale:
		if m.listRead.accept(view.AskedAt, m.now, view.List.Index) {
			m.placementsAt = view.AskedAt
			m.takeList(view)
		}
	case m.outSince != 0:
		// A verdict may rest on the list now.
		m.readFrom = m.now
	case view.List.Index >= list.index && m.listRead.accept(list.askedAt, m.now, view.List.Index):
		m.takeList(view)
	}
	if view.Part != nil {
		m.takeSingles(view)
	}
	if m.nodeRead.askedAt < node.askedAt || m.listRead.askedAt < list.askedAt {
		m.readDoneAt = 0
	}
}

// takeLateRead uses a read that was given up on, and learns how long the next may take.
func (m *Machine) takeLateRead(result Result) {
	if result.Action.key == readKey && result.Err == nil {
		m.readTook = m.now.Sub(result.Action.At)
		if m.takeView(result.View); result.View.List == nil {
			m.takeScope(result)
		} else if m.readAt() >= result.View.AskedAt && m.listRead.gotAt == m.now {
			m.readDoneAt = m.now
		}
	}
}

// slowness is how long a read takes, if that is long enough to allow for.
func (m *Machine) slowness() time.Duration {
	if m.readTook < quietFor/2 {
		return 0
	}
	return m.readTook
}

func (m *Machine) takeRead(result Result) {
	if result.Err != nil {
		if m.run != nil {
			m.run.finishFailedRead(result.Err)
		}
		return
	}
	m.takeView(result.View)
	if result.Action.NodeOnly {
		return
	} else if result.View.List == nil {
		m.takeScope(result)
		return
	}
	m.readDoneAt, m.readTook = m.now, m.now.Sub(result.Action.At)
	// The index has gone back, so a list that overtook this one may be the older.
	if index := result.View.List.Index; index < m.indexAtRead && index != m.listRead.index {
		m.readDoneAt = 0
	}
	// A proof whose list was overtaken has shown nothing, and is tried again.
	if result.Action.Prove && (!result.View.List.Whole || m.wholeAt >= result.View.AskedAt) {
		m.provedAt = result.Action.At
	}
}

func (m *Machine) takeList(view View) {
	askedAt, list := view.AskedAt, view.List
	m.placedUpTo, m.listLength = list.Index, len(list.Allocs)
	// overtaken reports whether a record that came by itself is newer than this list's word.
	overtaken := func(t *tracked, index uint64) bool {
		return t.listed && t.Index > index && t.fetchedAt != 0 && (view.Stale || t.fetchedAt > askedAt)
	}
	listed := make(map[string]bool, len(list.Allocs))
	changed := false
	for _, alloc := range list.Allocs {
		if listed[alloc.ID] = true; m.staysRetired(alloc) {
			continue
		}
		if t := m.track(alloc.ID); !overtaken(t, alloc.Index) {
			t.update(alloc)
			t.askedAt, changed = askedAt, changed || t.unsaved
		}
	}
	changed = m.recallUnlisted(listed, list.Index) || changed
	for _, t := range m.sorted {
		t.listed = listed[t.ID] || overtaken(t, list.Index)
		// A trace on the host may be newer than the list.
		if !t.listed && list.Whole && askedAt >= t.firstSeen {
			t.collected = true
		}
	}
	if list.Whole {
		m.wholeAt, m.gap = askedAt, ""
	} else if list.Gap != "" {
		m.gap = list.Gap
	}
	if changed {
		m.sort()
	}
}

// readAt is the moment up to which both the node and the list are known.
func (m *Machine) readAt() Instant { return min(m.nodeRead.askedAt, m.listRead.askedAt) }

// heardAt is when the servers had last told of both the node and the list.
func (m *Machine) heardAt() Instant { return min(m.nodeRead.gotAt, m.listRead.gotAt) }

// readSince reports whether the view was asked for at or after a moment, and
// else has it read.
func (m *Machine) readSince(from Instant) bool {
	m.readFrom = max(m.readFrom, from)
	return m.readAt() >= from
}

// recentOrRead reports whether the view is fresh enough to act on, and else has it read.
// The arrival of a blocking query's answer says nothing of its age.
func (m *Machine) recentOrRead() bool {
	if at := max(m.readAt(), m.readDoneAt); at != 0 && m.now.Sub(at) <= recentFor {
		return true
	}
	if !m.busy(readKey) {
		m.readFrom = m.now
	}
	return false
}

// needsProof reports whether anything turns on the list being whole.
func (m *Machine) needsProof() bool {
	return m.rollFailed() || slices.ContainsFunc(m.sorted, (*tracked).hidden)
}

// unproven reports whether an allocation went missing after the last proof was tried.
func (m *Machine) unproven() bool {
	return slices.ContainsFunc(m.sorted, func(t *tracked) bool { return t.hiddenAt > m.provedAt })
}

func (m *Machine) readServers() {
	prove := m.needsProof()
	var pause time.Duration
	glance := false
	switch {
	case m.readAt() < m.readFrom || m.unproven() || m.placementsAt < m.proof.searchedAt:
	case m.run != nil:
		pause, glance = readEvery, m.heavy && !prove && m.listRead.gotAt != 0
	case prove:
		pause = idleProofEvery
	default:
		return
	}
	if m.readyOrWake(readKey, pause) {
		m.indexAtRead = m.listRead.index
		action := Action{Prove: prove, Timeout: max(nomadTimeout, 2*m.readTook), Scope: &Scope{}, glance: glance}
		if !glance {
			action.Scope = m.scope()
		}
		m.issue(readKey, action)
	}
}

// serverTrouble says why the servers' view is not current, if it is not.
func (m *Machine) serverTrouble() string {
	c := m.calls[readKey]
	switch {
	case c != nil && c.err != nil && c.doneAt >= m.heardAt():
		return c.err.Error()
	case c != nil && c.issuedAt != 0 && m.now.Sub(c.issuedAt) >= quietFor+m.slowness():
		return "Nomad has not answered for " + brief(m.now.Sub(c.issuedAt))
	case m.watchErr != nil && m.run == nil:
		return m.watchErr.Error()
	case m.heardAt() == 0:
		return "Nomad has not answered yet"
	}
	return ""
}
