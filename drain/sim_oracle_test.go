package drain_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// oracle judges the safety rules on the model's truth. The one allowance is the
// race that nobody can avoid: what changed after the last read was asked for.
type oracle struct {
	broken string

	// readAt is when the last read that the machine has had was asked for.
	readAt, startedAt drain.Instant
	// What the requests of the current drain ask for.
	shutdown, derived bool
	forceAt, endsAt   drain.Instant
	// orderedAt is when its first order took effect, or it adopted a drain.
	orderedAt drain.Instant
	// What an operator has done: anything, a cancellation, a drain.
	meddledAt, cancelledAt, theirsAt, theirForceAt drain.Instant
	// theirsHolds is set while Nomad's deadline is the operator's.
	theirsHolds bool

	// calmAt is when the faults end, and clearAt since when the node is truly clear.
	calmAt, clearAt drain.Instant
	// quietAt is since when the servers have stood still, at quietIndex, without reason.
	quietAt       drain.Instant
	quietIndex    uint64
	second        drain.Instant
	stepsInSecond int
}

const (
	// callsDie is how long a lost call can hold the machine up.
	callsDie    = 30 * time.Second
	curedWithin = 15 * time.Second
	// promptly is how soon a clear node gets its verdict.
	promptly = 8 * time.Second
)

func (w *world) fail(rule, format string, args ...any) {
	if w.broken == "" {
		w.broken = rule + ": " + fmt.Sprintf(format, args...)
		w.logf("BROKEN %s", w.broken)
	}
}

func (w *world) noteRequest(request drain.Request) {
	if !w.draining() {
		w.shutdown, w.derived, w.forceAt, w.endsAt, w.orderedAt = false, false, drain.Never, drain.Never, 0
	} else if w.shutdown {
		return
	}
	w.shutdown, w.clearAt = request.Shutdown, 0
	switch {
	case request.Force || request.Deadline > 0:
		w.forceAt = min(w.forceAt, w.now.Add(request.Deadline))
		w.endsAt = drain.Never
	case request.NoDeadline || request.Monitor:
		w.endsAt = drain.Never
	default:
		w.derived = true
	}
	if request.Timeout > 0 {
		w.endsAt = w.now.Add(request.Timeout)
	}
}

func (w *world) noteResult(result drain.Result) {
	if result.Action.Verb == drain.Read && result.View.Node != nil && w.now.Sub(result.Action.At) <= result.Action.Timeout+time.Second {
		w.readAt = result.Action.At
	}
}

func (w *world) noteOrder() {
	if w.orderedAt == 0 {
		w.orderedAt = w.now
	}
	w.theirsHolds, w.cancelledAt = false, 0
}

func (w *world) operatorDrains(order drain.Order) {
	w.logf("an operator drains with deadline=%s", order.Deadline)
	w.startDrain(order, false)
	if w.theirsAt == 0 {
		w.theirForceAt = drain.Never
	}
	w.meddledAt, w.theirsAt, w.theirsHolds, w.cancelledAt = w.now, w.now, true, 0
	w.theirForceAt = min(w.theirForceAt, w.deadline)
}

func (w *world) operatorCancels(eligible bool) {
	w.logf("an operator cancels, eligible=%t", eligible)
	if w.node.Draining || (eligible && !w.node.Eligible) {
		w.meddledAt, w.theirsHolds = w.now, false
		if w.cancelledAt == 0 {
			w.cancelledAt = w.now
		}
		w.cancelDrain(eligible)
	}
}

// mayForceAt is the earliest deadline that anybody has asked for and not withdrawn.
func (w *world) mayForceAt() drain.Instant {
	if w.derived && (w.shutdown || !w.state.Adopted) {
		w.forceAt = min(w.forceAt, w.state.ForceAt)
	}
	switch {
	case w.theirsAt == 0:
		return w.forceAt
	case w.theirsHolds && w.node.Draining && w.theirsAt < w.readAt && !w.shutdown && w.state.Adopted:
		return w.deadline
	}
	return min(w.forceAt, w.theirForceAt)
}

