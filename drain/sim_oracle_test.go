package drain_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/health"
)

// oracle judges the safety rules on the model's truth. The one allowance is the
// race that nobody can avoid: what changed after the last read was asked for.
type oracle struct {
	// everCancelled is set by a cancellation, which also ends a request that a shutdown has joined.
	everCancelled bool
	broken        string

	// readAt is when the last read that the machine has had was asked for.
	readAt, startedAt drain.Instant
	// What the requests of the current drain ask for.
	shutdown bool
	// derived holds those that leave the deadline to drainhold, with when each was made.
	derived         map[drain.Instant]drain.Request
	forceAt, endsAt drain.Instant
	// orderedAt is when its first order took effect, or it adopted a drain.
	orderedAt drain.Instant
	// What an operator has done: anything, a cancellation, a drain.
	meddledAt, cancelledAt, theirsAt, theirForceAt drain.Instant
	// stopRefused is set once Nomad has refused a stop.
	stopRefused bool
	// theirsHolds is set while Nomad's deadline is the operator's.
	theirsHolds bool

	// eligibleAt is when the node last took work, and verdictAt when a drain last ended.
	eligibleAt, verdictAt drain.Instant

	// emptied is set if an operator's request is part of the current drain, and crashedAt is the agent's last crash.
	emptied   bool
	crashedAt drain.Instant

	// silencedEarly is set if a witness's job ended before it could be asked about everything.
	silencedEarly bool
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
		w.emptied = false
		w.shutdown, w.derived, w.forceAt, w.endsAt, w.orderedAt = false, map[drain.Instant]drain.Request{}, drain.Never, drain.Never, 0
	}
	if w.draining() && w.state.Sparing && !request.Shutdown && !request.Reboot {
		// The fence gives way to a drain, which cannot be cancelled before it has arrived.
		w.orderedAt = 0
	}
	if w.emptied = w.emptied || (!request.Shutdown && !request.Reboot); w.draining() && w.shutdown && !request.CloudLimit {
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
		w.derived[w.now] = request
	}
	if request.Timeout > 0 {
		w.endsAt = w.now.Add(request.Timeout)
	}
}

func (w *world) noteResult(result drain.Result) {
	w.stopRefused = w.stopRefused || (result.Action.Verb == drain.Stop && errors.Is(result.Err, drain.ErrRefused))
	inTime := w.now.Sub(result.Action.At) < result.Action.Timeout+time.Second
	for _, leftover := range result.Findings.Leftovers {
		if result.Action.Source == "consul" && inTime {
			w.find(leftover.AllocID).foundInConsul = true
		}
	}
	if result.Action.Verb == drain.Read && (result.View.List != nil || (result.View.Part != nil && len(result.Action.Scope.Allocs) > 0)) && result.View.Node != nil && inTime {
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
		w.meddledAt, w.theirsHolds, w.everCancelled = w.now, false, true
		if w.cancelledAt == 0 {
			w.cancelledAt = w.now
		}
		w.cancelDrain(eligible)
	}
}

// mayForceAt is the earliest deadline that anybody has asked for and not withdrawn, for work whose stop may take so long.
func (w *world) mayForceAt(stop time.Duration) drain.Instant {
	forceAt := w.forceAt
	for at, request := range w.derived {
		forceAt = min(forceAt, at.Add(w.leastDeadline(request, stop)))
	}
	switch {
	case w.theirsAt == 0:
		return forceAt
	case w.theirsHolds && w.node.Draining && w.theirsAt < w.readAt && !w.shutdown && w.state.Adopted:
		// The same terms, sent again within seconds, cannot be told from a slow answer.
		return max(min(w.theirForceAt, w.deadline), w.deadline.Add(-8*time.Second))
	}
	return min(forceAt, w.theirForceAt)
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
		if a.mayStart() {
			return "the client can still start a task of " + a.record.ID
		}
	}
	return ""
}

