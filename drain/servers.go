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
	return v.Node != nil && v.Node.Index != 0 && (read.NodeOnly || (v.List != nil && v.List.Index != 0))
}

// takeLateRead uses a read that was given up on, and learns how long the next may take.
func (m *Machine) takeLateRead(result Result) {
	if result.Action.key == readKey && result.Err == nil {
		m.readTook = m.now.Sub(result.Action.At)
		if m.Observe(m.now, result.View); m.readAt() >= result.View.AskedAt && m.listRead.gotAt == m.now {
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
	m.Observe(m.now, result.View)
	if result.Action.NodeOnly {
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

func (m *Machine) takeList(askedAt Instant, list *List) {
	listed := make(map[string]bool, len(list.Allocs))
	changed := false
	for _, alloc := range list.Allocs {
		listed[alloc.ID] = true
		t := m.track(alloc.ID)
		t.update(alloc)
		changed = changed || t.unsaved
	}
	for _, t := range m.sorted {
		t.listed = listed[t.ID]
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
	switch {
	case m.readAt() < m.readFrom || m.unproven():
	case m.run != nil:
		pause = readEvery
	case prove:
		pause = idleProofEvery
	default:
		return
	}
	if m.readyOrWake(readKey, pause) {
		m.indexAtRead = m.listRead.index
		m.issue(readKey, Action{Prove: prove, Timeout: max(nomadTimeout, 2*m.readTook)})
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
