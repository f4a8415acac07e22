package drain

import (
	"cmp"
	"slices"
	"time"
)

// Fate is what a drain would do to an allocation.
type Fate string

// The fates.
const (
	FateMoves    Fate = "moves"    // a replacement starts on another node
	FateFinishes Fate = "finishes" // batch work goes on here, until the deadline at most
	FateNowhere  Fate = "nowhere"  // it has nowhere to go
	FateStops    Fate = "stops"    // it needs no other node, or gets none
	FateUnknown  Fate = "unknown"
)

// Outage is a time in which a service would have no instance in service.
type Outage struct {
	// Alloc is the first of its group.
	Alloc Ref `json:"alloc"`
	// Seconds leaves out the replacement's own start-up. It is nil if the service is
	// down until there is room for it.
	Seconds *float64 `json:"seconds"`
}

// course is one allocation's way through a drain.
type course struct {
	fate       Fate
	why, loses string
	mayCome    bool
	// surged is set if an extra instance would start first, and surgeOver is how long its job's next surge would wait.
	surged    bool
	surgeOver time.Duration
	// turn is when it would be told to stop.
	turn Instant
}

func whyItStops(t *tracked) string {
	switch {
	case !t.unmoved():
		return "it is stopping or has ended"
	case t.Type == System:
		return "a system job starts again when the node returns"
	}
	return "a CSI plugin stops last, and Nomad places it again where it can"
}

func (f *forecast) chartCourses(workloads []*tracked) {
	f.courses, f.outages = map[string]course{}, []Outage{}
	for _, t := range workloads {
		if c := (course{fate: FateUnknown, why: "its job cannot be read", turn: Never}); !t.listed {
			if f.ForceAt <= f.now {
				c.turn = f.now
			}
			f.courses[t.ID] = c
		}
	}
	for _, group := range groupsOf(workloads, (*tracked).unmoved) {
		sight := f.foresights[group[0].groupKey()]
		if sight == nil {
			sight = &foresight{failure: "Nomad has not been asked"}
		} else {
			f.partial = cmp.Or(f.partial, sight.Room.Partial, sight.failure)
		}
		for nth, t := range group {
			f.courses[t.ID] = f.courseOf(t, nth, sight)
		}
		if group[0].Type == Service {
			f.pace(group, sight)
		}
	}
}

func (f *forecast) courseOf(t *tracked, nth int, sight *foresight) course {
	c := course{fate: FateMoves, why: "the scheduler has room for it on another node", turn: Never}
	lack, tie := sight.lack(nth), f.tie(t, sight.Group)
	switch {
	case t.Type == Sysbatch, tie != "" && f.policy().returns:
		c.fate, c.why = FateNowhere, tie
	case sight.failure != "":
		c.fate, c.why = FateUnknown, "it is not known whether it fits elsewhere: "+sight.failure
	case sight.Stopped:
		c.fate, c.why = FateStops, "its job no longer wants it"
	case lack != "":
		c.fate, c.why, c.mayCome = FateNowhere, noRoom+lack, sight.Room.MayCome
	case t.batch() && f.losesForced(t):
		c.fate, c.why = FateStops, "Nomad does not run batch work again that it stops at a deadline"
	case sight.Rollout == RolloutPartway:
		c.why = getsHaltedVersion
	case sight.Room.Partial != "":
		c.why = "the node list shows no obstacle, but not whether there is room"
	}
	switch {
	case !t.keepsData() || c.fate == FateUnknown:
	case c.fate != FateMoves:
		c.loses = "its ephemeral disk stays on this node, and a replacement that is placed later starts with an empty one"
	case !t.MigratesDisk:
		c.loses = stickyOnly
	}
	switch {
	case !t.batch():
	case f.deadlineOf(t) <= f.now:
		c.turn = f.now
	case f.budget.forceAt == Never || t.workDone():
		c = course{fate: FateFinishes, why: "batch work is left to end by itself", turn: Never}
	default:
		c.fate, c.why, c.loses = FateFinishes, "batch work is left until the deadline; if it has not ended by then: "+c.why, ""
	}
	return c
}

// losesForced reports whether batch work would be left to a deadline after which Nomad does not run it again.
func (f *forecast) losesForced(t *tracked) bool {
	return f.ForcedBatchIsLost && !f.rerunsBatch() && !f.startsEarly(t)
}

// pace works out the turns of a service's allocations. Each round waits for the last one's
// replacements, which start only once the allocations that they replace have stopped.
func (f *forecast) pace(group []*tracked, sight *foresight) {
	first := group[0]
	width, start := f.width(first, sight), usualRelease+f.chartSurge(group, sight)
	// An instance that has no health verdict yet gives a turn once it has one.
	if starting := sight.countOf(func(m Member) bool { return m.Live && !m.Marked && !m.counts() }); width <= 0 && width+starting > 0 {
		width, start = width+starting, start+sight.pacing(first).MinHealthy
	}
	round := first.delayTime() + usualStop + usualStart + sight.pacing(first).MinHealthy + usualRelease
	placed, together := 0, 0
	for nth, t := range group {
		c := f.courses[t.ID]
		switch {
		case t.Unstarted && !t.keepsData() && !t.preparing():
			c.turn = f.now.Add(stallAfter + usualRelease)
		case width > 0 && nth < placed+width:
			c.turn = f.now.Add(start + time.Duration(nth/width)*round)
		}
		if c.fate != FateNowhere {
			placed++
		}
		c.turn = min(c.turn, max(f.now, f.deadlineOf(t)))
		if f.courses[t.ID] = c; c.turn == f.courses[first.ID].turn {
			together++
		}
	}

	elsewhere := sight.countOf(func(m Member) bool { return m.serves() && among(group, m.ID) < 0 })
	if sight.failure != "" {
		elsewhere = first.Count - len(group)
	}
	switch {
	case elsewhere > 0 || f.courses[first.ID].surged || sight.Stopped || !slices.ContainsFunc(group, func(t *tracked) bool { return !t.Unstarted }):
	case f.courses[group[len(group)-1].ID].turn == Never:
	case placed == 0:
		f.outages = append(f.outages, Outage{Alloc: first.Ref()})
	case together == len(group):
		f.outages = append(f.outages, Outage{first.Ref(), f.until(f.now.Add(first.delayTime() + usualStop + usualStart))})
	}
}

// width is how many of a group's allocations would be let go at once.
func (f *forecast) width(t *tracked, sight *foresight) int {
	switch {
	case sight.failure != "" || sight.Stopped:
		return t.MaxParallel
	case f.againstKeeping() == "":
		return sight.turns(t) - sight.canaries()
	}
	return sight.turns(t)
}