// mayStart reports whether the client has a task in hand. A frozen one first hears that it is lost.
func (a *alloc) mayStart() bool { return a.runner && !a.frozen && !a.finished() }

// counts reports whether a trace keeps the node from being clear. Of a job that the
// agent could never read, as it was collected or hidden, only a census can find anything.
func (w *world) counts(a *alloc, t trace) bool {
	if t.source == "disk" && (!a.dir || a.collected) {
		return false
	} else if !a.everRead && (a.collected || (a.record.Namespace == w.hidden && !a.dir)) {
		// Consul is searched too, but a failure of that search is only reported.
		return t.source == "docker" || t.source == "processes" || (t.ID == "stage-"+a.record.ID && a.record.Namespace != w.hidden) ||
			(t.source == "registry" && a.record.Namespace != w.hidden) || (t.source == "consul" && a.foundInConsul)
	}
	return t.source != "balancer" || !w.advisory
}

// heldUp reports whether an allocation stays although nothing asks for that.
func (w *world) heldUp(a *alloc) bool {
	paced := a.record.Type == drain.Service && a.job.workload() && !w.stays(a) && !w.givesUp()
	waitsForRoom := w.takesDowntime() && a.job.noRoom && !w.unplanned
	return a.wanted() && a.job.workload() && (a.record.Marked || (paced && (waitsForRoom || (!a.job.unhealthy && a.job.turns() > 0))))
}

func everything(*alloc) bool { return true }

func (w *world) checkEvent(event drain.Event) {
	if event.Drain == "" {
		return
	}
	if n := len(w.events); n > 0 && w.events[n-1].Kind == drain.KindVerdict {
		w.fail("verdict last", "%q came after it", event.Message)
	}
	if event.Verdict != nil && !event.Verdict.Clear {
		for _, harm := range event.Verdict.Harms {
			a := w.find(harm.Alloc.ID)
			a.lossTold = a.lossTold || harm.Code == "disk_lost"
		}
	}
	if event.Code == "adopted" && w.orderedAt == 0 {
		w.orderedAt = w.readAt
	}
	if event.Kind == drain.KindConfirmed {
		if w.find(event.Alloc.ID).mayStart() {
			w.fail("false confirmation", "%s, but its client can still start a task", event.Confirmation)
		}
		for _, t := range w.find(event.Alloc.ID).traces {
			if t.Blocks == event.Confirmation && w.counts(w.find(event.Alloc.ID), t) {
				w.fail("false confirmation", "%s, but %s", event.Confirmation, t.What)
			}
		}
	}
	if event.Verdict != nil {
		w.verdictAt = w.now
		w.checkLimit(event.Verdict)
	}
	switch verdict := event.Verdict; {
	case verdict == nil:
	case verdict.Clear:
		if what := w.remains(verdict.IgnoredSystem, everything); what != "" {
			w.fail("false clear", "%s", what)
		}
		w.checkDisks(verdict)
		// A request that the agent has given up on may still arrive.
		if (w.node.Eligible || (w.node.Draining && w.flaky == 0)) && w.meddledAt < w.readAt {
			w.fail("false clear", "the node is eligible or draining")
		}
	case verdict.Outcome == drain.OutcomeStayed:
		w.checkStayed(verdict)
	case verdict.Outcome == drain.OutcomeCancelled && w.meddledAt == 0 && !w.givesUp():
		w.fail("false cancellation", "nobody cancelled")
	}
}

// checkDisks looks for data that this drain lost without a word.
func (w *world) checkDisks(verdict *drain.Verdict) {
	for _, event := range w.events {
		if event.Kind != drain.KindFound || !strings.HasPrefix(event.Message, "must leave") {
			continue
		}
		a := w.find(event.Alloc.ID)
		lost := a.diskLost || (!a.dir && slices.ContainsFunc(a.traces, func(t trace) bool { return t.source == "disk" }))
		if lost && !a.lossTold && !slices.ContainsFunc(verdict.Harms, func(h drain.Harm) bool { return h.Code == "disk_lost" && h.Alloc.ID == a.record.ID }) {
			w.fail("silent loss", "the disk of %s", a.record.ID)
		}
	}
}

