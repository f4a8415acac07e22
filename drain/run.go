package drain

import (
	"errors"
	"fmt"
	"reflect"
	"time"
)

// run is a drain under way.
type run struct {
	*Machine
	State
	// saved is the state that the caller was last given.
	saved State
	// resumedAt is when this process took the drain up.
	resumedAt Instant

	story
	nodeOrders
	groups map[groupKey]*groupState
	stops  map[string]*stopWatch
	// ends holds, for this step, when each tier should be done.
	ends map[place]Instant
	// confirmedAt is since when the node has been vacated, or else zero.
	confirmedAt Instant
	// foreseeingAt is when the plan began to wait for the forecast, and placingAt when a
	// replacement was last waiting to be placed.
	foreseeingAt, placingAt Instant
	// emptyingAt is since when nothing may stay, or else zero.
	emptyingAt Instant
	// aheadOf is the tier before which the witnesses were last asked.
	aheadOf place
	// silent holds the sources whose silence has been reported.
	silent map[string]bool
	// surges are the caller's last word on them, and countsAt is since when the verdict has waited for one.
	surges   map[Ref]Surge
	countsAt Instant
}

// Begin starts a drain. If one is under way, the request joins it and id is unused.
func (m *Machine) Begin(now Instant, id string, request Request) {
	m.now = now
	if m.run != nil {
		m.run.join(request)
		return
	}
	// A wait for replacements that ran out of time is taken up again.
	if !m.terms().WaitReplacements {
		m.forgetMoves()
	} else if request.Monitor {
		request.WaitReplacements = true
	}
	request.ResumeAfterBoot = request.ResumeAfterBoot || request.Shutdown
	state := State{ID: id, Request: request, Started: now, From: now, Stage: Workloads, ForceAt: Never, EndsAt: m.provisionalEnd(request)}
	m.Restore(now, state, nil)
	m.run.saved = State{}
	text := "draining on request"
	if request.Shutdown {
		text = "draining for the host's shutdown"
	} else if request.Notice {
		text = "draining for the cloud's notice"
	}
	m.emit(Event{Kind: KindStarted, Message: text})
}

// provisionalEnd bounds a drain whose plan waits for the servers.
func (m *Machine) provisionalEnd(request Request) Instant {
	return planBudget(m.now, request, tiersOf(m.sorted, request.IgnoreSystem)).endsAt
}

// Restore takes up a drain of this boot from the journal, with its events so far.
// Of one that has ended, it takes the terms on which the node is clear.
func (m *Machine) Restore(now Instant, state State, past []Event) {
	m.now = now
	told := newStory(past)
	for id := range told.involved {
		if t := m.allocs[id]; t != nil {
			t.moved = true
		}
	}
	if state.Verdict != nil {
		m.last, m.toldClear = &state, state.Verdict.Clear
		return
	}
	m.askFrom, m.proof = now, proof{}
	m.forgetForesights()
	m.run = &run{
		Machine: m, State: state, saved: state, resumedAt: now, story: told,
		groups: map[groupKey]*groupState{}, stops: map[string]*stopWatch{}, silent: map[string]bool{},
	}
	m.run.orderedAt, m.run.ordered = now, m.run.wants()
	for id := range m.run.involved {
		m.track(id).everSeen = true
	}
	m.sort()
	// Back-off from before the drain must not slow it.
	for _, c := range m.calls {
		c.failures, c.failingSince = 0, 0
	}
}

// Current returns the state of the drain under way.
func (m *Machine) Current() (State, bool) {
	if m.run == nil {
		return State{}, false
	}
	return m.run.State, true
}

// Abandon ends the drain under way, if any, without calling the node clear.
func (m *Machine) Abandon(now Instant, outcome Outcome, reason string) {
	m.now = now
	if m.run != nil && outcome != OutcomeClear {
		m.run.conclude(outcome, reason)
	}
}

// CallOffShutdown ends a shutdown's drain, or a notice's. One that it had only joined
// goes on with its own terms, counted from now.
func (m *Machine) CallOffShutdown(now Instant) {
	m.now = now
	switch r := m.run; {
	case r == nil || !r.policy().binding:
	case r.Before == nil:
		r.conclude(OutcomeCancelled, "the shutdown was called off")
	default:
		r.Request, r.Before = *r.Before, nil
		r.From, r.Planned, r.EndsAt = now, false, r.provisionalEnd(r.Request)
		r.confirmedAt, r.proof = 0, proof{}
	}
}

