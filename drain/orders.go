package drain

import (
	"errors"
	"fmt"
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
	// ordered is what the last one asked for.
	ordered wish
	// nodeIndex is the node's last seen index, and nodeChangedAt when it was new.
	nodeIndex     uint64
	nodeChangedAt Instant
	// nudged is set once a drain that is open on an empty node has been renewed.
	nudged bool
	// early is set if the first was sent before the list had been read.
	early bool
	// choosesAgain is set if the plan was made before such a request had made the node ineligible.
	choosesAgain bool
}

// wish is the part of a drain's state that an order carries to Nomad.
type wish struct {
	forceAt Instant
	widened bool
	// words are the message and the metadata.
	words string
}

func (r *run) wants() wish {
	return wish{r.ForceAt, r.Widened, fmt.Sprint(r.Request.Message, r.Request.Meta)}
}

// ordersSettled reports whether Nomad has been told all that it is going to be.
func (r *run) ordersSettled() bool {
	return !r.Reorder && !r.busy(orderKey) && !r.busy(endKey) && !r.calledOff()
}

// onTheirTerms reports whether the deadline is someone else's to set and to act on.
func (r *run) onTheirTerms() bool { return r.owner().adopted() && !r.policy().binding }

// calledOff reports whether the view shows that someone has ended the drain.
func (r *run) calledOff() bool {
	return !r.node.Draining && (r.node.Eligible || (r.node.Cancelled && !r.Closing))
}

// unmoved reports whether no drain has yet touched a running allocation.
func (t *tracked) unmoved() bool { return t.listed && t.wanted() && !t.Marked }

// drainUnderWay reports whether there is a drain to follow. Nomad clears its
// flag as soon as it has marked the last allocation.
func (r *run) drainUnderWay() bool {
	return r.node.Draining || (!r.calledOff() &&
		!slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.unmoved() && t.stage() == Workloads }))
}

func (r *run) countsAsEligible() bool {
	n, follows := r.node, r.Request.Follows
	// A node that the servers have forgotten has no drain on record.
	return n.Eligible || r.Request.FollowsFence.Holds(n) || (r.WasEligible && (r.Fence.Holds(n) || (n.Mark == r.ID && n.Toggles == 0))) ||
		(follows != "" && ((n.Mark == follows && n.Toggles == 0) || (n.DrainStarted == 0 && n.Toggles <= 1)))
}

// takeOrAdopt decides whose drain this is, before anything has been sent.
func (r *run) takeOrAdopt() {
	n := r.node
	r.WasEligible = r.countsAsEligible()
	// Any drain with a mark is drainhold's, even if this journal has not seen it.
	if (!n.Draining || n.Mark != "") && !r.Request.Monitor {
		r.becomeOurs()
		if !r.WasEligible {
			r.keepReason()
		}
		return
	}
	r.becomeTheirs()
	r.orderedAt = r.nodeRead.askedAt
	r.KnownDeadlines = []time.Duration{n.Terms.Deadline}
	text := "adopting the drain that is under way, on its own terms"
	if r.policy().binding {
		text = "adopting the drain that is under way, within the shutdown's timeout"
	} else {
		q := r.Request
		if q.Force || q.NoDeadline || q.Deadline != 0 || q.Message != "" || len(q.Meta) > 0 || (q.IgnoreSystem && !n.Terms.IgnoreSystem) {
			text += "; the flags that would change it are not applied"
		}
		r.Request.IgnoreSystem = r.theyIgnoreSystem()
		r.wakeAt(r.now + 1)
	}
	r.once(Event{Kind: KindNotice, Code: codeAdopted, Message: text})
	r.Request.Message = ""
	r.keepReason()
}

// keepReason carries on why someone took the node out: a new drain replaces Nomad's record of it.
func (r *run) keepReason() {
	r.Request = r.Request.keeping(r.node.Message, r.node.Meta)
	if !slices.Contains(stockMessages, r.node.Message) {
		r.once(Event{Kind: KindNotice, Code: codeEarlierMessage, Message: "the node was taken out of service with the message: " + r.node.Message})
	}
}

