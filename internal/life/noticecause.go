package life

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// noticeRetry is the pause after Nomad has refused what a notice asks for.
const noticeRetry = 3 * time.Second

// cloudWatch is what the machine remembers of the cloud beside its notes.
type cloudWatch struct {
	since   drain.Instant
	heardAt map[string]drain.Instant
	calls   map[string]*noticeCalls
	// undo ends a drain that no notice wants any more.
	undo asker
}

// noticeCalls is what is under way for one notice.
type noticeCalls struct {
	// turn is its wait for a fleet slot.
	turn *Errand
	// node paces its writes to the node, and fencing is set while one is out.
	node    asker
	fencing bool
	// refusals counts its drains that never began.
	refusals int
	telling
}

func (m *Machine) callsFor(n NoticeNote) *noticeCalls {
	if m.cloud.calls[n.key()] == nil {
		m.cloud.calls[n.key()] = &noticeCalls{}
	}
	return m.cloud.calls[n.key()]
}

// answerNotices takes each notice as far as it can go now.
func (m *Machine) answerNotices() {
	m.expireNotices()
	for i := range m.mem.Notices {
		// One from before the boot keeps the node out until the cloud has been asked, and no more.
		if n := &m.mem.Notices[i]; n.Boot == m.boot {
			m.answerNotice(n, m.callsFor(*n))
		}
	}
	for _, e := range m.errands {
		if e.forNotice != "" && e.Err == nil && (m.cloud.calls[e.forNotice] == nil || m.cloud.calls[e.forNotice].turn != e) {
			e.fail(GaveUp("the cloud's notice no longer waits for a fleet slot"))
		}
	}
	if t := m.rebootErrand(); t != nil && t.e.usesSlot && (m.drainsForNotice() || m.leavesForGood()) {
		m.giveUpReboot("the cloud has given notice")
	}
	m.bindToNotices()
	m.endUnwantedDrain()
}

func (m *Machine) answerNotice(n *NoticeNote, c *noticeCalls) {
	if n.Stage == Passed || n.Stage == Overruled {
		*c = noticeCalls{}
		return
	}
	// A reload may have changed the action, or the cloud put its time off.
	if response := m.responseTo(*n); (response != n.Response && !n.Begun) || (n.Stage != Noted && n.Stage != Told && !m.near(*n, clockNoise)) {
		n.Stage, n.Response, n.DrainID, n.OutAt, *c = Noted, response, "", 0, noticeCalls{}
	}
	if n.Stage == Noted && n.Response != Report && m.near(*n, 0) && m.slotFor(*n, c) {
		n.Stage, n.DueAt, n.Response = Due, m.now.At, m.responseTo(*n)
	}
	_, known := m.rules.Node()
	switch {
	case n.Stage == Noted || !known || m.ShuttingDown() || m.resuming():
		c.node.call, c.fencing = nil, false
	case n.Stage == Due && n.Response == Ineligible:
		m.fenceFor(n, c)
	case n.Stage == Due:
		m.drainFor(n, c)
	default:
		m.watchOver(n, c)
	}
	m.tellCloud(n, c)
}

// near reports whether it is time to act on a notice, give or take some slack.
func (m *Machine) near(n NoticeNote, slack time.Duration) bool {
	return n.ActsAt == drain.Never || m.dueOrWake(n.ActsAt.Add(-m.settings.Cloud.Ahead-slack))
}

// slotFor is the notice's one gate. It waits for a fleet slot for up to half of the time that is left,
// if the other half is as long as a shutdown's timeout. It never refuses.
func (m *Machine) slotFor(n NoticeNote, c *noticeCalls) (open bool) {
	spare := n.ActsAt.Sub(m.now.At) / 2
	node, known := m.rules.Node()
	switch {
	case n.Response != Drain || n.Kind == Preemption || n.ActsAt == drain.Never || m.ShuttingDown() || m.draining() || (known && !node.Eligible):
	case c.turn != nil:
		// The cloud may have brought its time forward meanwhile.
		if !c.turn.Done && c.turn.Err == nil && 2*spare > m.settings.ShutdownTimeout {
			return false
		}
	case spare < m.settings.ShutdownTimeout:
	case !known:
		m.dueOrWake(m.now.At.Add(time.Second))
		return false
	case node.Eligible && !m.rebooting() && (!m.slotInUse() || !m.mem.Slot.Held()):
		// Another turn that is only waiting shares the node's one slot, and gives way once the notice is due.
		t := &turn{Machine: m, Turn: Turn{Ask: Ask{Node: node}, SlotWait: spare}, e: &Errand{takesSlot: true, forNotice: n.key()}}
		t.e.ask.Terms.AllowDowntime = m.slotInUse() && m.mem.Slot.AllowsDowntime
		c.turn = m.start(t.e, t.serversNoted, t.slotsReadable, t.slotNoted, t.slotTaken)
		return false
	}
	c.turn = nil
	return true
}

// drainFor starts the notice's drain, or has it join the one under way.
func (m *Machine) drainFor(n *NoticeNote, c *noticeCalls) {
	if !m.dueOrWake(c.node.notBefore) {
		return
	}
	m.noteLate()
	terms, _ := m.noticeTerms()
	id := fnv.New64a()
	_, _ = fmt.Fprint(id, m.nodeID, m.boot, m.last)
	n.Stage, n.DrainID = ActedOn, m.begin(m.now.At, fmt.Sprintf("%012x", id.Sum64()>>16), terms).DrainID
}

// noteLate marks each notice whose time has gone by, which would leave a new drain none.
func (m *Machine) noteLate() {
	for i, open := range m.mem.Notices {
		if end, _ := m.endOf(open); open.wantsDrain() && open.Boot == m.boot && end <= m.now.At {
			m.mem.Notices[i].LateAt = m.now.At
		}
	}
}

