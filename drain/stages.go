package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// nomadForcesWithin is how long Nomad may take to act on its deadline.
const nomadForcesWithin = workloadMargin + 2*time.Second

func stopKey(t *tracked) callKey { return callKey{verb: Stop, subject: t.ID} }

func allConfirmed(allocs []*tracked) bool {
	return !slices.ContainsFunc(allocs, func(t *tracked) bool { return !t.confirmed() && t.stays == "" })
}

// stopInOrder works on each tier once those before it are confirmed, or its
// latest start has come.
func (r *run) stopInOrder(tiers []tier) {
	r.once(Event{Kind: KindStage, Stage: Workloads, Message: "stage: workloads"})
	r.stopWorkloads(tiers[0].allocs)
	r.noteStaying()
	// A workload may have been placed until the node was taken out.
	earlierDone := allConfirmed(tiers[0].allocs) && (r.Stage != Workloads || r.readSince(r.orderedAt))
	for i := 1; i < len(tiers); i++ {
		tier := tiers[i]
		// A volume that is still staged needs its plugin.
		earlierDone = earlierDone && (tier.stage != Plugins || !r.nodeHasLeftovers())
		if r.mayYetStay(tiers[0].allocs) {
			return
		}
		due := tier
		if !earlierDone || !r.askedAheadOrAsk(tier) {
			due.allocs = slices.DeleteFunc(slices.Clone(tier.allocs), func(t *tracked) bool { return !r.dueOrWake(r.latestStart(t, tiers[i:])) })
		}
		if !allConfirmed(due.allocs) {
			r.enter(tier.stage, earlierDone)
			r.stopTier(due)
		}
		earlierDone = earlierDone && len(due.allocs) == len(tier.allocs) && allConfirmed(tier.allocs)
	}
}

func (r *run) enter(stage Stage, earlierDone bool) {
	if stage.rank() <= r.Stage.rank() {
		return
	}
	if r.Stage == Workloads {
		// The later tiers no longer wait for a newer list.
		r.wakeAt(r.now + 1)
	}
	r.Stage = stage
	text := map[Stage]string{SystemJobs: "stage: system jobs", Plugins: "stage: CSI plugins", Verifying: "stage: final reads"}[stage]
	if !earlierDone {
		text += " (its latest start has come, with earlier work unconfirmed)"
	}
	r.once(Event{Kind: KindStage, Stage: stage, Message: text})
}

func (r *run) stopWorkloads(allocs []*tracked) {
	pastDeadline := r.dueOrWake(r.ForceAt)
	for _, t := range allocs {
		switch {
		case t.unwantedAt != 0:
			r.watchStop(t)
		case !t.listed, t.stays != "":
		case r.movesByHand(t) && (r.due(t) || !t.batch()):
		case r.due(t) && r.startsEarly(t):
			r.stopAtDeadline(t)
		case pastDeadline && !t.batch() && !r.onTheirTerms():
			// Nomad would do the same, but a second or more later.
			r.stopAtDeadline(t)
		case pastDeadline && t.batch() && r.rerunsBatch():
			r.stopAtDeadline(t)
		case pastDeadline && r.dueOrWake(r.forcedBy()):
			r.stall(t, codeDeadlinePassed, "the deadline has passed, but the servers still want it here")
			r.stop(t, Event{Kind: KindCure, Code: codeStop, Message: "asking Nomad to stop it"})
		case t.Marked:
			r.cureMarked(t)
		case t.batch() && !pastDeadline:
			r.watchBatch(t)
		}
	}
	r.moveByHand(allocs)
	if !pastDeadline || (r.onTheirTerms() && r.node.Draining) {
		r.watchPacing(allocs)
	}
	r.watchOutages(allocs)
}

// due reports whether a workload's latest start has come, and else asks to be woken for it.
func (r *run) due(t *tracked) bool { return r.dueOrWake(r.deadlineOf(t)) }

func (r *run) stopAtDeadline(t *tracked) {
	text := "the deadline has come; asking Nomad to stop it"
	if r.startsEarly(t) {
		text = "its latest start has come; asking Nomad to stop it"
	} else if t.batch() {
		text = "the deadline is near; asking Nomad to stop it, so that it runs again"
	}
	r.stop(t, Event{Kind: KindRequest, Code: codeStop, Message: text})
}

