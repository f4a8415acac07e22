package drain

import (
	"errors"
	"slices"
	"time"
)

const (
	// clockSkew is allowed for in a deadline that was read from the servers' clock.
	clockSkew = 30 * time.Second
	// Nomad normally closes its drain within milliseconds of the last workload's
	// end. An adopted one gets longer: renewing it just as it closes would
	// replace its owner's record.
	ownCloseWait     = 50 * time.Millisecond
	adoptedCloseWait = 500 * time.Millisecond
	// endAfter is how long a drain on an empty node may stay open before it is ended.
	endAfter = 3 * time.Second
	// A renewal must change the terms, or Nomad does not look at the node again.
	shortestRenewal = time.Minute
	endlessRenewal  = 365 * 24 * time.Hour
)

var (
	orderKey = callKey{verb: StartDrain}
	endKey   = callKey{verb: EndDrain}
)

// nodeOrders is a drain's memory of its requests for the node.
type nodeOrders struct {
	// orderedAt is when the last one was answered. An older view may not show it.
	orderedAt Instant
	// terms is the deadline that the drain in Nomad is known to have.
	terms      time.Duration
	termsKnown bool
	// nudged is set once a drain that is open on an empty node has been renewed.
	nudged bool
}

// takeOrAdopt decides whose drain this is, before anything has been sent.
func (r *run) takeOrAdopt() {
	n := r.node
	r.WasEligible = n.Eligible || (n.Mark != "" && n.Mark == r.Request.Follows)
	// Any drain with a mark is drainhold's, even if this journal has not seen it.
	r.Adopted = n.Draining && n.Mark == ""
	r.Owned = !r.Adopted && !r.Request.Monitor
	if !r.Adopted {
		return
	}
	r.Begun, r.orderedAt = true, r.nodeRead.askedAt
	r.terms, r.termsKnown = n.Terms.Deadline, true
	text := "adopting the drain that is under way, on its own terms"
	if r.Request.Shutdown {
		text = "adopting the drain that is under way, within the shutdown's timeout"
	} else {
		q := r.Request
		if q.Force || q.NoDeadline || q.Deadline != 0 || q.Message != "" || len(q.Meta) > 0 || (q.IgnoreSystem && !n.Terms.IgnoreSystem) {
			text += "; the flags that would change it are not applied"
		}
		r.Request.IgnoreSystem = n.Terms.IgnoreSystem
	}
	r.once(Event{Kind: KindNotice, Code: "adopted", Message: text})
}

func (r *run) theirDeadline() Instant {
	switch terms := r.node.Terms; {
	case !r.node.Draining:
		return r.ForceAt
	case terms.Deadline == 0:
		return Never
	case terms.Deadline < 0:
		return r.now
	default:
		return r.nodeRead.gotAt.Add(min(terms.Deadline, max(0, terms.Left+clockSkew)))
	}
}

// needsOrder reports whether a new plan has to be sent to Nomad.
func (r *run) needsOrder(tiers []tier) bool {
	working := slices.ContainsFunc(tiers[0].allocs, func(t *tracked) bool { return t.overAt == 0 })
	switch {
	case r.Request.Monitor, r.Adopted && !r.Request.Shutdown:
		r.Begun = true
		return false
	case r.Begun:
		return working || r.node.Draining
	case r.Request.Shutdown && !r.node.Eligible && !r.node.Draining && !working:
		// A new drain would only replace the record of why the node is out.
		r.Begun, r.Owned, r.Closing = true, false, true
		return false
	}
	return true
}

// steerNode keeps Nomad's drain as this drain needs it, and reports whether the
// drain has ended.
func (r *run) steerNode() bool {
	n := r.node
	if !r.Begun && !r.busy(orderKey) {
		if r.Sent && n.Mark == r.ID {
			// The request arrived, and its answer was lost.
			r.Begun, r.Reorder = true, false
		} else if n.Draining && n.Mark == "" {
			r.takeOrAdopt()
			r.Planned = false
			r.due(r.now + 1)
			return false
		}
	}
	if r.Begun && !r.busy(orderKey) && !r.busy(endKey) && r.readSince(r.orderedAt) {
		if !n.Draining && (n.Eligible || (n.Cancelled && !r.Closing)) {
			if !r.Request.Shutdown {
				r.conclude(OutcomeCancelled, cancelReason(n))
				return true
			}
			r.redrain()
		} else if !r.Reorder {
			r.followChanges()
		}
	}
	if r.Reorder && r.ready(orderKey, 0) && r.recent() {
		r.order(r.deadlineForNomad())
	}
	return false
}

func cancelReason(n Node) string {
	if n.Eligible {
		return "someone made the node eligible again"
	}
	return "someone cancelled the drain"
}

// redrain answers a cancellation during a shutdown: the host goes down regardless.
func (r *run) redrain() {
	r.emit(Event{Kind: KindWarning, Code: "redrain", Message: cancelReason(r.node) + ", but the host is shutting down; draining again"})
	r.Owned, r.Adopted, r.WasEligible = true, false, r.node.Eligible
	r.Request.ResumeAfterBoot = true
	r.Begun, r.Sent, r.Closing, r.Reorder = false, false, false, true
}

