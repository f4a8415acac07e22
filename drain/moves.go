package drain

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// This file moves work by drainhold's own stops, at the pace that Nomad's drainer would keep.

const (
	turnPoll = 500 * time.Millisecond
	// rivalWait is how long a turn is left to each node that is ahead in the queue for it.
	rivalWait  = 2 * time.Second
	mostRivals = 3
	// decideWithin is how long after the deadline precious work can still be moved. Nomad's
	// own deadline comes batchLead after it, so its drain is ended by then.
	decideWithin   = 4 * time.Second
	endDrainWithin = 2 * time.Second
)

// movesByHand reports whether drainhold decides if and when an allocation is stopped.
func (r *run) movesByHand(t *tracked) bool {
	return t.unmoved() && (r.Sparing || (t.batch() && r.againstKeeping() == "" && (t.Type == Sysbatch || r.rerunsBatch())))
}

// stopSent reports whether a stop is on its way, or has been accepted.
func (r *run) stopSent(t *tracked) bool {
	c := r.calls[stopKey(t)]
	return c != nil && (c.issuedAt != 0 || (c.successes > 0 && c.err == nil))
}

func (r *run) notePlacing(t *tracked, at Instant) {
	r.placingAt, r.group(t.groupKey()).placingAt = at, at
}

func (r *run) undecided(t *tracked) bool {
	return r.movesByHand(t) && r.kept[t.ID] == "" && !r.stopSent(t) && !r.awaitsSurge(t)
}

// mayYetStay reports whether the system jobs must wait a moment to learn if they are still needed.
func (r *run) mayYetStay(workloads []*tracked) bool {
	return slices.ContainsFunc(workloads, func(t *tracked) bool { return r.precious(t) && r.undecided(t) })
}

// moveByHand stops what is due. Each job's room is forecast alone, so precious work
// goes one group at a time and before the rest, on a forecast that saw the last placement.
func (r *run) moveByHand(allocs []*tracked) {
	// Once precious work is past its deadline it holds back only what still has time.
	held, placing := false, false
	for _, t := range allocs {
		if t.listed && t.wanted() && (t.Marked || r.stopSent(t)) {
			r.notePlacing(t, r.now)
			held, placing = held || (r.precious(t) && !r.due(t)), placing || r.precious(t)
		}
		if t.batch() && t.unmoved() && r.due(t) && r.takesDowntime() && r.againstKeeping() != "" {
			r.tellIfUnkept(t)
		}
	}
	groups := slices.Concat(
		groupsOf(allocs, func(t *tracked) bool { return r.undecided(t) && r.due(t) }),
		groupsOf(allocs, func(t *tracked) bool { return r.undecided(t) && !r.due(t) && !t.batch() }))
	for _, precious := range [...]bool{true, false} {
		for _, waiting := range groups {
			if r.precious(waiting[0]) != precious {
				continue
			}
			pastDeadline := r.due(waiting[0])
			if due := r.dueOf(waiting, pastDeadline); precious {
				held = r.movePrecious(waiting, due, held, pastDeadline) || held
			} else if !held && (pastDeadline || !placing) {
				r.stopDue(waiting[:due], pastDeadline)
			}
		}
	}
}

func (r *run) tellIfUnkept(t *tracked) {
	if reason := cmp.Or(r.tie(t, Group{}), r.foresights[t.groupKey()].lack(0)); reason != "" {
		r.keep(t, reason)
	}
}

// dueOf is how many of a group's waiting allocations may be stopped now.
func (r *run) dueOf(waiting []*tracked, pastDeadline bool) int {
	first, g := waiting[0], r.group(waiting[0].groupKey())
	if pastDeadline {
		g.dueAt = max(g.dueAt, r.deadlineOf(first))
		return len(waiting)
	}
	if f := r.foresights[first.groupKey()]; g.placingAt == r.now || f == nil || f.askedAt < r.resumedAt {
		g.dueAt = 0
		return 0
	}
	if g.askedAt <= g.placingAt {
		r.inquire(first, 0)
		return 0
	}
	r.inquire(first, min(max(g.askedAt.Sub(max(g.placingAt, r.From))/10, turnPoll), stallAfter/2))
	turns := min(g.turns(first)-g.canaries(), len(waiting))
	if g.Stopped {
		turns = len(waiting)
	}
	since(&g.dueAt, turns > 0, g.askedAt)
	if turns <= 0 || r.now.Sub(g.askedAt) > stallAfter || g.askedAt < g.dueAt.Add(time.Duration(r.rivalsAhead(g.Group, first))*rivalWait) {
		return 0
	}
	return turns
}

// rivalsAhead counts the group's allocations that another node may be about to stop
// with the same turn. An ineligible node may never do so, so it is not waited for long.
func (r *run) rivalsAhead(g Group, first *tracked) int {
	return min(mostRivals, g.countOf(func(m Member) bool {
		return m.Live && !m.Marked && r.allocs[m.ID] == nil && (m.Draining || (m.Ineligible && m.ID < first.ID))
	}))
}

// movePrecious reports whether other groups must hold back for this one.
func (r *run) movePrecious(waiting []*tracked, due int, held, pastDeadline bool) bool {
	if due == 0 {
		return false
	}
	first := waiting[0]
	if pastDeadline && r.dueOrWake(r.ForceAt.Add(endDrainWithin)) && !r.Sparing {
		r.startSparing()
		r.wakeAt(r.now + 1)
	}
	var f *foresight
	reason := r.tie(first, Group{})
	switch {
	case reason != "":
	case first.batch() && !r.rerunsBatch():
		reason = "shutdown.rerun_batch is off, so it is not moved"
	case pastDeadline && r.dueOrWake(r.deadlineOf(first).Add(decideWithin)):
		reason = "there was no time left to find out whether it fits elsewhere"
	case held || r.placingAt == r.now:
		return true
	default:
		if f = r.foresightOrAsk(first, max(r.placingAt+1, r.group(first.groupKey()).dueAt)); f == nil || f.failure != "" {
			return f == nil
		}
	}
	reasons, _ := r.obstacles(waiting, f)
	var going []*tracked
	for i, t := range waiting {
		if why := cmp.Or(reason, reasons[i]); why == "" && i < due {
			going = append(going, t)
		} else if why != "" && (t.batch() || pastDeadline || r.takesDowntime()) {
			r.keep(t, why)
		}
	}
	r.stopDue(going, pastDeadline)
	return len(going) > 0
}

func (r *run) stopDue(due []*tracked, pastDeadline bool) {
	for _, t := range due {
		switch c := r.calls[stopKey(t)]; {
		case c != nil && errors.Is(c.err, ErrRefused) && r.keep(t, "the token may not stop it"):
		case pastDeadline:
			r.stopAtDeadline(t)
		case r.insistsOnRoom() && r.group(t.groupKey()).fullAt != 0:
		default:
			r.stop(t, Event{Kind: KindRequest, Code: codeStop, Message: "its turn has come; asking Nomad to stop it"})
		}
	}
}
