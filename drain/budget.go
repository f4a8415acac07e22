package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	defaultDeadline = time.Hour
	// Nomad may put a deadline off by 5 s to join another node's, and marks
	// allocations in batches of 1 s.
	workloadMargin = 6 * time.Second
	// tierMargin covers a stop's way to the client and its status's way back.
	tierMargin  = 2 * time.Second
	finalMargin = 2 * time.Second
	// Nothing bounds a poststop task, so this is a guess.
	poststopAllowance = 10 * time.Second
	// retryAllowance is added to a timeout that is derived from a deadline.
	retryAllowance = 30 * time.Second
	// batchLead is how long before Nomad's deadline a shutdown stops batch work.
	batchLead = 5 * time.Second
	// The sweep is left at most this part of a shutdown's timeout.
	sweepShare = 4
	// Later stages that cannot have their time anyway are left this part of it.
	laterShare = 3
)

// tier is the allocations that are stopped together: the workloads, the system
// jobs of one priority, or the plugins.
type tier struct {
	stage  Stage
	place  place
	allocs []*tracked
	// time is the longest that those still running may take, with a margin.
	time time.Duration
}

// stopOrder is the one order of the drain, its dry run and the sweep.
func stopOrder(a, b *tracked) int {
	return cmp.Or(
		cmp.Compare(a.place().stage, b.place().stage),
		cmp.Compare(a.place().priority, b.place().priority),
		cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Job, b.Job),
		cmp.Compare(a.Group, b.Group),
		cmp.Compare(a.ID, b.ID),
	)
}

// tiersOf groups sorted allocations. The first tier is always the workloads.
func tiersOf(sorted []*tracked, ignoreSystem bool) []tier {
	tiers := []tier{{stage: Workloads}}
	for _, t := range sorted {
		if ignoreSystem && t.Type == System {
			continue
		}
		if last := tiers[len(tiers)-1]; last.place != t.place() {
			tiers = append(tiers, tier{stage: t.stage(), place: t.place()})
		}
		last := &tiers[len(tiers)-1]
		last.allocs = append(last.allocs, t)
		if t.overAt == 0 {
			last.time = max(last.time, t.worstTime())
		}
	}
	return tiers
}

func (a Alloc) worstTime() time.Duration {
	total := a.stopTime() + tierMargin
	if a.stage() == Workloads {
		total = a.stopTime() + workloadMargin
	}
	if a.hasPoststop() {
		total += poststopAllowance
	}
	return total
}

func (a Alloc) hasPoststop() bool {
	return slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Poststop })
}

// timeFor is the time that these tiers and the final reads may need.
func timeFor(tiers []tier) time.Duration {
	total := finalMargin
	for _, tier := range tiers {
		total += tier.time
	}
	return total
}

// budget is a drain's time plan.
type budget struct {
	forceAt, endsAt Instant
	// stopsBy is [State.StopsBy], and firstAt when the first stops are forced if the budget does not fit.
	stopsBy, firstAt Instant
	// need is the worst case from then to the verdict.
	need    time.Duration
	squeeze float64
}

func planBudget(from Instant, request Request, tiers []tier) budget {
	b := budget{need: timeFor(tiers), endsAt: Never, squeeze: 1}
	if request.Timeout > 0 {
		b.endsAt = from.Add(request.Timeout)
	}
	if request.policy().swept && !request.CloudLimit {
		b.endsAt = b.endsAt.Add(-min(b.need, request.Timeout/sweepShare))
	}
	switch {
	case request.NoDeadline:
		b.forceAt = Never
	case request.Force:
		b.forceAt = from
	case request.Deadline > 0:
		b.forceAt = from.Add(request.Deadline)
	case request.Timeout > 0:
		b.forceAt = max(from, b.endsAt.Add(-b.need))
	default:
		b.forceAt = from.Add(defaultDeadline)
	}
	return b.fit(request)
}