func (r *run) theyIgnoreSystem() bool {
	if !r.node.Draining {
		// The terms are gone, but not their effect.
		return slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.unmoved() && t.Type == System })
	}
	return r.node.Terms.IgnoreSystem
}

func (r *run) theirDeadline() Instant {
	switch terms := r.node.Terms; {
	case !r.node.Draining && r.ForceAt == Never && !r.policy().binding:
		return r.now
	case !r.node.Draining:
		return r.ForceAt
	case terms.Deadline == 0:
		return Never
	case terms.Deadline < 0:
		return r.now
	case terms.Left < -clockSkew:
		// Nomad would have acted long ago, so one of the clocks is wrong.
		return r.nodeRead.gotAt.Add(terms.Deadline)
	default:
		return r.nodeRead.gotAt.Add(min(terms.Deadline, max(0, terms.Left+clockSkew)))
	}
}

// settleOrder decides whether a new plan has to be sent to Nomad.
func (r *run) settleOrder(tiers []tier) {
	working := slices.ContainsFunc(tiers[0].allocs, func(t *tracked) bool { return t.overAt == 0 && !t.closed() })
	switch {
	case r.onTheirTerms(), r.Sparing:
		r.Reorder = false
	case r.contact() == underWay:
		alreadySent := r.early && r.ordered == r.wants()
		r.Reorder = (working || r.node.Draining) && !alreadySent
	case r.policy().nomadExits && r.contact() == untold && !r.node.Eligible && !r.node.Draining && !working:
		// A new drain would only replace the record of why the node is out.
		r.becomeUnderWay()
		r.becomeUnmarked()
		r.Reorder, r.Closing = false, true
	default:
		r.Reorder = true
	}
}

// steer keeps the node as this drain needs it, and reports whether the drain has ended.
func (r *run) steer() bool {
	if r.Sparing {
		return r.steerFence()
	}
	return r.steerDrain()
}

func (r *run) steerDrain() bool {
	n := r.node
	changed := n.Index != r.nodeIndex
	if changed {
		r.nodeIndex, r.nodeChangedAt = n.Index, r.now
	}
	if r.contact() == underWay && n.Draining {
		r.followTerms(changed)
	}
	// Only a view from after the last request shows what came of it.
	if r.busy(orderKey) || r.busy(endKey) || !r.readSince(r.orderedAt) {
		return false
	}
	switch {
	case r.contact() == underWay:
	case r.contact() == inDoubt && r.bearsOurMark() && (n.Draining || n.DrainStarted >= r.NewFrom) && (!r.policy().insistent || !r.calledOff()):
		// The request arrived, and its answer was lost. A drain that we have ended bears the mark too.
		r.becomeUnderWay()
		r.Reorder = r.ordered != r.wants()
		r.wakeAt(r.now + 1)
	case r.undoneSinceSent() && !r.policy().insistent:
		// The request may have arrived, and lost its mark before the cancellation.
		r.becomeUnderWay()
		r.becomeUnmarked()
	case n.Draining && n.Mark == "":
		r.takeOrAdopt()
		r.Planned = false
		r.wakeAt(r.now + 1)
		return false
	}
	switch {
	case r.contact() != underWay:
	case !r.calledOff():
		r.followOwner()
	case r.policy().insistent:
		r.redrain()
	default:
		r.conclude(OutcomeCancelled, cancelReason(n))
		return true
	}
	if r.Reorder && r.readyOrWake(orderKey, 0) && r.recentOrRead() {
		r.order(r.deadlineForNomad())
	}
	return false
}

// undoneSinceSent reports whether someone has called off a drain since the last request left.
// A fence, or one that Nomad had already completed, is called off by making the node eligible.
func (r *run) undoneSinceSent() bool {
	n := r.node
	wasOut := r.BehindFence || (r.NewFrom != 0 && n.DrainStarted >= r.NewFrom)
	return !n.Draining && ((r.Uncancelled && n.Cancelled) || (wasOut && n.Eligible))
}