// fenceFor makes the node ineligible, with the return written down first.
func (m *Machine) fenceFor(n *NoticeNote, c *noticeCalls) {
	// A read could show the node as it was before another write, and a drain takes it out anyway.
	if m.draining() || (m.writes[nodeLane] > 0 && !c.fencing) {
		c.node.call, c.fencing = nil, false
		return
	}
	for {
		verb := ReadNode
		if c.fencing {
			verb = MakeIneligible
		}
		result, ok := m.ask(&c.node, Action{Verb: verb})
		switch node, note := result.Node, &m.mem.Return; {
		case !ok:
			return
		case result.Err != nil:
			c.fencing = false
			m.pause(&c.node, noticeRetry)
			if c.refusals++; c.refusals == 1 {
				m.Say(warning(codeOrderFailed, "the node could not be made ineligible for "+n.String()+", still trying: "+result.Err.Error()))
			}
		case c.fencing:
			c.fencing = false
		case node.Eligible:
			c.fencing, *note = true, ReturnNote{
				DrainID: "ineligible for " + string(n.Kind), Follows: note.DrainID, Boot: m.boot, StartedAt: m.now.Wall, ByCauses: true,
				Unchecked: note.exists() && m.owesChecks(), DoubtUntil: m.now.At.Add(lateRequest), Drivers: m.drivers,
				Fence: drain.Fence{DrainStarted: node.DrainStarted, Index: node.Index},
			}
		default:
			if note.Fence.Holds(node) && !note.Fence.Seen {
				note.Fence.Index, note.Fence.Seen = node.Index, true
			}
			n.Stage, n.OutAt = ActedOn, node.Index
			m.Say(notice(codeCloudIneligible, "the node takes no new work, because of "+n.String()))
			return
		}
	}
}

// watchOver tries again after a drain that never began, and gives way to whoever puts the node back.
func (m *Machine) watchOver(n *NoticeNote, c *noticeCalls) {
	node, _ := m.rules.Node()
	var own drain.State
	if m.record != nil && m.record.State.ID == n.DrainID {
		own = m.record.State
	}
	if !node.Eligible && (own.Begun || n.OutAt != 0) {
		n.OutAt, m.mem.InService = cmp.Or(n.OutAt, node.Index), false
	}
	switch {
	case m.draining():
	case own.Verdict != nil && !own.Begun && n.Stage == ActedOn:
		n.Stage, c.refusals = Due, c.refusals+1
		m.pause(&c.node, noticeRetry<<min(c.refusals-1, 6))
	case node.Eligible && ((n.OutAt != 0 && node.Index > n.OutAt) || (own.Verdict != nil && own.Verdict.Outcome == drain.OutcomeCancelled)):
		m.overrule(n)
	}
}

// endUnwantedDrain cancels Nomad's drain for a notice that is over, on a node that stays out for another
// reason. Its deadline would stop work for nothing. A return does this by itself.
func (m *Machine) endUnwantedDrain() {
	node, _ := m.rules.Node()
	if r := m.record; r == nil || !r.State.Request.Notice || r.State.Adopted || r.State.Verdict == nil || r.State.Verdict.Outcome != drain.OutcomeCancelled ||
		!node.Draining || node.Mark != r.State.ID || m.deaf || m.Phase() != Out || m.drainsForNotice() {
		m.cloud.undo = asker{}
		return
	}
	if note := &m.mem.Return; note.exists() {
		note.Ended = true
	}
	if _, ok := m.ask(&m.cloud.undo, Action{Verb: EndDrain}); ok {
		m.pause(&m.cloud.undo, noticeRetry)
	}
}

func (m *Machine) overrule(n *NoticeNote) {
	n.Stage = Overruled
	m.Say(warning(codeCloudOverruled, "someone has undone what was done for "+n.String()+"; the notice stands, and is not acted on again"))
}

// overruleNotices closes them as causes, on an operator's word.
func (m *Machine) overruleNotices() {
	for i := range m.mem.Notices {
		if n := &m.mem.Notices[i]; n.WantsOut() {
			m.overrule(n)
		}
	}
}

func (m *Machine) drainsForNotice() bool {
	return slices.ContainsFunc(m.mem.Notices, NoticeNote.wantsDrain)
}

func (m *Machine) noticeNeedsSlot() bool {
	return m.drainsForNotice() || slices.ContainsFunc(m.mem.Notices, func(n NoticeNote) bool { return m.callsFor(n).turn != nil })
}

func (n NoticeNote) takesForGood(boot string) bool {
	return n.Boot == boot && n.Stage != Passed && n.fate() == goesForGood
}

func (m *Machine) atHand(n NoticeNote) bool {
	return n.Kind == Preemption || m.dueOrWake(n.ActsAt.Add(-time.Minute))
}

// explainsShutdown reports whether a shutdown may be the cloud's way of acting on a notice.
// That of drainhold's own reboot is not, if the notice is not acted on and its time is yet to come.
func (m *Machine) explainsShutdown(n NoticeNote) bool {
	return m.near(n, 0) && (!m.RebootAsked() || n.wantsDrain() || n.ActsAt == drain.Never || m.atHand(n))
}

// leavesForGood reports whether the slot would be lost with the host, if it were kept any longer.
func (m *Machine) leavesForGood() bool {
	return slices.ContainsFunc(m.mem.Notices, func(n NoticeNote) bool {
		return n.takesForGood(m.boot) && (m.atHand(n) || (m.ShuttingDown() && m.explainsShutdown(n)) || (n.wantsDrain() && n.Stage != Due && !m.draining()))
	})
}
