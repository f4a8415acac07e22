package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// stallAfter is how long Nomad gets for a step that normally takes about a second.
	stallAfter       = 3 * time.Second
	markedNotStopped = "it is marked for migration, but the scheduler has not stopped it"
	// slowestInquiry spaces the reads of a group that is rightly waiting.
	slowestInquiry = 15 * time.Second
)

type groupKey struct{ namespace, job, group string }

func (a Alloc) groupKey() groupKey { return groupKey{a.Namespace, a.Job, a.Group} }

func (k groupKey) inquiry() callKey {
	return callKey{verb: Inquire, subject: k.namespace + "/" + k.job, which: k.group}
}

// groupState follows the migration of one task group.
type groupState struct {
	Group
	askedAt Instant
	// waiting is how many of its allocations wait here, and movedAt when that
	// changed or a cure was last tried.
	waiting int
	movedAt Instant
	// Each is when a condition became true, and zero while it is false.
	freeAt, blockedAt Instant
	// pacedAt is when its pacing was last seen to let none go.
	pacedAt Instant
	// dueAt is since when drainhold may move one itself, fullAt since when a replacement has
	// found no room, and outrunAt when more were first stopping than its pacing allows.
	dueAt, fullAt, outrunAt Instant
	// placingAt is when a replacement was last waiting to be placed.
	placingAt Instant
	renewed   bool
	// reason is what its allocations wait for.
	reason string
}

func (r *run) group(key groupKey) *groupState {
	if r.groups[key] == nil {
		r.groups[key] = &groupState{}
	}
	return r.groups[key]
}

func (r *run) stall(t *tracked, code, text string) {
	event := Event{Kind: KindStall, Code: code, Message: text}
	if t != nil {
		event.Alloc = t.ref()
	}
	r.once(event)
}

func (r *run) cure(t *tracked, code, text string) {
	event := Event{Kind: KindCure, Code: code, Message: text}
	if t != nil {
		event.Alloc = t.ref()
	}
	r.emit(event)
}

func (r *run) watchStop(t *tracked) {
	r.cutDelay(t)
	if r.overdue(t) {
		r.stall(t, codeStopOverdue, "its stop is overdue: shutdown_delay and kill_timeout allow "+brief(t.stopTime()))
	}
}

func (r *run) watchBatch(t *tracked) {
	if r.dueOrWake(r.Started.Add(stallAfter)) {
		r.stall(t, codeBatchRunning, "a batch job is still running; it may go on until the deadline ("+r.offset(r.deadlineOf(t))+")")
	}
}

// cureMarked deals with an allocation whose evaluation was lost. A batch job is
// never evaluated, because that can run its finished allocations again.
func (r *run) cureMarked(t *tracked) {
	if !r.dueOrWake(t.markedAt.Add(stallAfter)) || r.calledOff() {
		return
	}
	r.stall(t, codeMarkedNotStopped, markedNotStopped)
	key := callKey{verb: Evaluate, subject: t.ID}
	c := r.calls[key]
	switch {
	case t.Type == Service && c == nil:
		if r.recentOrRead() {
			r.cure(t, codeEvaluate, "asking Nomad to evaluate its job again")
			r.issue(key, Action{Alloc: t.Alloc})
		}
	case r.busy(key):
	case c == nil || errors.Is(c.err, ErrRefused) || r.dueOrWake(c.doneAt.Add(stallAfter)):
		r.stop(t, Event{Kind: KindCure, Code: codeStop, Message: "asking Nomad to stop it"})
	}
}

// groupsOf splits the sorted allocations that are of interest by their task group.
func groupsOf(allocs []*tracked, picks func(*tracked) bool) (groups [][]*tracked) {
	for _, t := range allocs {
		switch n := len(groups); {
		case !picks(t):
		case n > 0 && groups[n-1][0].groupKey() == t.groupKey():
			groups[n-1] = append(groups[n-1], t)
		default:
			groups = append(groups, []*tracked{t})
		}
	}
	return groups
}

// waitsForTurn reports whether it is a service's allocation that is to leave under its job's pacing.
func (t *tracked) waitsForTurn() bool {
	return t.unmoved() && t.Type == Service && t.stage() == Workloads && t.stays == ""
}

// watchPacing looks at each group whose allocations wait for their turn.
func (r *run) watchPacing(allocs []*tracked) {
	for _, waiting := range groupsOf(allocs, func(t *tracked) bool { return t.waitsForTurn() && !r.awaitsSurge(t) }) {
		r.watchGroup(r.group(waiting[0].groupKey()), waiting)
	}
}

// inquire reads a group again, once the pause since the last time is over.
func (r *run) inquire(t *tracked, pause time.Duration) {
	if key := t.groupKey().inquiry(); r.readyOrWake(key, pause) {
		r.issue(key, Action{Alloc: t.Alloc})
	}
}