// remains describes one thing that keeps the node from being clear.
func (w *world) remains(ignoreSystem bool, allocs func(*alloc) bool) string {
	for _, a := range w.allocs {
		if (ignoreSystem && a.record.Type == drain.System) || !allocs(a) {
			continue
		}
		// Where the status is the servers' guess, the host's evidence decides.
		if a.wanted() || (!a.collected && !a.terminal() && a.record.Status != drain.Disconnected) {
			return a.record.ID
		}
		for _, t := range a.traces {
			if w.counts(a, t) {
				return t.What
			}
		}
	}
	return ""
}

// counts reports whether a trace keeps the node from being clear. Of a job that
// was collected before the agent could read it, only a census can find anything.
func (w *world) counts(a *alloc, t trace) bool {
	if a.collected && !a.everRead {
		return t.source == "docker" || t.source == "processes"
	}
	return t.source != "balancer" || !w.advisory
}

// heldUp reports whether an allocation stays although nothing asks for that.
func (a *alloc) heldUp() bool {
	paced := a.record.Type == drain.Service && a.job.workload()
	return a.wanted() && a.job.workload() && (a.record.Marked || (paced && !a.job.unhealthy && a.job.turns() > 0))
}

func everything(*alloc) bool { return true }

func (w *world) checkEvent(event drain.Event) {
	if event.Drain == "" {
		return
	}
	if n := len(w.events); n > 0 && w.events[n-1].Kind == drain.KindVerdict {
		w.fail("verdict last", "%q came after it", event.Message)
	}
	if event.Code == "adopted" && w.orderedAt == 0 {
		w.orderedAt = w.readAt
	}
	if event.Kind == drain.KindConfirmed {
		for _, t := range w.find(event.Alloc.ID).traces {
			if t.Blocks == event.Confirmation && w.counts(w.find(event.Alloc.ID), t) {
				w.fail("false confirmation", "%s, but %s", event.Confirmation, t.What)
			}
		}
	}
	switch verdict := event.Verdict; {
	case verdict == nil:
	case verdict.Clear:
		if what := w.remains(verdict.IgnoredSystem, everything); what != "" {
			w.fail("false clear", "%s", what)
		}
		// A request that the agent has given up on may still arrive.
		if (w.node.Eligible || (w.node.Draining && w.flaky == 0)) && w.meddledAt < w.readAt {
			w.fail("false clear", "the node is eligible or draining")
		}
	case verdict.Outcome == drain.OutcomeCancelled && w.meddledAt == 0:
		w.fail("false cancellation", "nobody cancelled")
	}
}

func (w *world) checkAction(action drain.Action) {
	if action.Verb == drain.Read || action.Verb == drain.Ask || action.Verb == drain.Inquire {
		return
	}
	a := w.find(action.Alloc.ID)
	if action.Verb == drain.Clear {
		w.checkClearing(a, action.Leftover)
		return
	}
	if w.cancelledAt > w.orderedAt && w.orderedAt != 0 && w.cancelledAt < w.readAt && !w.shutdown {
		w.fail("cancelled drain fought", "%s", action.Verb)
	}
	early := w.now < w.mayForceAt()
	switch {
	case action.Verb == drain.StartDrain:
		w.checkOrder(action.Order)
	case a == nil:
	case a.job.batch() && (action.Verb == drain.Evaluate || (a.workDoneAt != 0 && a.workDoneAt < w.readAt)):
		w.fail("finished batch touched", "%s %s", action.Verb, a.record.ID)
	case a.record.Type == drain.System && w.state.Request.IgnoreSystem:
		w.fail("ignored job stopped", "%s", a.record.ID)
	case action.Verb != drain.Stop || a.record.Marked || !a.wanted() || !early:
	case a.job.batch():
		w.fail("batch cut short", "%s", a.record.ID)
	case a.job.workload():
		// The group is read up to three seconds before the stop.
		hadTurn := a.job.turns() > 0 || w.now.Sub(a.job.turnAt) <= 3*time.Second
		if !hadTurn && (w.settings.CapacityWait == 0 || !a.job.noRoom) {
			w.fail("pacing outrun", "%s", a.record.ID)
		}
	default:
		w.checkOrderOfStages(a)
	}
}