// followChanges notices that someone else has taken the drain over or changed its terms.
func (r *run) followChanges() {
	n := r.node
	if r.Owned && n.Mark != r.ID && !(r.Request.Shutdown && n.ExitDrain) {
		r.Owned = false
		r.once(Event{Kind: KindNotice, Code: "taken_over", Message: "someone else's drain has replaced this one; following it"})
	}
	if !n.Draining {
		return
	}
	if r.termsKnown && n.Terms.Deadline != r.terms && !n.ExitDrain {
		r.Adopted = true
		if theirs := r.theirDeadline(); !r.Request.Shutdown {
			r.ForceAt = theirs
			r.EndsAt = budget{forceAt: theirs, endsAt: r.EndsAt, need: timeFor(tiersOf(r.sorted, r.Request.IgnoreSystem))}.fit(r.Request).endsAt
		} else {
			r.ForceAt, r.Reorder = min(r.ForceAt, theirs), theirs > r.ForceAt
		}
		r.emit(Event{Kind: KindNotice, Code: "terms_changed", Message: "someone changed the drain; its deadline is " + r.offset(r.ForceAt)})
	}
	r.terms, r.termsKnown = n.Terms.Deadline, true
}

func (r *run) deadlineForNomad() time.Duration {
	at := r.ForceAt
	if at == Never {
		return 0
	}
	if r.Adopted && !r.Request.Shutdown && r.node.Draining && r.node.Terms.Deadline > 0 {
		at = r.nodeRead.gotAt.Add(r.node.Terms.Left)
	}
	if r.rerunsBatch() && slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.listed && t.batch() && t.wanted() }) {
		at = max(at, r.now).Add(batchLead)
	}
	if at <= r.now {
		return -1
	}
	return at.Sub(r.now)
}

func (r *run) rerunsBatch() bool { return r.Request.Shutdown && r.settings.RerunBatch }

func (r *run) order(deadline time.Duration) {
	order := Order{Deadline: deadline, IgnoreSystem: !r.Widened}
	if r.Adopted && !r.Request.Shutdown && r.node.Draining {
		order.IgnoreSystem = r.node.Terms.IgnoreSystem
	}
	if r.Owned {
		order.Mark, order.Message, order.Meta = r.ID, r.Request.Message, r.Request.Meta
	}
	r.once(Event{Kind: KindStage, Stage: Workloads, Message: "stage: workloads"})
	r.Sent, r.Reorder, r.termsKnown = true, false, false
	r.issue(orderKey, Action{Order: order})
	// Until it is answered, a crash must lead to the same request.
	r.Reorder = !r.Begun
}

func (r *run) finishOrder(result Result) {
	r.orderedAt = r.now
	if result.Action.Verb == EndDrain {
		return
	}
	if result.Err == nil {
		if !r.Begun {
			r.Begun, r.Reorder = true, false
		}
		r.terms, r.termsKnown = result.Action.Order.Deadline, true
		return
	}
	// A renewal of an empty node's drain is not repeated: the drain is ended instead.
	r.Reorder = r.Reorder || !r.nudged
	refused := errors.Is(result.Err, ErrRefused)
	if refused && !r.Begun && !r.Request.Shutdown && r.calls[orderKey].failures == 1 && !r.said[topic{kind: KindWarning, code: "order_failed"}] {
		r.Sent, r.Owned = false, false
		r.conclude(OutcomeRefused, result.Err.Error())
		return
	}
	r.once(Event{Kind: KindWarning, Code: "order_failed", Message: "Nomad did not accept the drain, still trying: " + result.Err.Error()})
}

// closeNomadDrain gets Nomad's drain flag off a node that is otherwise clear.
func (r *run) closeNomadDrain() {
	if r.busy(orderKey) || r.busy(endKey) || !r.readSince(r.orderedAt) {
		return
	}
	wait := ownCloseWait
	if !r.Owned {
		wait = adoptedCloseWait
	}
	if !r.nudged {
		if r.due(r.confirmedAt.Add(wait)) && r.recent() {
			// A forced drain is merely slower than drainhold's own stops.
			if r.now < r.ForceAt {
				r.stall(nil, "open_on_empty", "Nomad's drain is still open although nothing is left to drain")
				r.cure(nil, "renew", "renewing the drain, so that Nomad looks at the node again")
			}
			r.nudged = true
			r.order(min(max(r.ForceAt.Sub(r.now), shortestRenewal), endlessRenewal))
		}
		return
	}
	if r.due(r.confirmedAt.Add(endAfter)) && r.ready(endKey, endAfter) && r.recent() {
		r.stall(nil, "open_on_empty", "Nomad's drain is still open although nothing is left to drain")
		r.once(Event{Kind: KindCure, Code: "end_drain", Message: "ending Nomad's drain; the node stays ineligible"})
		r.Closing = true
		r.issue(endKey, Action{})
	}
}
