package drain

import (
	"cmp"
	"slices"
	"time"
)

// Freshness says how far a [Snapshot] can be trusted outside a drain.
type Freshness struct {
	// Heard is when the servers last answered for both the node and its list.
	Heard Instant
	// Read is the moment up to which both are known for certain.
	Read Instant
	// Looked is when the witnesses of the host were last all asked. It is zero
	// if one never was.
	Looked Instant
	// OutOfService is when the node stopped taking work, or zero if it has not.
	OutOfService Instant
	// Behind is set from a change of the node until a heavy list has been read again.
	Behind bool
}

// How old the evidence may be.
const (
	// Blocking queries return at least every 50 s.
	serversLimit = time.Minute
	// The host's witnesses are asked every 30 s, and get 5 s.
	hostLimit = 45 * time.Second
)

// hostSource stands for all the witnesses of the host.
const hostSource = "host"

// Doubts lists what keeps a snapshot of this freshness from being clear at a later moment.
func (f Freshness) Doubts(now Instant) []Outstanding {
	doubt := func(source, what string) []Outstanding {
		return []Outstanding{{Source: source, State: Unknown, What: what}}
	}
	switch {
	case now.Sub(f.Heard) > serversLimit:
		return doubt("nomad", "the servers have not answered for "+brief(now.Sub(f.Heard)))
	case f.Read < f.OutOfService:
		return doubt("nomad", "the node has just changed, and has yet to be read again")
	case f.Looked == 0:
		return doubt(hostSource, "its witnesses have not been asked yet")
	case now.Sub(f.Looked) > hostLimit:
		return doubt(hostSource, "its witnesses have not answered for "+brief(now.Sub(f.Looked)))
	}
	return nil
}

// Freshness dates the evidence as of the last step.
func (m *Machine) Freshness() Freshness {
	f := Freshness{Heard: min(m.nodeRead.seenAt, m.listRead.seenAt), Read: m.readAt(), Looked: m.now, OutOfService: m.outSince}
	f.Behind = m.heavy && m.outSince != 0 && m.readAt() < m.nodeMovedAt
	for _, source := range m.sources {
		if source.Local && (source.Roll || source.mustAnswer()) {
			f.Looked = min(f.Looked, m.witnesses[source.Name].surveyedAt)
		}
	}
	return f
}

// noteService has a node that left service without a drain of ours read again:
// while it was in service, not everything was asked.
func (m *Machine) noteService() {
	known := m.nodeRead.gotAt != 0
	since(&m.outSince, m.run != nil || (known && !m.node.Eligible), m.now)
	if m.heavy && m.outSince != 0 {
		// No list would show what was placed while the node took work for a moment.
		m.readFrom = max(m.readFrom, m.nodeMovedAt)
	}
	switch {
	case m.run != nil || !known:
	case m.node.Eligible:
		// The last drain's terms end with the node's return.
		m.last, m.toldClear = nil, false
		m.forgetMoves()
		for _, t := range m.sorted {
			t.setWitnesses(&t.NeverIn, nil)
		}
	default:
		m.readFrom = max(m.readFrom, m.outSince)
	}
}

func (m *Machine) forgetMoves() {
	for _, t := range m.sorted {
		t.moved = false
	}
}

// Node returns the servers' record of the node, once they have answered.
func (m *Machine) Node() (Node, bool) { return m.node, m.nodeRead.gotAt != 0 }

// Present returns the allocations that have not ended.
func (m *Machine) Present() []Alloc {
	var allocs []Alloc
	for _, t := range m.sorted {
		if t.overAt == 0 {
			allocs = append(allocs, t.Alloc)
		}
	}
	return allocs
}

// Shortfall describes a shutdown's timeout that is too short for the node's jobs.
type Shortfall struct {
	// Need is the worst case from the deadline to the verdict.
	Need time.Duration
	// Enough is a timeout that covers it, and the sweep's share.
	Enough time.Duration
	// Slowest has the longest stop, which takes SlowestStop.
	Slowest     Ref
	SlowestStop time.Duration
}

// ShutdownShortfall reports whether a shutdown that began now would have to
// squeeze its stages to end within a timeout.
func (m *Machine) ShutdownShortfall(timeout time.Duration) (Shortfall, bool) {
	b := planBudget(m.now, Request{Shutdown: true, Timeout: timeout}, tiersOf(m.sorted, false))
	present := m.Present()
	if b.squeeze >= 1 || len(present) == 0 {
		return Shortfall{}, false
	}
	slowest := slices.MaxFunc(present, func(a, b Alloc) int { return cmp.Compare(a.stopTime(), b.stopTime()) })
	return Shortfall{Need: b.need, Enough: 2 * b.need, Slowest: slowest.Ref(), SlowestStop: slowest.stopTime()}, true
}

// poststopWait is how long [Machine.Stopping] counts a poststop task, which nothing else bounds.
const poststopWait = 2 * time.Minute

// Stopping returns an allocation that has been told to stop and has yet to end, and
// the moment at which it has had all its time.
func (m *Machine) Stopping(now Instant) (Ref, Instant, bool) {
	for _, t := range m.sorted {
		if !t.listed || t.overAt != 0 || t.Status.Final() || (!t.Marked && !t.Unwanted) {
			continue
		}
		until := cmp.Or(t.unwantedAt, t.markedAt, now).Add(t.stopTime() + overdueAfter)
		if slices.ContainsFunc(t.Tasks, func(task Task) bool { return task.Poststop }) {
			until = until.Add(poststopWait)
		}
		if now < until {
			return t.Ref(), until, true
		}
	}
	return Ref{}, 0, false
}
