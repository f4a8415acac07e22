package drain

import (
	"cmp"
	"slices"
	"time"
)

// Nomad lists a node's allocations only whole: every ended one too, each with its job.
// Where that is heavy, this file reads just those that can still change.

const (
	// mostWatches leaves room for the drain's own requests.
	mostWatches = 6
	// spareWatches are for those that cannot wait for their turn.
	spareWatches = 2
	// A drain's watches end soon, so that every allocation has its turn.
	drainWatchFor = 2 * time.Second
	idleWatchFor  = 45 * time.Second
	// reportLag is how long a change on the host takes to reach the servers.
	reportLag = 2 * time.Second
	// unreadFor is how long a drain leaves a record unread with no sign of a change.
	unreadFor = 30 * time.Second
)

// peekPace spaces the reads of allocations that only may have changed: any two, and two of the same.
type peekPace struct{ between, same time.Duration }

var (
	paceInService = peekPace{time.Second, 3 * time.Second}
	paceOut       = peekPace{100 * time.Millisecond, 300 * time.Millisecond}
)

type singles struct {
	// heavy is [View.Heavy], and listLength counts the last whole list.
	heavy      bool
	listLength int
	// Every allocation that was created up to the index placedUpTo, or before placementsAt, is known.
	placedUpTo   uint64
	placementsAt Instant
	// nodeMovedAt is when the node's record last changed, as it does if it takes work even for a moment.
	nodeMovedAt         Instant
	stirredAt, peekedAt Instant
}

func watchKey(id string) callKey { return callKey{verb: Watch, subject: id} }

func (m *Machine) noteNodeChange(view View, formerIndex uint64) {
	if view.Node.Index < formerIndex {
		// The servers were restored, so no index says what is new.
		m.placedUpTo = 0
	}
	m.nodeMovedAt = m.now
	if view.List != nil || view.Part != nil {
		// The node was read first.
		m.nodeMovedAt = view.AskedAt
	}
}

// mayChange reports whether a newer record of an allocation could matter.
func (m *Machine) mayChange(t *tracked) bool {
	// Nomad can link a replacement late, which then fetches the disk from here.
	fetchable := t.keepsData() && t.Next == "" && t.onRoll && (t.Status == Failed || t.moved)
	return t.listed && (t.overAt == 0 || !t.ended() || fetchable || slices.Contains(t.answers[:], Left))
}

// scope returns what a read may be limited to, or nil if the whole list is needed or costs no more.
func (m *Machine) scope() *Scope {
	if !m.heavy || m.placedUpTo == 0 || m.rollFailed() {
		return nil
	}
	scope := &Scope{}
	for _, t := range m.sorted {
		if t.hidden() || m.mayChange(t) {
			scope.Allocs = append(scope.Allocs, t.Ref())
		}
	}
	if 2*len(scope.Allocs) > m.listLength {
		return nil
	}
	// The servers may have to go through the whole cluster for this, and a node that is
	// out of service gets nothing new. The proof takes not even that on trust.
	if m.node.Eligible || m.placementsAt < max(m.nodeMovedAt, m.proof.searchedAt) {
		scope.PlacedAfter, scope.Known = m.placedUpTo, m.knownIDs()
	}
	return scope
}

// takeScope dates the list by a read that was limited to a scope.
func (m *Machine) takeScope(result Result) {
	action := result.Action
	if m.listRead.gotAt, m.listRead.seenAt = m.now, m.now; action.glance {
		return
	}
	if action.Scope.PlacedAfter != 0 && m.placedUpTo != 0 {
		m.placedUpTo, m.placementsAt = result.View.Part.PlacedUpTo, max(m.placementsAt, action.At)
	}
	if m.placementsAt < min(m.nodeMovedAt, action.At) {
		return
	}
	m.listRead.askedAt, m.readDoneAt, m.readTook = max(m.listRead.askedAt, action.At), m.now, m.now.Sub(action.At)
	if action.Prove {
		// All that was hidden has been shown.
		m.provedAt = action.At
	}
}

