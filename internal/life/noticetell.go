package life

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// heartbeatEvery is a third of the shortest timeout that a lifecycle hook can have.
	heartbeatEvery = 10 * time.Second
	// The pause after the cloud could not be told doubles from the first to the last.
	firstTellRetry = time.Second
	lastTellRetry  = 30 * time.Second
	// clearFor is how old the evidence may be on which the cloud is told.
	clearFor = 5 * time.Second
)

// telling is the state of what the cloud is told about one notice.
type telling struct {
	heartbeat, quorum, goAhead asker
	// lookedAt is when the servers and the witnesses were asked anew, and tries how often that has been in vain.
	lookedAt drain.Instant
	tries    int
	// warned holds the verbs whose failure has been reported.
	warned []Verb
}

// tellCloud keeps the cloud waiting until the node is clear, and then lets it go ahead.
func (m *Machine) tellCloud(n *NoticeNote, c *noticeCalls) {
	if !n.wantsDrain() || !n.Waits || n.Stage == Told {
		return
	}
	if n.Heartbeats && !m.dueOrWake(n.DueAt.Add(m.settings.Cloud.DrainTimeout)) && c.goAhead.call == nil {
		if result, ok := m.ask(&c.heartbeat, Action{Verb: HoldCloud, Notice: n.Notice}); ok {
			m.warnOnce(c, result, "the cloud could not be told to wait")
			m.pause(&c.heartbeat, heartbeatEvery)
		}
	}
	// A drain that ends at the last moment gets a little longer for this.
	if end, _ := m.endOf(*n); c.goAhead.call == nil && (n.Stage != ActedOn || m.dueOrWake(end.Add(lastTellRetry)) || !m.freshlyClear(c)) {
		return
	}
	switch result, ok := m.ask(&c.goAhead, Action{Verb: ReleaseCloud, Notice: n.Notice}); {
	case !ok:
	case result.Err != nil:
		m.warnOnce(c, result, "the cloud could not be told that the node is clear")
		m.tellLater(c)
	default:
		n.Stage = Told
		m.Say(notice(codeCloudTold, "the node is clear; told the cloud to go ahead with the "+string(n.Kind)+" ("+n.Detail+")"))
	}
}

// freshlyClear reports whether nothing of ours is under way, and a new look at the servers and
// the host has shown the node clear, system jobs included.
func (m *Machine) freshlyClear(c *noticeCalls) bool {
	if !m.atRest() || !m.dueOrWake(c.goAhead.notBefore) {
		c.lookedAt, c.quorum = 0, asker{}
		return false
	}
	if c.lookedAt == 0 {
		if m.serversCanSpare(c) {
			c.lookedAt = m.now.At
			m.rules.Refresh(m.now.At)
			m.stepAgain()
		}
		return false
	}
	read := m.rules.Freshness().Read
	if !m.rules.Settled() && !m.dueOrWake(c.lookedAt.Add(lastTellRetry)) {
		return false
	} else if m.rules.Settled() && read >= c.lookedAt && m.now.At.Sub(read) < clearFor && m.StillClear() {
		return true
	}
	m.tellLater(c)
	return false
}

// serversCanSpare leaves the cloud its own time while that may bring another server back.
func (m *Machine) serversCanSpare(c *noticeCalls) bool {
	result, ok := m.ask(&c.quorum, Action{Verb: ReadQuorums})
	if ok && result.Action.Verb == ReadQuorums && quorumDanger(result) == "" && slices.ContainsFunc(result.Quorums, func(q Quorum) bool { return !q.Lone() }) {
		// A server that is shutting down on its turn still counts as up.
		m.ask(&c.quorum, Action{Verb: ReadSlots, Slot: SlotNote{Group: ServersGroup, Namespace: m.settings.Namespace, NodeID: m.nodeID}})
		return false
	}
	danger := ""
	switch {
	case result.Holders != "":
		danger = "another server is on its turn: " + result.Holders
	case !result.Final || result.Action.Verb == ReadQuorums:
		danger = quorumDanger(result)
	}
	if danger == "" {
		return ok
	}
	if !slices.Contains(c.warned, ReadQuorums) {
		c.warned = append(c.warned, ReadQuorums)
		m.Say(notice(codeQuorumWait, "not telling the cloud to go ahead yet: "+danger))
	}
	m.tellLater(c)
	return false
}

func (m *Machine) atRest() bool {
	writing := slices.ContainsFunc(m.writes[:], func(n int) bool { return n > 0 })
	// A reboot may wait days for its window, and gives way to the notice before it takes a slot.
	busy := slices.ContainsFunc(m.errands, func(e *Errand) bool { return !e.takesSlot || e.usesSlot }) || m.stepUnderWay() || m.surges.Owes()
	return !m.draining() && !m.ShuttingDown() && !busy && !writing && (!m.mem.Slot.Exists() || !m.leavesForGood())
}

// StillClear is the last look before the cloud is told to go ahead.
func (m *Machine) StillClear() bool {
	return m.atRest() && m.drainsForNotice() && m.record != nil && !m.record.State.Request.IgnoreSystem && m.rules.Snapshot(m.now.At).Clear
}

func (m *Machine) tellLater(c *noticeCalls) {
	m.pause(&c.goAhead, min(firstTellRetry<<min(c.tries, 5), lastTellRetry))
	c.lookedAt, c.tries = 0, c.tries+1
}

func (m *Machine) warnOnce(c *noticeCalls, result Result, what string) {
	if verb := result.Action.Verb; result.Err != nil && !slices.Contains(c.warned, verb) {
		c.warned = append(c.warned, verb)
		m.Say(warning(codeCloudNotTold, what+", still trying: "+result.Err.Error()))
	}
}