// drained is the answer of `drainhold check drained`.
func (w *world) drained() api.CheckResult {
	result, _ := health.State{Now: w.now, Stepped: w.now, Snapshot: w.machine.Snapshot(w.now), Freshness: w.machine.Freshness()}.Check("drained")
	return result
}

// checkStanding judges the health check between drains.
func (w *world) checkStanding() {
	// What was placed since the servers were last read cannot be known.
	if w.draining() || w.node.Eligible || w.machine.Freshness().Read <= w.eligibleAt {
		return
	}
	result := w.drained()
	if passing := result.Level == api.CheckPassing; passing != w.machine.Snapshot(w.now).Clear {
		w.fail("two answers", "the status differs from %s", result)
	} else if !passing {
		return
	}
	ignored := w.state != nil && w.state.Request.IgnoreSystem
	if what := w.remains(ignored, everything); what != "" {
		w.fail("false check", "%s", what)
	}
	if w.state == nil || w.state.Verdict.Clear || w.verdictAt < w.eligibleAt || w.meddledAt != 0 {
		return
	}
	for _, item := range w.state.Verdict.Outstanding {
		if item.Source == "replacements" && item.Alloc != nil && w.find(item.Alloc.ID).awaitsReplacement() {
			w.fail("false check", "the drain waited for the replacement of %s", item.Alloc.ID)
		}
	}
}

func (w *world) checkAction(action drain.Action) {
	if action.Verb == drain.Read || action.Verb == drain.Watch || action.Verb == drain.Ask || action.Verb == drain.Inquire || action.Verb == drain.Foresee {
		return
	}
	a := w.find(action.Alloc.ID)
	if action.Verb == drain.Clear {
		w.checkClearing(a, action)
		return
	}
	if action.Verb == drain.Kill {
		w.checkKill(a, action)
		return
	}
	if action.SkipDelay {
		w.checkSkip(a)
	}
	if w.cancelledAt > w.orderedAt && w.orderedAt != 0 && w.cancelledAt < w.readAt && !w.shutdown {
		w.fail("cancelled drain fought", "%s", action.Verb)
	}
	early := a != nil && w.now < w.mayForceAt(w.allowance(a))
	if action.Verb == drain.Stop && early && !a.record.Marked && !w.misread() {
		a.stoppedInTurn = true
	}
	switch {
	case action.Verb == drain.StartDrain:
		w.checkOrder(action.Order)
	case a == nil:
	case action.Verb == drain.Stop && w.stays(a) && !a.record.Marked:
		w.fail("staying work stopped", "%s", a.record.ID)
	case a.job.batch() && (action.Verb == drain.Evaluate || (a.workDoneAt != 0 && a.workDoneAt < w.readAt)):
		w.fail("finished batch touched", "%s %s", action.Verb, a.record.ID)
	case a.record.Type == drain.System && w.state.Request.IgnoreSystem:
		w.fail("ignored job stopped", "%s", a.record.ID)
	case action.Verb != drain.Stop || a.record.Marked || !a.wanted() || !early:
	case a.job.workload() && w.misread():
	case a.job.batch():
		w.fail("batch cut short", "%s", a.record.ID)
	case a.job.workload():
		// The group is read up to three seconds before the stop.
		hadTurn := a.job.turns() > 0 || w.now.Sub(a.job.turnAt) <= 3*time.Second
		if waitsForRoom := w.settings.CapacityWait == 0 && !w.takesDowntime(); !hadTurn && !a.record.Unstarted && (waitsForRoom || !a.job.noRoom) {
			w.fail("pacing outrun", "%s", a.record.ID)
		}
	default:
		w.checkOrderOfStages(a)
	}
}