func (m *Machine) takeSingles(view View) {
	reordered := false
	for _, alloc := range view.Part.Allocs {
		if m.staysRetired(alloc) {
			continue
		}
		// As with lists, a lower index counts only if it was asked for after the held one had come.
		if t := m.track(alloc.ID); alloc.Index >= t.Index || view.AskedAt >= max(t.fetchedAt, m.listRead.gotAt) {
			before, stranger := t.place(), t.Stranger()
			t.update(alloc)
			t.listed, t.askedAt, t.fetchedAt = true, max(t.askedAt, view.AskedAt), m.now
			reordered = reordered || stranger || t.place() != before
		}
	}
	if reordered {
		m.sort()
	}
}

func (m *Machine) takeWatch(result Result) {
	if result.Err == nil && len(result.View.Part.Allocs) > 0 {
		m.takeSingles(result.View)
	} else if t := m.allocs[result.Action.Alloc.ID]; t != nil && t.listed {
		// A read finds out why. In service that can wait for the next whole list, unless
		// it vanished before its end was seen: a follower's list would pass for older.
		vanished := result.Err == nil && t.overAt == 0
		if t.askedAt = result.Action.At; (m.outSince != 0 || vanished) && result.Action.At > m.readFrom {
			m.readFrom = m.now
		}
	}
}

// leaving reports whether an allocation's record is about to change on a node that is being emptied.
func (m *Machine) leaving(t *tracked) bool {
	switch {
	case m.outSince == 0 || t.overAt != 0:
		return false
	case t.Marked || !t.wanted() || m.calls[stopKey(t)] != nil:
		return true
	case m.run == nil || m.run.groups[t.groupKey()] == nil:
		return false
	}
	member := m.run.groups[t.groupKey()].member(t.ID)
	return member.ID != "" && (member.Marked || !member.Live)
}

// differsUnread reports whether the host may differ from the servers only because their record is old.
func (m *Machine) differsUnread(t *tracked) bool {
	return m.heavy && t.listed && t.askedAt < t.differsAt
}

// endsUnread reports whether a stop should have ended since its record was read. It would soon count as overdue.
func (m *Machine) endsUnread(t *tracked) bool {
	endsAt := t.unwantedAt.Add(t.stopTime() + reportLag)
	return m.run != nil && t.unwantedAt != 0 && t.overAt == 0 && t.askedAt < endsAt && m.dueOrWake(endsAt)
}

func (m *Machine) worthAPeek(t *tracked) bool {
	return (m.stirredAt != 0 && t.askedAt < m.stirredAt.Add(reportLag)) || m.differsUnread(t) ||
		(m.run != nil && m.dueOrWake(t.askedAt.Add(unreadFor)))
}

// followSingly stands in for the blocking query on the list. It watches the allocations
// that are leaving, and peeks at the others in turn when the client has changed something.
func (m *Machine) followSingly() {
	if !m.heavy || m.listRead.gotAt == 0 {
		return
	}
	watches := 0
	var due []*tracked
	for _, t := range m.sorted {
		if m.busy(watchKey(t.ID)) {
			watches++
		} else if m.mayChange(t) {
			due = append(due, t)
		}
	}
	slices.SortStableFunc(due, func(a, b *tracked) int { return cmp.Compare(a.askedAt, b.askedAt) })
	pace, wait := paceInService, idleWatchFor
	if m.outSince != 0 {
		pace = paceOut
	}
	if m.run != nil {
		wait = drainWatchFor
	}
	for _, t := range due {
		switch key := watchKey(t.ID); {
		case watches >= mostWatches && m.endsUnread(t):
			if watches < mostWatches+spareWatches && m.readyOrWake(key, quickestPoll) {
				watches++
				m.issue(key, Action{Alloc: t.Alloc})
			}
		case m.leaving(t):
			if watches < mostWatches && m.readyOrWake(key, quickestPoll) {
				watches++
				m.issue(key, Action{Alloc: t.Alloc, Wait: wait, Timeout: wait + wait/8 + nomadTimeout})
			}
		case watches <= mostWatches && m.worthAPeek(t) && m.dueOrWake(t.askedAt.Add(pace.same)) && m.readyOrWake(key, 0) && m.dueOrWake(m.peekedAt.Add(pace.between)):
			m.peekedAt = m.now
			m.issue(key, Action{Alloc: t.Alloc})
		}
	}
}
