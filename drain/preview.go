package drain

import (
	"errors"
	"slices"
	"time"
)

// The usual times, for a healthy cluster whose tasks exit at their signal.
const (
	// usualRelease is Nomad's batching of the allocations that it lets go.
	usualRelease = time.Second
	// usualStart is a replacement's start and the report of its health.
	usualStart = 500 * time.Millisecond
	// usualStop is a stop's way to the client and its status's way back.
	usualStop = 500 * time.Millisecond
)

// Preview is what a drain would do if it began now. All times are in seconds,
// and nil where there is no bound.
type Preview struct {
	Node Node `json:"node"`
	// Deadline and Timeout are those given, or else derived.
	Deadline *float64 `json:"deadline_seconds"`
	Timeout  *float64 `json:"timeout_seconds"`
	// Expected leaves out how long batch jobs go on, which nobody knows.
	Expected float64  `json:"expected_seconds"`
	Worst    *float64 `json:"worst_seconds"`
	// Fits is false if the timeout leaves too little time after the deadline.
	Fits   bool           `json:"fits"`
	Stages []PlannedStage `json:"stages"`
	// Partial is set if the scheduler could not be asked about every job, so that more may have nowhere to go.
	Partial bool `json:"partial"`
	// Outages are the services that would have no instance in service for a time.
	Outages []Outage `json:"outages"`
	// Ignored are the system jobs that would stay.
	Ignored  []Ref     `json:"ignored"`
	Warnings []Warning `json:"warnings"`
}

// PlannedStage is the allocations that would be stopped together.
type PlannedStage struct {
	Stage Stage `json:"stage"`
	// Priority is set for system jobs, which have a stage for each.
	Priority int            `json:"priority,omitempty"`
	Expected float64        `json:"expected_seconds"`
	Worst    *float64       `json:"worst_seconds"`
	Allocs   []PlannedAlloc `json:"allocations"`
}

// PlannedAlloc is one allocation's part in a stage.
type PlannedAlloc struct {
	Ref
	Type JobType `json:"type,omitempty"`
	// Turn is how long after its stage begins it would be told to stop. It is
	// nil if it would be left to end by itself, or cannot be seen.
	Turn *float64 `json:"turn_seconds"`
	// LatestStart is when a workload is stopped whatever its pacing says, counted from now.
	LatestStart *float64 `json:"latest_start_seconds,omitempty"`
	// Delay is what it would get of its shutdown_delay, and LongestStop adds its kill_timeout.
	Delay       float64 `json:"shutdown_delay_seconds"`
	LongestStop float64 `json:"longest_stop_seconds"`
	// Fate is what would become of it, and Why.
	Fate Fate   `json:"fate"`
	Why  string `json:"why"`
	// RoomMayCome is set if it has nowhere to go, but a node that is out of service might take it.
	RoomMayCome bool `json:"room_may_come,omitempty"`
	// Loses is the data that would be lost, if any.
	Loses string `json:"loses,omitempty"`
}

// Warning is a harm to expect, or something else to know beforehand.
type Warning struct {
	Code string `json:"code"`
	// Alloc is nil for the whole node, and the first one for a whole group.
	Alloc   *Ref   `json:"alloc,omitempty"`
	Message string `json:"message"`
}

// Circumstances are what a preview needs to know beside the node's state.
type Circumstances struct {
	// ForcedBatchIsLost is set if Nomad does not place a batch allocation again
	// that it stopped at the deadline.
	ForcedBatchIsLost bool
	// Interrupted is a drain in the journal that a new request would carry on.
	Interrupted *State
}

// Preview works out a drain from the last view and the last [Machine.Foresee], and changes nothing.
func (m *Machine) Preview(now Instant, request Request, c Circumstances) (Preview, error) {
	// The real rules decide on a copy, whose events go nowhere.
	scratch := *m
	scratch.now, scratch.work, scratch.run = now, Work{}, nil
	if trouble := scratch.serverTrouble(); trouble != "" {
		return Preview{}, errors.New(trouble)
	}
	f := forecast{run: &run{Machine: &scratch, story: newStory(nil)}, Circumstances: c, warnings: []Warning{}}
	switch {
	case m.run != nil:
		f.State = m.run.State
		f.join(request)
		f.warn(codeJoined, nil, "drainhold is draining this node already, and the command would join drain "+f.ID)
	case c.Interrupted != nil:
		f.State = *c.Interrupted
		f.join(request)
		f.warn(codeJoined, nil, "the command would carry on with drain "+f.ID+", which was interrupted")
	default:
		f.State = State{Request: request, Started: now, From: now, ForceAt: Never}
		f.takeOrAdopt()
	}
	return f.preview(), nil
}