// budgetFor works out this drain's times, for its plan and for a dry run alike.
func (r *run) budgetFor(tiers []tier) budget {
	request := r.Request
	// Work that stays needs its sweep, even under a cloud's limit.
	request.CloudLimit = request.CloudLimit && !r.Sparing
	b := r.stagger(planBudget(r.From, request, tiers), tiers)
	switch {
	case r.onTheirTerms():
		b.forceAt, b.stopsBy = r.theirDeadline(), 0
		b = b.fit(r.Request)
	case r.owner().adopted():
		b.forceAt = min(b.forceAt, r.theirDeadline())
	case r.policy().binding && r.contact() == underWay:
		b.forceAt = min(b.forceAt, r.ForceAt)
	}
	b.endsAt = r.allowForSlowReads(b.endsAt)
	return b
}

// stagger moves a deadline that follows from a timeout back to the quickest workload's
// latest start. The slower ones are stopped ahead of it: see [run.deadlineOf].
func (r *run) stagger(b budget, tiers []tier) budget {
	q := r.Request
	derived := !q.Force && !q.NoDeadline && q.Deadline == 0
	if q.Timeout == 0 || (!derived && !q.CloudLimit) {
		return b
	}
	quickest, bound := tiers[0].time, time.Duration(0)
	for _, t := range tiers[0].allocs {
		if t.overAt != 0 || t.unwantedAt != 0 {
			continue
		}
		if quickest = min(quickest, t.worstTime()); r.leftToDeadline(t) {
			bound = max(bound, t.worstTime())
		}
	}
	end := q.stagesEnd(b.endsAt)
	all, later := max(0, end.Sub(r.From)), timeFor(tiers[1:])
	kept := later
	if later+min(quickest, strangerStopTime+workloadMargin) > all {
		// A slow system job must not cost the workloads their pace as well.
		kept = min(later, all/laterShare)
	}
	b.stopsBy = end.Add(-kept)
	b.squeeze = min(float64(all)/float64(b.need), float64(kept)/float64(later))
	if deadline := max(r.From, b.stopsBy.Add(-max(quickest, bound))); derived || deadline < b.forceAt {
		b.forceAt = deadline
	}
	b.firstAt = r.From
	b.need += b.endsAt.Sub(end)
	return b
}

// fit derives a missing end, and works out how much the stages must be squeezed.
func (b budget) fit(request Request) budget {
	if request.Timeout == 0 {
		b.endsAt = b.forceAt.Add(b.need + retryAllowance)
	}
	b.squeeze, b.firstAt = 1, b.forceAt
	if b.endsAt != Never && b.forceAt != Never {
		b.squeeze = min(1, max(0, float64(b.endsAt.Sub(b.forceAt))/float64(b.need)))
	}
	return b
}

// warning explains a budget that cannot fit, and is empty for one that can.
func (b budget) warning(from Instant, request Request, tiers []tier) string {
	if b.squeeze >= 1 {
		return ""
	}
	cure := "raise -timeout to " + brief(b.firstAt.Sub(from)+b.need+time.Second)
	switch {
	case request.CloudLimit:
		cure = "the cloud gives no more time, so what has not ended just before its limit is killed"
	case request.Shutdown:
		cure = "raise shutdown.timeout to " + brief(2*b.need)
	case request.Notice:
		cure = "raise cloud.drain_timeout and cloud.drain_ahead to " + brief(b.need+time.Second)
	}
	need := brief(b.need)
	if b.firstAt == b.forceAt {
		need += " after the deadline"
	}
	text := fmt.Sprintf("the time budget does not fit: stopping may take %s, and the timeout leaves %s", need, brief(max(0, b.endsAt.Sub(b.firstAt))))
	var slowest *tracked
	for _, tier := range tiers {
		for _, t := range tier.allocs {
			if t.overAt == 0 && (slowest == nil || t.stopTime() > slowest.stopTime()) {
				slowest = t
			}
		}
	}
	if slowest != nil {
		text += fmt.Sprintf("; the slowest is %s, with %s of shutdown_delay and kill_timeout", slowest.Ref(), brief(slowest.stopTime()))
	}
	return text + "; " + cure
}