// bearsOurMark allows for drain_on_shutdown, which overwrites the metadata.
func (r *run) bearsOurMark() bool {
	return r.node.Mark == r.ID || (r.policy().nomadExits && r.node.ExitDrain && (r.contact() == underWay || r.node.Draining))
}

func cancelReason(n Node) string {
	if n.Eligible {
		return "someone made the node eligible again"
	}
	return "someone cancelled the drain"
}

// redrain answers a cancellation during a shutdown: the host goes down regardless.
func (r *run) redrain() {
	r.emit(Event{Kind: KindWarning, Code: codeRedrain, Message: cancelReason(r.node) + ", but the host is shutting down; draining again"})
	r.becomeOurs()
	r.becomeUntold()
	r.WasEligible, r.Request.ResumeAfterBoot, r.Closing, r.Reorder = r.node.Eligible, true, false, true
	// The cancellation has ended the request that the shutdown had joined.
	r.Before = nil
}

// followOwner notices, in a current view, that someone else has taken the drain
// over, and that Nomad has nothing left to be told.
func (r *run) followOwner() {
	n := r.node
	if r.owner().marked() && !r.bearsOurMark() {
		r.becomeUnmarked()
		r.once(Event{Kind: KindNotice, Code: codeTakenOver, Message: "someone else's drain has replaced this one; following it"})
	}
	if !n.Draining && r.Reorder {
		r.Reorder = slices.ContainsFunc(r.sorted, func(t *tracked) bool {
			return (t.unmoved() || t.hidden()) && !r.ignores(t) && (t.stage() == Workloads || r.Widened)
		})
	}
	if n.Draining && !r.Reorder && len(r.KnownDeadlines) > 1 {
		r.KnownDeadlines = []time.Duration{n.Terms.Deadline}
	}
}

// followTerms notices that someone else has changed the terms of Nomad's drain.
func (r *run) followTerms(nodeChanged bool) {
	terms := r.node.Terms
	if r.onTheirTerms() && r.said[topic{kind: KindNotice, code: codeAdopted}] && r.Request.IgnoreSystem != terms.IgnoreSystem {
		r.Request.IgnoreSystem = terms.IgnoreSystem
		r.wakeAt(r.now + 1)
	}
	// The same deadline, sent again, starts afresh.
	restarted := nodeChanged && r.onTheirTerms() && terms.Deadline > 0 && !r.nudged &&
		r.nodeRead.gotAt.Add(min(terms.Deadline, terms.Left)) > r.ForceAt.Add(nomadForcesWithin)
	// Terms that are given back may be ones that we know.
	restarted = restarted || (r.onTheirTerms() && terms.Deadline == 0 && r.ForceAt != Never)
	if (r.policy().nomadExits && r.node.ExitDrain) || (slices.Contains(r.KnownDeadlines, terms.Deadline) && !restarted) {
		return
	}
	r.becomeAmended()
	r.KnownDeadlines, r.Overridden = []time.Duration{terms.Deadline}, nil
	if at := r.theirDeadline(); r.policy().binding {
		r.ForceAt, r.Reorder = min(r.ForceAt, at), at > r.ForceAt
	} else {
		r.ForceAt, r.Reorder = at, false
		b := budget{forceAt: at, endsAt: r.EndsAt, need: timeFor(tiersOf(r.sorted, r.Request.IgnoreSystem))}
		r.EndsAt = r.allowForSlowReads(b.fit(r.Request).endsAt)
	}
	r.emit(Event{Kind: KindNotice, Code: codeTermsChanged, Message: "someone changed the drain; its deadline is " + r.offset(r.ForceAt)})
}

func (r *run) deadlineForNomad() time.Duration {
	at := r.ForceAt
	if at == Never {
		return 0
	}
	if r.rerunsBatch() && slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.listed && t.batch() && t.wanted() }) {
		at = max(at, r.now).Add(batchLead)
	}
	if at <= r.now {
		return -1
	}
	return at.Sub(r.now)
}

func (r *run) rerunsBatch() bool {
	return (r.policy().returns || r.Request.CloudLimit) && r.settings.RerunBatch
}

