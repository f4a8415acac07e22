package drain

import (
	"cmp"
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
	renewed           bool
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
	if r.overdue(t) {
		r.stall(t, codeStopOverdue, "its stop is overdue: shutdown_delay and kill_timeout allow "+brief(t.stopTime()))
	}
}

func (r *run) watchBatch(t *tracked) {
	if r.dueOrWake(r.Started.Add(stallAfter)) {
		r.stall(t, codeBatchRunning, "a batch job is still running; it may go on until the deadline ("+r.offset(r.ForceAt)+")")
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

// watchPacing looks at each group whose allocations wait for their turn.
func (r *run) watchPacing(allocs []*tracked) {
	for start := 0; start < len(allocs); {
		key := allocs[start].groupKey()
		var waiting []*tracked
		for ; start < len(allocs) && allocs[start].groupKey() == key; start++ {
			if t := allocs[start]; t.listed && t.Type == Service && t.wanted() && !t.Marked {
				waiting = append(waiting, t)
			}
		}
		if len(waiting) > 0 {
			r.watchGroup(r.group(key), waiting)
		}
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
	pause := min(max(g.askedAt.Sub(g.movedAt)/10, stallAfter/2), slowestInquiry)
	if key := first.groupKey().inquiry(); r.readyOrWake(key, pause) {
		r.issue(key, Action{Alloc: first.Alloc})
	}
	if g.askedAt <= g.movedAt {
		return
	}

	next := g.nextInTurn(waiting)
	since(&g.freeAt, next != nil, g.askedAt)
	since(&g.blockedAt, next == nil && g.Blocked != "", g.askedAt)
	switch {
	case next != nil:
		// A second look tells a stall from Nomad being about to act.
		if g.askedAt > g.freeAt && r.now.Sub(g.askedAt) <= stallAfter {
			r.cureStandstill(g, next)
		}
	case g.Blocked != "":
		g.reason = "no other node has room for its replacement: " + g.Blocked
		r.stall(first, codeNoCapacity, g.reason)
	case slices.ContainsFunc(g.Members, func(m Member) bool { return m.Unhealthy && !m.Draining }):
		g.reason = "a replacement is unhealthy, so the job's migrate pacing holds the rest back"
		r.stall(first, codeUnhealthyReplacement, g.reason)
	default:
		g.reason = ""
	}
}

// nextInTurn returns a local allocation that the job's pacing would release now.
// Every node takes the same candidates in the order of their IDs, so that two
// nodes never spend the same turn.
func (g *groupState) nextInTurn(waiting []*tracked) *tracked {
	local := make(map[string]*tracked, len(waiting))
	for _, t := range waiting {
		local[t.ID] = t
	}
	healthy := 0
	var candidates []string
	for _, member := range g.Members {
		if !member.Live || member.Marked {
			continue
		}
		if member.Healthy {
			healthy++
		}
		if member.Draining || local[member.ID] != nil {
			candidates = append(candidates, member.ID)
		}
	}
	slices.Sort(candidates)
	turns := healthy - (waiting[0].Count - cmp.Or(waiting[0].MaxParallel, 1))
	for _, id := range candidates[:min(max(turns, 0), len(candidates))] {
		if t := local[id]; t != nil {
			return t
		}
	}
	return nil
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
		g := r.group(result.Action.Alloc.groupKey())
		g.Group, g.askedAt = result.Group, result.Action.At
	}
}