// forcedBy is when Nomad should have acted on its deadline.
func (r *run) forcedBy() Instant {
	at := max(r.ForceAt, r.orderedAt)
	if r.onTheirTerms() && r.node.Draining {
		// ForceAt came from another host's clock. This bound needs none.
		at = max(at, r.nodeChangedAt.Add(r.node.Terms.Deadline))
	}
	return at.Add(nomadForcesWithin)
}

func (r *run) stopTier(tier tier) {
	text := fmt.Sprintf("asking Nomad to stop it (priority %d)", tier.allocs[0].Priority)
	if serves := tier.allocs[0].Serves; tier.stage == Plugins {
		text = "asking Nomad to stop this CSI plugin"
	} else if serves != 0 {
		text = "asking Nomad to stop it, now that the witness which it serves has been asked"
	}
	for _, t := range tier.allocs {
		switch {
		case t.unwantedAt != 0:
			r.watchStop(t)
		case !t.listed, t.stays != "":
		case t.Marked && r.calls[stopKey(t)] == nil:
			r.cureMarked(t)
		default:
			if tier.stage == Plugins && r.node.Draining && t.Type != System {
				r.stall(nil, codeOnlyPlugins, "only CSI plugins are left, and Nomad's drain is still waiting")
			}
			r.stop(t, Event{Kind: KindRequest, Code: codeStop, Message: text})
		}
	}
}

// mayStop needs a recent view, or it could allow the stop of a batch allocation that has
// finished, which would run again. One that was seen to finish is never stopped,
// whatever the servers say later.
func (r *run) mayStop(t *tracked) bool {
	return !r.calledOff() && !r.finished[t.ID] && (!t.batch() || !t.workDone())
}

// stop asks Nomad to stop a wanted allocation, and asks again with back-off
// while nothing comes of it.
func (r *run) stop(t *tracked, event Event) bool {
	if !r.mayStop(t) {
		return false
	}
	key := stopKey(t)
	c := r.calls[key]
	if c != nil && errors.Is(c.err, ErrRefused) && !r.dueOrWake(c.doneAt.Add(refusalPause)) {
		return false
	}
	tries := 0
	if c != nil {
		tries = c.successes
	}
	if !r.readyOrWake(key, curePause(tries)) || !r.recentOrRead() {
		return false
	}
	event.Alloc = t.ref()
	if tries == 0 {
		r.once(event)
	} else if c.err == nil {
		r.stall(t, codeMarkedNotStopped, markedNotStopped)
		r.cure(t, codeStop, "asking Nomad again to stop it")
	}
	r.issue(key, Action{Alloc: t.Alloc, SkipDelay: r.delayEnds(t, r.now) == r.now})
	return true
}

// refusalPause spaces the repeats of a refused request: the token may be mended.
const refusalPause = 15 * time.Second

func (r *run) finishRequest(result Result) {
	t := r.allocs[result.Action.Alloc.ID]
	if t != nil && result.Action.SkipDelay && result.Err == nil {
		r.noteDelayCut(t)
	}
	if t != nil && result.Action.key == stopKey(t) {
		// Even a stop that failed may have arrived, so older answers about its group no longer count.
		r.notePlacing(t, r.now-1)
	}
	if t == nil || !errors.Is(result.Err, ErrRefused) {
		return
	}
	code := map[Verb]string{Stop: codeStopRefused, Evaluate: codeEvaluateRefused}[result.Action.Verb]
	r.once(Event{Kind: KindWarning, Code: code, Alloc: t.ref(), Message: result.Err.Error()})
	if result.Action.Verb == Stop && t.stage() == Workloads && t.unmoved() && !r.movesByHand(t) && r.startsEarly(t) && r.due(t) && r.now < r.ForceAt {
		r.ForceAt, r.Reorder = r.now, true
		r.emit(Event{Kind: KindWarning, Code: codeBudget, Alloc: t.ref(), Message: "only Nomad's deadline can stop it in time, so the deadline is now, for all workloads"})
	}
	if result.Action.key == stopKey(t) && t.Type == System && !r.Widened && (r.owner().marked() || r.policy().binding) {
		r.Widened, r.Reorder = true, true
		r.emit(Event{Kind: KindWarning, Code: codeUnordered,
			Message: "leaving the system jobs and CSI plugins to Nomad's drain, which stops them all at once"})
	}
}
