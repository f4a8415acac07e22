package life_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

const (
	drainAhead    = 4 * time.Minute
	noticeTimeout = 2 * time.Minute
)

// cloud is what one host's cloud has announced.
type cloud struct {
	listed []life.Notice
	// blind is set while its metadata service does not answer.
	blind bool
	// released and heartbeats are when it was told to go ahead, and to wait.
	released, heartbeats []time.Duration
	// skew is the error of the host's clock, and windowIn keeps its maintenance window that far off.
	skew, windowIn time.Duration
}

func (h *host) wall() time.Time { return h.world.wall().Add(h.skew) }

func cloudSettings() life.CloudSettings {
	responses := life.DefaultResponses()
	responses[life.Rebalance] = life.Ineligible
	return life.CloudSettings{Provider: "cloud", Responses: responses, Ahead: drainAhead, DrainTimeout: noticeTimeout}
}

// pollCloud passes on only what the agent's watch would.
func (h *host) pollCloud() {
	if h.agent != nil && !h.blind && len(h.listed)+len(h.agent.Notices()) > 0 {
		h.do(func(a *agent) { a.Hear("feed", h.moment().At, slices.Clone(h.listed)) })
	}
	h.after(5*time.Second, h.pollCloud)
}

// give lists a notice whose time is that far off, or that has none.
func (h *host) give(kind life.NoticeKind, in time.Duration, waits bool) life.Notice {
	notice := life.Notice{ID: h.newID(), Kind: kind, Detail: fmt.Sprint("in ", in), Waits: waits, Heartbeats: waits && in == 0}
	if in != 0 {
		notice.At = h.wall().Add(in)
	}
	h.log("the cloud lists %s: %s in %s", notice.ID, kind, in)
	h.listed = append(h.listed, notice)
	return notice
}

func (h *host) withdraw(notice life.Notice) {
	h.log("the cloud lists %s no more", notice.ID)
	h.listed = slices.DeleteFunc(h.listed, func(n life.Notice) bool { return n == notice })
}

// disturbCloud has a notice given, which is then withdrawn or carried out.
func (h *host) disturbCloud() {
	var notice life.Notice
	switch h.rand.IntN(7) {
	case 0:
		notice = h.give(life.Preemption, 30*time.Second, h.chance(0.5))
	case 1:
		notice = h.give(life.ScaleIn, 0, true)
	case 2:
		notice = h.give(life.HostReboot, h.within(6*time.Minute), h.chance(0.5))
	case 3:
		notice = h.give(life.Retirement, h.within(6*time.Minute), false)
	case 4:
		notice = h.give(life.Standby, 0, false)
	case 5:
		notice = h.give(life.Freeze, time.Minute, true)
	default:
		h.blind = true
		h.after(h.within(time.Minute), func() { h.blind = false })
		return
	}
	if notice.At.IsZero() || notice.Kind == life.Freeze || h.chance(0.5) {
		h.after(h.within(3*time.Minute), func() { h.withdraw(notice) })
		return
	}
	h.after(notice.At.Sub(h.wall()), func() {
		if h.withdraw(notice); notice.Kind == life.Preemption {
			h.powerOff()
		} else {
			h.shutDown()
		}
	})
}

// judgeCloud holds what the cloud is told to the rules.
func (h *host) judgeCloud(action life.Action) {
	if action.Verb == life.HoldCloud {
		h.heartbeats = append(h.heartbeats, h.now)
		return
	}
	h.released = append(h.released, h.now)
	live := slices.ContainsFunc(h.allocs, func(a drain.Alloc) bool { return !a.Status.Final() })
	switch {
	case action.Notice.Kind == life.Freeze || !action.Notice.Waits:
		h.breaks("the cloud was told of a notice that is not drained for")
	case !h.lostNotes && slices.ContainsFunc(h.runs, func(r *run) bool { return r.boot == h.boot && r.ends() > h.now }):
		h.breaks("the cloud was told to go ahead in the middle of a step")
	case h.servers && slices.ContainsFunc(h.hosts, (*host).longDown):
		h.breaks("the cloud was told to take a server that the quorum needs")
	case h.now-h.admittedAt < race:
	case live || h.node.Eligible || (h.node.Draining && h.now-h.operatorAt > race):
		h.breaks("the cloud was told to go ahead before the node was clear")
	case action.Notice.Kind != life.HostReboot && h.hasSlot() && !h.lostNotes:
		h.breaks("a host that is going for good kept its slot")
	}
}

func takesForGood(n life.NoticeNote) bool {
	return n.Kind == life.Preemption || n.Kind == life.ScaleIn || n.Kind == life.Retirement
}

// mayBeANotices reports whether a claim on a slot can be a notice's, made beside a command's.
func (h *host) mayBeANotices(claim life.Action) bool {
	return !claim.HeedsPause && h.agent != nil && slices.ContainsFunc(h.agent.Notices(), func(n life.NoticeNote) bool { return n.Response == life.Drain })
}
