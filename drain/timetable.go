package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// This file gives each allocation its own times within the budget: when its stop begins at
// the latest, and when its shutdown_delay is cut short. The dry run asks the same functions.

// leastSaving keeps a delay from being cut for the sake of a moment.
const leastSaving = time.Second

// staggered reports whether the times follow from the timeout. A deadline that someone has set holds for all.
func (r *run) staggered() bool { return r.StopsBy != 0 && !r.onTheirTerms() }

// leftToDeadline reports whether only Nomad's deadline may end a workload: a stop
// needs an allocation that the token can see, and runs batch work again.
func (r *run) leftToDeadline(t *tracked) bool {
	return !t.listed || (t.Type == Batch && !r.settings.RerunBatch)
}

// deadlineOf is a workload's latest start. With 30 s for the drain, one whose
// kill_timeout is 30 s begins at once, and one with 5 s keeps its pace for 17 s.
func (r *run) deadlineOf(t *tracked) Instant {
	if !r.staggered() || r.leftToDeadline(t) {
		return r.ForceAt
	}
	at := min(r.StopsBy.Add(-t.worstTime()), r.firstKill(t).Add(-t.stopTime()-tierMargin))
	return min(r.ForceAt, max(r.From, at))
}

// startsEarly reports whether a workload's latest start comes before Nomad's deadline.
func (r *run) startsEarly(t *tracked) bool { return r.deadlineOf(t) < r.ForceAt }

func (r *run) whyEarly(t *tracked) string {
	return fmt.Sprintf("its stop may take %s, so its group's latest start is %s, ahead of the deadline", brief(t.stopTime()), r.offset(r.deadlineOf(t)))
}

// earlyGroups returns the first allocation of each group that starts early.
func (r *run) earlyGroups(workloads []*tracked) (firsts []*tracked) {
	for _, group := range groupsOf(workloads, func(t *tracked) bool { return t.unmoved() && r.startsEarly(t) }) {
		firsts = append(firsts, group[0])
	}
	return firsts
}

// leadOf is when tiers must begin to get their share of the time that is left.
func (r *run) leadOf(tiers []tier) Instant {
	return r.Request.stagesEnd(r.EndsAt).Add(-time.Duration(r.Squeeze * float64(timeFor(tiers))))
}

// noteEnds works out when each tier should be done.
func (r *run) noteEnds(tiers []tier) {
	r.ends = make(map[place]Instant, len(tiers))
	for i, tier := range tiers {
		r.ends[tier.place] = min(r.leadOf(tiers[i+1:]), r.Request.stagesEnd(r.EndsAt).Add(-finalMargin))
	}
	if r.staggered() {
		r.ends[tiers[0].place] = r.StopsBy
	}
}

// endOf is when an allocation should have stopped.
func (r *run) endOf(t *tracked) Instant { return min(r.ends[t.place()], r.firstKill(t)) }

// latestStart is when an allocation of the first of these tiers is stopped even if earlier
// tiers are unconfirmed. Only a cloud's limit puts it before the deadline: until then the
// workloads may rightly be running.
func (r *run) latestStart(t *tracked, tiers []tier) Instant {
	deadline := r.ForceAt
	if r.onTheirTerms() && r.node.Draining {
		deadline = r.forcedBy()
	}
	if r.Request.CloudLimit && tiers[0].stage == Plugins && r.volumesInUse() {
		return r.lastCall(t)
	}
	return min(r.lastCall(t), max(deadline, r.leadOf(tiers), r.leadOf(tiers[1:]).Add(-t.worstTime())))
}

func (r *run) volumesInUse() bool {
	return slices.ContainsFunc(r.sorted, func(t *tracked) bool { return len(t.Volumes) > 0 && t.stage() != Plugins && !t.confirmed() })
}

// killTime is the part of a stop that Nomad cannot be asked to leave out.
func (a Alloc) killTime() time.Duration { return a.stopTime() - a.delayTime() }

// delayEnds is when the shutdown_delay of a stop that began at a moment is cut
// short, so that its kill_timeout still fits. It is Never for a delay that fits, or that no request may cut.
func (r *run) delayEnds(t *tracked, began Instant) Instant {
	if !r.staggered() || r.leftToDeadline(t) || t.delayTime() == 0 {
		return Never
	}
	at := r.endOf(t).Add(-t.killTime() - tierMargin)
	if began.Add(t.delayTime()-leastSaving) <= at {
		return Never
	}
	return max(at, began)
}

// cutDelay ends the delay of a stop that is under way. A second request does that, but also
// marks the allocation as migrating, which is untrue of one that its owner has stopped.
func (r *run) cutDelay(t *tracked) {
	key := callKey{verb: Stop, subject: t.ID, which: "delay"}
	switch c := r.calls[key]; {
	case t.closed() || !r.mainTasksLive(t) || !r.mayStop(t) || (!t.Marked && !r.Request.CloudLimit):
	case r.watchOf(t).delayCut || r.busy(stopKey(t)) || (c != nil && errors.Is(c.err, ErrRefused)):
	case r.dueOrWake(r.delayEnds(t, t.unwantedAt)) && r.readyOrWake(key, 0) && r.recentOrRead():
		r.issue(key, Action{Alloc: t.Alloc, SkipDelay: true})
	}
}

func (r *run) noteDelayCut(t *tracked) {
	r.watchOf(t).delayCut = true
	r.harm(t, codeDelayCut, "its shutdown_delay of "+brief(t.delayTime())+" was cut short, because it does not fit the timeout")
}