func (r *run) ignores(t *tracked) bool { return r.Request.ignores(t) }

func (r *run) step() {
	r.advance()
	if r.Verdict == nil && !reflect.DeepEqual(r.State, r.saved) {
		r.save()
	}
}

func (r *run) save() {
	state := r.State
	r.saved, r.work.State = state, &state
}

func (r *run) advance() {
	r.reportSilence()
	if r.postponed() {
		r.letGo()
		return
	}
	if r.Sparing && r.againstKeeping() != "" && !r.holdsForSurge() {
		r.stopSparing()
	}
	if !r.Planned {
		r.plan()
	}
	if r.Verdict != nil || (r.Planned && r.steer()) {
		return
	}
	if r.Planned && r.contact() == underWay {
		if r.weighRoom(); r.Verdict != nil || r.steerSurges() {
			return
		}
	}
	r.noteStaying()
	// Steering may have changed the terms, or called for a new plan.
	tiers := tiersOf(r.sorted, r.Request.IgnoreSystem)
	r.noteEnds(tiers)
	r.watchProgress(tiers)
	if r.Planned {
		r.narrate(tiers)
		if r.contact() == underWay {
			r.stopInOrder(tiers)
			if r.verify() {
				return
			}
		}
	}
	r.letGo()
}

// plan works out the budget from a recent view, once there is one.
func (r *run) plan() {
	if r.readSince(r.From) && r.awaitsForecast() {
		return
	}
	// Only a node that shows its fence can be handed to Nomad's drainer.
	if r.Sparing && r.early && (r.busy(orderKey) || !r.readSince(r.orderedAt)) {
		return
	}
	if !r.readSince(r.From) || !r.recentOrRead() {
		r.startWithoutList()
		return
	}
	if r.contact() == untold {
		if r.Request.Monitor && !r.drainUnderWay() {
			r.conclude(OutcomeRefused, "no drain is under way on this node")
			return
		}
		r.takeOrAdopt()
	}
	if !r.chooseMethod() {
		return
	}
	tiers := tiersOf(r.sorted, r.Request.IgnoreSystem)
	b := r.budgetFor(tiers)
	if r.follow(b); r.contact() == untold && r.holdsForSurge() {
		r.startSparing()
	}
	r.settleOrder(tiers)

	r.emit(Event{Kind: KindNotice, Code: codeBudget, Message: fmt.Sprintf("node %s (%s): deadline %s, timeout %s",
		r.node.Name, ShortID(r.node.ID), r.offset(r.ForceAt), r.offset(r.EndsAt))})
	if warning := b.warning(r.From, r.Request, tiers); warning != "" {
		r.emit(Event{Kind: KindWarning, Code: codeBudget, Message: warning})
	}
	for _, t := range r.earlyGroups(tiers[0].allocs) {
		r.emit(Event{Kind: KindNotice, Code: codeLatestStart, Alloc: t.ref(), Message: r.whyEarly(t)})
	}
}

func (r *run) follow(b budget) {
	r.Planned, r.ForceAt, r.StopsBy, r.EndsAt, r.Squeeze = true, b.forceAt, b.stopsBy, b.endsAt, b.squeeze
}

// startWithoutList takes the node out of service although its list is slow to
// come. A deadline that has to be worked out from the jobs follows with the plan.
func (r *run) startWithoutList() {
	q, c := r.Request, r.calls[nodeKey]
	if r.contact() != untold || q.Monitor || !r.dueOrWake(r.From.Add(quietFor)) || (r.nodeRead.gotAt != 0 && !r.node.Eligible) {
		return
	}
	if c == nil || c.err != nil || c.doneAt < r.From || r.now.Sub(c.doneAt) > recentFor {
		if r.readyOrWake(nodeKey, 0) {
			r.issue(nodeKey, Action{NodeOnly: true})
		}
		return
	}
	r.takeOrAdopt()
	if r.early = true; r.againstKeeping() == "" || r.holdsForSurge() {
		// What must stay is not known yet.
		r.startSparing()
		r.fence()
		return
	}
	if q.Timeout == 0 || q.Deadline > 0 || q.Force {
		r.ForceAt = planBudget(r.From, q, nil).forceAt
	}
	r.order(r.deadlineForNomad())
}