func (r *run) order(deadline time.Duration) {
	order := Order{Deadline: deadline, IgnoreSystem: !r.Widened}
	if r.onTheirTerms() && r.node.Draining {
		order.IgnoreSystem = r.node.Terms.IgnoreSystem
	}
	if r.owner().marked() {
		order.Mark, order.Message, order.Meta = r.ID, r.Request.Message, r.Request.Meta
	}
	r.once(Event{Kind: KindStage, Stage: Workloads, Message: "stage: workloads"})
	if r.contact() != underWay {
		r.WasEligible = r.countsAsEligible()
	}
	// Reorder stays set until the answer, so that a crash leads to the same request.
	r.becomeSent()
	r.keepOwnersTerms()
	// Our own ending of a drain shows as a cancellation, perhaps only later.
	r.ordered, r.Uncancelled = r.wants(), !r.node.Cancelled && r.calls[endKey] == nil
	r.NewFrom, r.BehindFence = r.node.DrainStarted+1, r.Fence.Index != 0 && !r.node.Eligible
	r.expectDeadline(deadline)
	r.issue(orderKey, Action{Order: order})
}

// expectDeadline keeps the deadline in view and the last few that were sent.
func (r *run) expectDeadline(deadline time.Duration) {
	const kept = 4
	known := slices.Clone(r.KnownDeadlines[max(0, len(r.KnownDeadlines)-kept):])
	if r.node.Draining && !slices.Contains(known, r.node.Terms.Deadline) {
		known = append(known, r.node.Terms.Deadline)
	}
	r.KnownDeadlines = append(known, deadline)
}

func (r *run) finishOrder(result Result) {
	r.orderedAt = r.now
	// A fence says nothing of the drain that has been called for since.
	if result.Action.Verb == EndDrain || (result.Action.Order.Fence && !r.Sparing) {
		return
	}
	if result.Err == nil {
		r.becomeUnderWay()
		r.Reorder = !r.onTheirTerms() && !r.Sparing && r.ordered != r.wants()
		return
	}
	refused := errors.Is(result.Err, ErrRefused)
	if refused && r.contact() != underWay && !r.policy().insistent && r.calls[orderKey].failures == 1 && !r.said[topic{kind: KindWarning, code: codeOrderFailed}] {
		r.becomeUntold()
		r.becomeUnmarked()
		r.conclude(OutcomeRefused, result.Err.Error())
		return
	}
	text := "Nomad did not accept the drain, still trying: "
	if !r.Reorder && !r.Sparing {
		text = "Nomad did not accept the drain's renewal: "
	}
	r.once(Event{Kind: KindWarning, Code: codeOrderFailed, Message: text + result.Err.Error()})
}

// closeNomadDrain gets Nomad's drain flag off a node that is otherwise clear.
func (r *run) closeNomadDrain() {
	if r.busy(orderKey) || r.busy(endKey) || !r.readSince(r.orderedAt) {
		return
	}
	wait := ownCloseWait
	if !r.owner().marked() {
		wait = adoptedCloseWait
	}
	if !r.nudged {
		if r.dueOrWake(r.confirmedAt.Add(wait)) && r.recentOrRead() {
			// A forced drain is merely slower than drainhold's own stops.
			if r.now < r.ForceAt {
				r.stall(nil, codeOpenOnEmpty, "Nomad's drain is still open although nothing is left to drain")
				r.cure(nil, codeRenew, "renewing the drain, so that Nomad looks at the node again")
			}
			// It is not repeated if it fails: the drain is ended instead.
			r.nudged = true
			r.order(min(max(r.ForceAt.Sub(r.now), shortestRenewal), endlessRenewal))
		}
		return
	}
	if r.dueOrWake(r.confirmedAt.Add(endAfter)) && r.readyOrWake(endKey, endAfter) && r.recentOrRead() {
		r.stall(nil, codeOpenOnEmpty, "Nomad's drain is still open although nothing is left to drain")
		r.once(Event{Kind: KindCure, Code: codeEndDrain, Message: "ending Nomad's drain; the node stays ineligible"})
		r.Closing = true
		r.issue(endKey, Action{})
	}
}