func (w *world) checkClearing(a *alloc, leftover drain.Leftover) {
	main := a.local.Tasks[0]
	switch {
	case a.wanted():
		w.fail("wanted allocation touched", "%s", leftover.ID)
	case leftover.Task == "after" && !a.collected:
		w.fail("poststop task touched", "%s", leftover.ID)
	case leftover.Blocks == drain.Stopped && main.State != drain.TaskDead && w.now.Sub(a.unwantedAt) < main.ShutdownDelay+main.KillTimeout:
		w.fail("orderly stop cut short", "%s", leftover.ID)
	case leftover.Blocks == drain.Released && main.State != drain.TaskDead:
		w.fail("volume pulled from a live task", "%s", leftover.ID)
	}
}

func (w *world) checkOrder(order drain.Order) {
	working := slices.ContainsFunc(w.allocs, func(a *alloc) bool { return a.job.workload() && a.wanted() && !a.record.Marked })
	if working && order.Deadline != 0 && w.now.Add(max(order.Deadline, 0)) < w.mayForceAt() {
		w.fail("pacing outrun", "a deadline of %s is too early", order.Deadline)
	}
	if order.Mark != "" && w.node.Draining && w.node.Mark == "" && !w.node.ExitDrain && w.theirsAt < w.readAt && w.flaky == 0 {
		w.fail("ownership taken", "the drain is an operator's")
	}
}

func (w *world) checkOrderOfStages(a *alloc) {
	earlier := func(b *alloc) bool {
		// What the list hides may not have been found yet.
		if b.record.Namespace == w.hidden || b.collected || b.record.Plugin {
			return false
		}
		return b.job.workload() || a.record.Plugin || b.record.Priority < a.record.Priority
	}
	if what := w.remains(w.state.Request.IgnoreSystem, earlier); what != "" {
		w.fail("stages out of order", "%s is stopped before %s", a.record.ID, what)
	}
}

func (w *world) checkPace(work drain.Work) {
	if work.Wake <= w.now {
		w.fail("spin", "a wake-up in the past")
	}
	if w.now.Sub(w.second) > time.Second {
		w.second, w.stepsInSecond = w.now, 0
	}
	if w.stepsInSecond++; w.stepsInSecond > 400+20*len(w.allocs) {
		w.fail("spin", "%d steps in a second", w.stepsInSecond)
	}
}

// watchTruth checks, after each happening, that the drain is not overstaying.
func (w *world) watchTruth() {
	if !w.draining() || w.machine == nil {
		w.clearAt = 0
		return
	}
	if w.now > max(w.endsAt, w.startedAt).Add(time.Millisecond) {
		w.fail("timeout overrun", "by %s", w.now.Sub(w.endsAt))
	}
	if w.random == nil || w.hidden != "" || w.unprovable {
		return
	}
	if w.index != w.quietIndex || !slices.ContainsFunc(w.allocs, (*alloc).heldUp) {
		w.quietIndex, w.quietAt = w.index, w.now
	} else if w.now > max(w.quietAt, w.calmAt, w.startedAt, w.state.Started).Add(curedWithin) {
		w.fail("stuck", "a stall has not been cured for %s", w.now.Sub(w.quietAt))
	}
	switch {
	case w.node.Eligible || w.state.Request.WaitReplacements || w.remains(w.state.Request.IgnoreSystem, everything) != "":
		w.clearAt = 0
	case w.clearAt == 0:
		w.clearAt = w.now
	case w.now > max(w.clearAt, w.calmAt, w.startedAt, w.meddledAt).Add(promptly):
		w.fail("stuck", "the node has been clear for %s", w.now.Sub(w.clearAt))
	}
}

// probe steps the machine although it did not ask for that. It must have nothing to do.
func (w *world) probe() {
	if w.machine == nil || w.wake <= w.now {
		return
	}
	work := w.machine.Step(w.now)
	if len(work.Events)+len(work.Actions) > 0 || work.State != nil {
		w.fail("missed wake-up", "events %+v, actions %+v, state %+v", work.Events, work.Actions, work.State)
	}
}
