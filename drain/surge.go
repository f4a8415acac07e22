package drain

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A surge has one more instance of a service healthy elsewhere before the one here stops. This
// file holds the service back meanwhile, behind a fence. The caller changes the job's count.

const (
	// longestSurge bounds the wait for the extra instance in a drain without a deadline.
	longestSurge = 15 * time.Minute
	// usualSurge is a scaling's way through the scheduler, the extra instance's start and its report.
	usualSurge = 2 * time.Second
	// A verdict waits this long for a count to be put back, or a moment if the surge has failed.
	countWait       = 2 * time.Minute
	failedCountWait = 3 * time.Second
	// countMargin is kept between that wait and the timeout.
	countMargin = 5 * time.Second

	cannotSurge = "its replacement cannot be started first: "
)

// SurgeNeed is what a drain wants of a group's extra instance.
type SurgeNeed int

// The needs, in the order in which a group has them.
const (
	SurgeStart SurgeNeed = iota + 1 // the group is held back until it is healthy
	SurgeKeep                       // the group's allocations here are on their way out
	SurgeEnd                        // the count is to be put back
)

// Surge is how a group's surge stands.
type Surge struct {
	// Ready is set once the extra instance is healthy, and Obstacle once it is known that it will not be.
	Ready    bool
	Obstacle string
	// Settled is set once the count is known to be its owner's again.
	Settled bool
	// MinHealthy, in a forecast, is how long the job's deployment watches a new instance.
	MinHealthy time.Duration
}

func (k groupKey) ref() Ref { return Ref{Namespace: k.namespace, Job: k.job, Group: k.group} }

// SurgeNeeds returns those of the drain under way, by group: a Ref without an ID.
// Known is false until the drain has seen the node's allocations.
func (m *Machine) SurgeNeeds() (needs map[Ref]SurgeNeed, known bool) {
	r := m.run
	if r == nil || m.listRead.gotAt == 0 {
		return nil, r == nil
	}
	needs = map[Ref]SurgeNeed{}
	for _, t := range r.sorted {
		need, key := SurgeEnd, t.groupKey().ref()
		switch {
		case !r.noticed(t, codeSurge):
			continue
		case r.awaitsSurge(t):
			need = SurgeStart
		case t.listed && t.wanted() && r.kept[t.ID] == "":
			need = SurgeKeep
		}
		needs[key] = min(need, cmp.Or(needs[key], need))
	}
	return needs, true
}

// TellSurges takes the answers to [Machine.SurgeNeeds], and reports whether they are news.
func (m *Machine) TellSurges(surges map[Ref]Surge) bool {
	if m.run == nil || maps.Equal(m.run.surges, surges) {
		return false
	}
	m.run.surges = maps.Clone(surges)
	return true
}

func (s *story) noticed(t *tracked, code string) bool {
	return s.said[topic{kind: KindNotice, code: code, alloc: t.ID}]
}

func (s *story) surgeSkipped(t *tracked) bool {
	return s.said[topic{kind: KindWarning, code: codeSurgeSkipped, alloc: t.ID}]
}

// extras is how many of its group's allocations here need no room elsewhere, since a surge has taken it for them.
func (s *story) extras(t *tracked) int {
	if s.noticed(t, codeSurge) && !s.surgeSkipped(t) {
		return 1
	}
	return 0
}

// awaitsSurge reports whether an allocation is held back. One that has never started serves nobody.
func (r *run) awaitsSurge(t *tracked) bool {
	return t.Surge && t.Type == Service && t.needsRoom() && !t.Unstarted &&
		r.kept[t.ID] == "" && !r.noticed(t, codeSurgeReady) && !r.surgeSkipped(t)
}

// drainerHasNode reports whether Nomad's drainer, which cannot hold a group back, cannot be kept off the node.
func (r *run) drainerHasNode() bool {
	return r.owner().adopted() || r.Widened || (r.node.Draining && (r.node.Mark != r.ID || !r.Sparing))
}

// holdsForSurge reports whether a surge needs the fence.
func (r *run) holdsForSurge() bool {
	return !r.Request.Force && !r.drainerHasNode() &&
		slices.ContainsFunc(r.sorted, func(t *tracked) bool { return r.awaitsSurge(t) && r.now < r.deadlineOf(t) })
}

// surgeEnds is when a group must begin to move, if its allocations here are still to go at their job's pace.
func (r *run) surgeEnds(group []*tracked) Instant {
	t, at := group[0], r.deadlineOf(group[0])
	if rounds := (len(group) - 1) / max(t.MaxParallel, 1); at != Never {
		at = at.Add(-time.Duration(rounds) * (t.delayTime() + usualStop + usualStart + t.MinHealthy + usualRelease))
	}
	return min(at, r.From.Add(longestSurge))
}

// surgeObstacle says why a surge cannot begin, as far as that is known beforehand.
func (r *run) surgeObstacle(group []*tracked, f *foresight) string {
	if f == nil {
		f = &foresight{}
	}
	left, takes := r.surgeEnds(group).Sub(r.now), f.Surge.MinHealthy+usualSurge
	switch {
	case left <= 0:
		return "there is no time: the drain must stop it at once"
	case r.drainerHasNode():
		return "Nomad's drainer is already emptying the node, and cannot hold one group back"
	case f.Surge.Obstacle != "":
		return f.Surge.Obstacle
	case f.lack(len(group)-1) != "":
		return noRoom + f.lack(len(group)-1)
	case left < takes:
		return "there is no time: that takes at least " + brief(takes) + ", and the drain can spare " + brief(left)
	}
	return ""
}