func (w *world) checkClearing(a *alloc, action drain.Action) {
	main, leftover := a.tasks[0], action.Leftover
	switch {
	case a.wanted():
		w.fail("wanted allocation touched", "%s", leftover.ID)
	case leftover.Task == "after" && a.runner:
		w.fail("poststop task touched", "%s", leftover.ID)
	case kills(action):
		w.checkKill(a, action)
	case leftover.Task == "main" && w.onlySlow(a):
		w.fail("slow stop taken over", "%s", leftover.ID)
	case leftover.Blocks == drain.Stopped && a.runner && main.State != drain.TaskDead && w.now.Sub(a.unwantedAt) < main.ShutdownDelay+main.KillTimeout:
		w.fail("orderly stop cut short", "%s", leftover.ID)
	case leftover.Blocks == drain.Released && (a.mayStart() || slices.ContainsFunc(a.traces, func(t trace) bool { return t.Task != "" })):
		w.fail("volume pulled from a live task", "%s", leftover.ID)
	}
}

// misread reports whether a wrong clock makes someone else's deadline look nearer than it is.
func (w *world) misread() bool { return w.theirsAt != 0 && w.skew < -30*second && w.shutdown }

func (w *world) checkOrder(order drain.Order) {
	at := w.now.Add(max(order.Deadline, 0))
	outrun := slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		return a.job.workload() && a.wanted() && !a.record.Marked && at < w.mayForceAt(max(w.allowance(a), w.unstoppable()))
	})
	if outrun && !w.misread() && order.Deadline != 0 {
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
		if b.job.serves != "" || a.job.serves != "" {
			return b.job.workload()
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

// beyondProof reports whether the node has got into a state that the manual says
// is never called clear.
func (w *world) beyondProof() bool {
	return slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		// Without its job, nothing says when a stop is overdue, or which task is a poststop one.
		return a.collected && !a.everRead && a.job.stuck && a.mayStart()
	}) || w.silencedEarly
}

// passesForWorkload reports whether a system job has left something that does not show whose it is.
func (a *alloc) passesForWorkload() bool {
	staged := slices.ContainsFunc(a.traces, func(t trace) bool { return t.ID == "stage-"+a.record.ID })
	return a.record.Type == drain.System && ((a.collected && !a.everRead && (a.mayStart() || len(a.traces) > 0)) || (staged && !a.wanted()))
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
	if w.random == nil || w.hidden != "" || w.unprovable || w.beyondProof() {
		return
	}
	if w.index != w.quietIndex || !slices.ContainsFunc(w.allocs, w.heldUp) {
		w.quietIndex, w.quietAt = w.index, w.now
	} else if w.now > max(w.quietAt, w.calmAt, w.startedAt, w.state.Started).Add(curedWithin) {
		w.fail("stuck", "a stall has not been cured for %s", w.now.Sub(w.quietAt))
	}
	switch {
	case w.node.Eligible || (w.state.Request.WaitReplacements && slices.ContainsFunc(w.allocs, (*alloc).awaitsReplacement)) || w.remains(w.state.Request.IgnoreSystem, w.leaves) != "":
		w.clearAt = 0
	case w.state.Request.IgnoreSystem && slices.ContainsFunc(w.allocs, (*alloc).passesForWorkload):
		w.clearAt = 0
	case w.clearAt == 0:
		w.clearAt = w.now
	case w.now > max(w.clearAt, w.calmAt, w.startedAt, w.meddledAt, w.state.Started).Add(promptly):
		w.fail("stuck", "the node has been clear for %s", w.now.Sub(w.clearAt))
		w.logOutstanding(w.machine.Snapshot(w.now).Outstanding)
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

// noteSilence excuses the rules if a witness's job ends while it is still needed,
// unless they themselves stopped it, in their own time and knowing what it was.
func (w *world) noteSilence(server *alloc) {
	needed := slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		return a != server && (!a.finished() || len(a.traces) > 0) && (a.job.spec.ConsulServices || a.job.balanced || a.job.pulls > 0)
	})
	if !server.stoppedInTurn || w.calmAt > server.unwantedAt || (needed && w.untraceable) {
		w.silencedEarly = true
	}
}