// preparing reports whether a prestart task is at work, which a stop could leave half done.
func (a Alloc) preparing() bool {
	return a.Unstarted && slices.ContainsFunc(a.Tasks, func(task Task) bool { return task.State == TaskRunning && !task.Sidecar && !task.Poststop })
}

// cureUnstarted frees a group from an allocation for whose health Nomad's drainer would wait.
// One with a disk may be fetching it, and is the only way to that data.
func (r *run) cureUnstarted(t *tracked) {
	switch {
	case !t.Unstarted || t.keepsData() || !r.dueOrWake(max(r.From, t.firstSeen).Add(stallAfter)):
	case t.preparing():
		r.stall(t, codeNeverStarted, "its prestart task still runs, and Nomad waits for its health, or its healthy_deadline, before it moves it")
	default:
		r.stall(t, codeNeverStarted, "it has never started, so it serves nobody, and Nomad waits for its health before it moves it")
		r.stop(t, Event{Kind: KindCure, Code: codeStop, Message: "asking Nomad to stop it"})
	}
}

func (r *run) watchGroup(g *groupState, waiting []*tracked) {
	first := waiting[0]
	if g.waiting != len(waiting) {
		g.waiting, g.movedAt, g.freeAt, g.blockedAt, g.reason = len(waiting), r.now, 0, 0, ""
	}
	if wait := r.settings.CapacityWait; wait > 0 && g.blockedAt != 0 && r.dueOrWake(g.blockedAt.Add(wait)) {
		for _, t := range waiting {
			r.stop(t, Event{Kind: KindCure, Code: codeStop, Message: "no room was found in " + brief(wait) + "; asking Nomad to stop it"})
		}
	}
	if !r.dueOrWake(g.movedAt.Add(stallAfter)) {
		return
	}
	r.inquire(first, min(max(g.askedAt.Sub(g.movedAt)/10, stallAfter/2), slowestInquiry))
	if g.askedAt <= g.movedAt {
		return
	}
	for _, t := range waiting {
		r.cureUnstarted(t)
	}

	var next *tracked
	if !r.Sparing {
		next = g.nextInTurn(waiting)
	}
	if since(&g.freeAt, next != nil, g.askedAt); next == nil {
		g.pacedAt = g.askedAt
	}
	since(&g.blockedAt, next == nil && g.Blocked != "", g.askedAt)
	switch {
	case next != nil:
		// A second look tells a stall from Nomad being about to act. A turn that has only just come gets longer.
		overdue := g.askedAt > g.freeAt && (g.pacedAt <= g.movedAt || g.askedAt.Sub(g.freeAt) >= stallAfter)
		if overdue && r.now.Sub(g.askedAt) <= stallAfter {
			r.cureStandstill(g, next)
		}
	case g.Blocked != "":
		g.reason = "no other node has room for its replacement: " + g.Blocked
		r.stall(first, codeNoCapacity, g.reason)
	case g.pacing(first).MaxParallel == 0:
		g.reason = neverMigrates
		r.stall(first, codePacing, g.reason)
	case slices.ContainsFunc(g.Members, func(m Member) bool { return m.Unhealthy && !m.Live && !m.Draining }):
		g.reason = "a replacement is unhealthy, so the job's migrate pacing holds the rest back"
		r.stall(first, codeUnhealthyReplacement, g.reason)
	default:
		g.reason = ""
	}
}

func (r *run) cureStandstill(g *groupState, next *tracked) {
	r.stall(next, codeNoProgress, fmt.Sprintf("the job's pacing allows it to go, but Nomad has not moved for %s", brief(r.now.Sub(g.movedAt))))
	// Renewing restarts the deadline, which cannot be done exactly for someone else's.
	if !g.renewed && !r.onTheirTerms() && (r.node.Draining || r.owner().marked()) {
		g.renewed, g.movedAt, g.freeAt = true, r.now, 0
		r.wakeAt(r.now.Add(stallAfter))
		if !r.Reorder && !r.busy(orderKey) {
			r.cure(next, codeRenew, "renewing the drain")
			r.Reorder = true
			r.wakeAt(r.now + 1)
		}
		return
	}
	if r.stop(next, Event{Kind: KindCure, Code: codeStop, Message: "asking Nomad to stop this one allocation"}) {
		g.movedAt, g.freeAt = r.now, 0
	}
}

func (r *run) finishInquiry(result Result) {
	if result.Err == nil {
		if g := r.group(result.Action.Alloc.groupKey()); result.Action.At > g.askedAt {
			g.Group, g.askedAt = result.Group, result.Action.At
		}
	}
}