// forecast is a drain that is only thought through.
type forecast struct {
	*run
	Circumstances
	budget budget
	// courses has one for each workload that has yet to be moved.
	courses map[string]course
	outages []Outage
	// partial is why the first forecast that is not the scheduler's is not.
	partial  string
	warnings []Warning
}

func (f *forecast) preview() Preview {
	tiers := tiersOf(f.sorted, f.Request.IgnoreSystem)
	if f.budget = f.budgetFor(tiers); f.Planned {
		f.budget.forceAt, f.budget.stopsBy, f.budget.endsAt, f.budget.squeeze = f.ForceAt, f.StopsBy, f.EndsAt, f.Squeeze
	}
	f.follow(f.budget)
	f.noteEnds(tiers)
	p := Preview{
		Node: f.node, Deadline: f.until(f.budget.forceAt), Timeout: f.until(f.budget.endsAt), Fits: f.budget.squeeze >= 1,
		Stages: []PlannedStage{}, Ignored: []Ref{},
	}
	f.chartCourses(tiers[0].allocs)
	f.warnOfNode(tiers)

	worstEnd := f.now.Add(finalMargin)
	for _, tier := range tiers {
		tier.allocs = slices.DeleteFunc(slices.Clone(tier.allocs), func(t *tracked) bool {
			return t.overAt != 0 && !slices.Contains(t.answers[:], Left)
		})
		if len(tier.allocs) == 0 {
			continue
		}
		stage, worst := f.planStage(tier, f.now.Add(time.Duration(p.Expected*float64(time.Second))))
		p.Stages, p.Expected = append(p.Stages, stage), p.Expected+stage.Expected
		if worst == Never {
			worstEnd = Never
		}
		worstEnd = worstEnd.Add(worst.Sub(f.now))
	}
	p.Worst = f.until(min(worstEnd, f.budget.endsAt))
	if p.Worst != nil {
		p.Expected = min(p.Expected, *p.Worst)
	}
	for _, t := range f.sorted {
		if f.ignores(t) && t.overAt == 0 {
			p.Ignored = append(p.Ignored, t.Ref())
		}
	}
	p.Warnings, p.Outages, p.Partial = f.warnings, f.outages, f.partial != ""
	return p
}

// planStage also returns the latest end of the stage, were it to begin now and not when it is expected to.
func (f *forecast) planStage(tier tier, begins Instant) (PlannedStage, Instant) {
	stage := PlannedStage{Stage: tier.stage, Priority: tier.allocs[0].tier()}
	var expected time.Duration
	worst := f.now.Add(max(tier.time, tierMargin))
	for _, t := range tier.allocs {
		planned := PlannedAlloc{Ref: t.Ref(), Type: t.Type, Delay: t.delayTime().Seconds(), LongestStop: t.stopTime().Seconds()}
		turn := f.now
		if tier.stage == Workloads && t.overAt == 0 && (!t.listed || t.unmoved()) {
			// A replacement that never gets healthy holds the rest until the deadline.
			c := f.courses[t.ID]
			turn, worst = c.turn, max(worst, f.deadlineOf(t).Add(t.worstTime()))
			planned.LatestStart = f.until(f.deadlineOf(t))
			planned.Fate, planned.Why, planned.Loses, planned.RoomMayCome = c.fate, c.why, c.loses, c.mayCome
		} else {
			planned.Fate, planned.Why = FateStops, whyItStops(t)
		}
		if planned.Turn = f.until(turn); turn != Never {
			delay := f.delayFrom(t, begins.Add(turn.Sub(f.now)))
			planned.Delay, planned.LongestStop = delay.Seconds(), (delay + t.killTime()).Seconds()
			expected = max(expected, turn.Sub(f.now)+delay+usualStop)
		}
		stage.Allocs = append(stage.Allocs, planned)
	}
	f.warnOfHarms(tier)
	stage.Expected, stage.Worst = expected.Seconds(), f.until(worst)
	return stage, worst
}

// delayFrom is the delay of a stop that begins at a moment. It warns of one that is cut short.
func (f *forecast) delayFrom(t *tracked, began Instant) time.Duration {
	ends := f.delayEnds(t, began)
	if ends == Never || !t.unmoved() {
		return t.delayTime()
	}
	delay := ends.Sub(began).Round(time.Millisecond)
	f.warn(codeDelayCut, t, "its shutdown_delay of "+brief(t.delayTime())+" does not fit the timeout, and would be cut to "+brief(delay))
	return delay
}

// delayTime is the part of a stop that passes however quickly the tasks exit.
func (a Alloc) delayTime() time.Duration {
	a.Tasks = slices.Clone(a.Tasks)
	for i := range a.Tasks {
		a.Tasks[i].KillTimeout = 0
	}
	if a.Stranger() {
		return 0
	}
	return a.stopTime()
}