// steerSurges lets each group go whose surge is ready or has failed, and reports whether that has ended the drain.
func (r *run) steerSurges() bool {
	for _, group := range groupsOf(r.sorted, r.awaitsSurge) {
		obstacle := r.steerSurge(group)
		if obstacle == "" {
			continue
		}
		if r.insistsOnRoom() {
			r.conclude(OutcomeCancelled, group[0].Ref().String()+": "+cannotSurge+obstacle+"; use -allow-downtime to move it without that")
			return true
		}
		r.tellEach(group, Event{Kind: KindWarning, Code: codeSurgeSkipped, Message: cannotSurge + obstacle})
		if r.noticed(group[0], codeSurge) {
			// The forecast may have been wrong, and decides whether the group stays.
			delete(r.foresights, group[0].groupKey())
		}
	}
	if r.holdsForSurge() {
		// The rest moves by hand meanwhile, for which each group needs a forecast.
		for _, group := range groupsOf(r.sorted, (*tracked).waitsForTurn) {
			r.foresightOrAsk(group[0], r.resumedAt)
		}
	}
	r.findDowntime()
	return false
}

// findDowntime also sees what Nomad stopped before a surge was even considered.
func (r *run) findDowntime() {
	for _, t := range r.sorted {
		if t.Surge && t.Unwanted && t.Marked && !t.Unstarted && r.involved[t.ID] && !r.noticed(t, codeSurgeReady) && !r.noticed(t, codeEndedEarlier) {
			r.harm(t, codeDowntime, "it was stopped before its replacement had started, so "+r.withoutSurge(t))
		}
	}
}

// steerSurge returns an obstacle once there is one.
func (r *run) steerSurge(group []*tracked) string {
	first := group[0]
	surge, late := r.surges[first.groupKey().ref()], r.dueOrWake(r.surgeEnds(group))
	switch {
	case !r.noticed(first, codeSurge):
		f := r.foresightOrAsk(first, r.resumedAt)
		if f != nil && f.Stopped {
			r.tellEach(group, Event{Kind: KindNotice, Code: codeSurgeReady, Message: "its job no longer wants it, so nothing starts first"})
		} else if obstacle := r.surgeObstacle(group, f); obstacle != "" {
			return obstacle
		} else if f != nil && r.Sparing && !r.node.Draining {
			// Only now can the extra instance not land on this node.
			r.tellEach(group, Event{Kind: KindNotice, Code: codeSurge, Message: "starting one more instance elsewhere before it stops"})
		}
	case surge.Ready:
		r.tellEach(group, Event{Kind: KindNotice, Code: codeSurgeReady, Message: "the extra instance is healthy"})
	case surge.Obstacle != "":
		return surge.Obstacle
	case late:
		return "no extra instance was healthy after " + brief(r.now.Sub(r.From)) + ", which is all that the drain can spare"
	case r.drainerHasNode():
		return r.surgeObstacle(group, nil)
	}
	return ""
}

func (r *run) tellEach(group []*tracked, event Event) {
	for _, t := range group {
		event.Alloc = t.ref()
		r.once(event)
	}
	r.wakeAt(r.now + 1)
}

func (r *run) withoutSurge(t *tracked) string {
	// Its own count may be the raised one.
	g := r.group(t.groupKey())
	if (g.askedAt == 0 && t.Count > 1) || g.countOf(func(m Member) bool { return m.ID != t.ID && m.serves() && m.Healthy }) > 0 {
		return "the service is short of an instance until that is up"
	}
	return "the service is down until that is up"
}

// countsPending reports whether the verdict waits for a count to be put back. It never waits until the timeout.
func (r *run) countsPending() bool {
	raised := groupsOf(r.sorted, func(t *tracked) bool { return r.noticed(t, codeSurge) && !r.surges[t.groupKey().ref()].Settled })
	since(&r.countsAt, len(raised) > 0, r.now)
	for _, group := range raised {
		wait := countWait
		if r.surgeSkipped(group[0]) {
			wait = failedCountWait
		}
		if !r.dueOrWake(min(r.countsAt.Add(wait), r.EndsAt.Add(-countMargin))) {
			return true
		}
	}
	for _, group := range raised {
		r.once(Event{Kind: KindWarning, Code: codeSurgeOpen, Alloc: group[0].ref(),
			Message: "its job's count may still be one too high; drainhold's agent, here or on another node, puts it back as soon as that is safe"})
	}
	return false
}

// chartSurge returns how long a group would be held back, or zero if it would not be surged.
func (f *forecast) chartSurge(group []*tracked, sight *foresight) time.Duration {
	first := group[0]
	if sight.Stopped || !slices.ContainsFunc(group, f.awaitsSurge) {
		return 0
	}
	// A job has one surge at a time.
	inTurn := *sight
	for id, c := range f.courses {
		if c.surged && f.allocs[id].Namespace == first.Namespace && f.allocs[id].Job == first.Job {
			inTurn.Surge.MinHealthy = max(inTurn.Surge.MinHealthy, c.surgeOver+sight.Surge.MinHealthy)
		}
	}
	if obstacle := f.surgeObstacle(group, &inTurn); obstacle != "" {
		f.warn(codeSurgeSkipped, first, cannotSurge+obstacle)
		return 0
	}
	held := inTurn.Surge.MinHealthy + usualSurge
	// The replacement gets healthy, and then the deployment that puts the count back.
	over := held + first.delayTime() + usualStop + usualStart + first.MinHealthy + sight.Surge.MinHealthy + usualSurge
	for _, t := range group {
		c := f.courses[t.ID]
		c.why, c.surged, c.surgeOver = "one more instance starts elsewhere first; "+c.why, true, over
		f.courses[t.ID] = c
	}
	return held
}
