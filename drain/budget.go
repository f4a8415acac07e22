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
	if slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Poststop }) {
		total += poststopAllowance
	}
	return total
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
	// need is the worst case from the deadline to the verdict.
	need    time.Duration
	squeeze float64
}

func planBudget(from Instant, request Request, tiers []tier) budget {
	b := budget{need: timeFor(tiers), endsAt: Never, squeeze: 1}
	if request.Timeout > 0 {
		b.endsAt = from.Add(request.Timeout)
	}
	if request.policy().swept {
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
	b := planBudget(r.From, r.Request, tiers)
	switch {
	case r.onTheirTerms():
		b.forceAt = r.theirDeadline()
		b = b.fit(r.Request)
	case r.owner().adopted():
		b.forceAt = min(b.forceAt, r.theirDeadline())
	case r.policy().binding && r.contact() == underWay:
		b.forceAt = min(b.forceAt, r.ForceAt)
	}
	b.endsAt = r.allowForSlowReads(b.endsAt)
	return b
}

// fit derives a missing end, and works out how much the stages must be squeezed.
func (b budget) fit(request Request) budget {
	if request.Timeout == 0 {
		b.endsAt = b.forceAt.Add(b.need + retryAllowance)
	}
	b.squeeze = 1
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
	cure := "raise -timeout to " + brief(b.forceAt.Sub(from)+b.need+time.Second)
	if request.Shutdown {
		cure = "raise shutdown.timeout to " + brief(2*b.need)
	}
	text := fmt.Sprintf("the time budget does not fit: stopping may take %s after the deadline, and the timeout leaves %s",
		brief(b.need), brief(max(0, b.endsAt.Sub(b.forceAt))))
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

// latestStart is when the first of these tiers begins even if earlier ones are
// unconfirmed. It is never before the deadline: until then the workloads may
// rightly be running.
func (r *run) latestStart(tiers []tier) Instant {
	deadline := r.ForceAt
	if r.onTheirTerms() && r.node.Draining {
		deadline = r.forcedBy()
	}
	return max(deadline, r.EndsAt.Add(-time.Duration(r.Squeeze*float64(timeFor(tiers)))))
}
