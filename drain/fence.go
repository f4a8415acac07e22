package drain

import "slices"

// Nomad's drainer cannot spare an allocation. So a drain that has something to spare
// only makes the node ineligible, which is called a fence, and stops the rest itself.

// Fence tells drainhold's own change of eligibility, which carries no mark, from anyone else's.
type Fence struct {
	// DrainStarted is that of the node's last drain.
	DrainStarted int64 `json:"drain_started,omitempty"`
	// Index is the node's before the change, and once that has been Seen, after it.
	Index uint64 `json:"index"`
	Seen  bool   `json:"seen,omitempty"`
}

// Holds reports whether the node is ineligible because of this fence, and untouched since.
func (f Fence) Holds(n Node) bool {
	others := 0
	if !f.Seen {
		others--
	}
	for _, index := range n.ToggledAt {
		if index > f.Index {
			others++
		}
	}
	return f.Index != 0 && !n.Eligible && !n.Draining && n.DrainStarted == f.DrainStarted && others <= 0
}

// undone reports whether an eligible node has been ineligible since the fence was sent.
func (f Fence) undone(n Node) bool {
	return f.Index != 0 && (n.DrainStarted != f.DrainStarted || slices.ContainsFunc(n.ToggledAt, func(index uint64) bool { return index > f.Index }))
}

func (r *run) startSparing() {
	// Whatever drain the node has on record, its cancellation is no news.
	r.Sparing, r.Closing, r.Reorder = true, true, false
}

// stopSparing hands the node to Nomad's drainer, with a new plan.
func (r *run) stopSparing() {
	r.Sparing, r.Closing, r.Planned, r.early = false, false, false, false
	r.becomeUntold()
	if r.node.Draining && r.node.Mark == "" {
		r.takeOrAdopt()
	}
	r.noteStaying()
	r.confirmedAt, r.proof = 0, proof{}
}

func (r *run) fence() {
	r.once(Event{Kind: KindStage, Stage: Workloads, Message: "stage: workloads"})
	r.WasEligible, r.Fence = true, Fence{DrainStarted: r.node.DrainStarted, Index: r.node.Index}
	r.becomeSent()
	r.issue(orderKey, Action{Order: Order{Fence: true}})
}

// steerFence keeps the node ineligible with no drain in Nomad, and reports whether the drain has ended.
func (r *run) steerFence() bool {
	if r.busy(orderKey) || r.busy(endKey) || !r.readSince(r.orderedAt) {
		return false
	}
	switch n := r.node; {
	case n.Draining:
		// It is our own, begun before anything was known to stay.
		if r.becomeUnderWay(); r.readyOrWake(endKey, stallAfter) && r.recentOrRead() {
			r.issue(endKey, Action{})
		}
	case !n.Eligible:
		switch {
		case r.contact() != untold:
		case r.Fence.Holds(n):
			// The node was about to be handed to Nomad's drainer, and stays behind our fence after all.
			r.becomeSent()
		default:
			r.becomeUnmarked()
		}
		if r.becomeUnderWay(); r.choosesAgain {
			r.choosesAgain, r.Planned = false, false
			r.wakeAt(r.now + 1)
		}
		if (r.Fence.Holds(n) && !r.Fence.Seen) || (r.Fence.Index == 0 && n.Mark == r.ID && n.Toggles == 0) {
			r.Fence = Fence{DrainStarted: n.DrainStarted, Index: n.Index, Seen: true}
		}
	case !r.policy().insistent && (r.contact() == underWay || (r.contact() == inDoubt && r.Fence.undone(n))):
		r.conclude(OutcomeCancelled, cancelReason(n))
		return true
	case r.contact() == underWay:
		r.redrain()
		r.startSparing()
		r.wakeAt(r.now + 1)
	case r.readyOrWake(orderKey, 0) && r.recentOrRead():
		r.fence()
	}
	return false
}