// allowForSlowReads puts off an end that nobody has set.
func (r *run) allowForSlowReads(endsAt Instant) Instant {
	if r.Request.Timeout != 0 {
		return endsAt
	}
	return endsAt.Add(slowReads * r.slowness())
}

func (r *run) offset(at Instant) string {
	switch {
	case at == Never:
		return "none"
	case at <= r.now:
		return "now"
	}
	return "in " + brief(at.Sub(r.now))
}

// letGo ends a drain that is out of time, or that a shutdown cannot wait for.
func (r *run) letGo() {
	if r.dueOrWake(r.EndsAt) {
		r.conclude(OutcomeTimedOut, "out of time after "+brief(r.now.Sub(r.Started)))
		return
	}
	if !r.policy().swept {
		return
	}
	patience := r.settings.ServerPatience
	if r.Request.limited() {
		// The sweep has no time of its own then.
		patience = min(patience, r.Request.Timeout/laterShare)
	}
	patience = max(patience, quietFor)
	// A read goes out every few seconds, so silence for longer is a failure.
	silentFrom := max(r.heardAt(), r.From, r.resumedAt)
	if r.dueOrWake(silentFrom.Add(patience)) && r.serverTrouble() != "" {
		r.conclude(OutcomeUnreachable, "no answer from Nomad's servers for "+brief(r.now.Sub(silentFrom))+"; the rest is left to the sweep")
	} else if c := r.calls[orderKey]; r.contact() != underWay && c != nil && c.failingSince != 0 && r.dueOrWake(c.failingSince.Add(patience)) {
		r.conclude(OutcomeUnreachable, "Nomad did not accept the drain ("+c.err.Error()+"); the rest is left to the sweep")
	}
}

// reportSilence says when a source stops answering, and when it is back.
func (r *run) reportSilence() {
	r.reportOne("nomad", readKey, r.serverTrouble())
	for _, source := range r.sources {
		key := askKey(source.Name)
		if source.Required && r.witnesses[source.Name].censusAt < r.resumedAt {
			key = source.censusKey()
		}
		if source.mustAnswer() || source.Advisory || r.coversAny(source) {
			r.reportOne(source.Name, key, r.callTrouble(key))
		}
	}
}

func (r *run) reportOne(name string, key callKey, trouble string) {
	c := r.call(key)
	if c.issuedAt != 0 {
		r.wakeAt(c.issuedAt.Add(quietFor))
		r.wakeAt(c.issuedAt.Add(quietFor + r.slowness()))
	}
	waitingSince := c.failingSince
	if waitingSince == 0 {
		waitingSince = c.issuedAt
	}
	switch {
	case !r.silent[name] && waitingSince != 0 && r.dueOrWake(waitingSince.Add(quietFor)) && trouble != "":
		r.silent[name] = true
		r.emit(Event{Kind: KindWarning, Code: codeSourceUnknown, Source: name, Message: name + " cannot be asked, still trying: " + trouble})
	case r.silent[name] && trouble == "" && c.err == nil:
		delete(r.silent, name)
		r.emit(Event{Kind: KindNotice, Code: codeSourceBack, Source: name, Message: name + " answers again"})
	}
}

func (r *run) coversAny(source Source) bool {
	for _, t := range r.sorted {
		if !r.ignores(t) && r.concerns(source, t) {
			return true
		}
	}
	return false
}

func (r *run) finish(result Result) {
	switch result.Action.Verb {
	case StartDrain, EndDrain:
		r.finishOrder(result)
	case Stop, Evaluate:
		r.finishRequest(result)
	case Kill:
		r.finishKill(result)
	case Inquire:
		r.finishInquiry(result)
	case Read, Watch, Ask, Clear, Foresee:
	}
}

// finishFailedRead ends at once a drain whose token cannot even read the node.
func (r *run) finishFailedRead(err error) {
	if errors.Is(err, ErrRefused) && r.contact() == untold && !r.policy().insistent {
		r.conclude(OutcomeRefused, err.Error())
	}
}

// curePause doubles from 3 s to 24 s.
func curePause(tries int) time.Duration { return 3 * time.Second << min(max(tries-1, 0), 3) }
