package drain

import (
	"cmp"
	"slices"
	"time"
)

// This file decides what stays on the node through a shutdown or a reboot. Nomad
// still wants such work, the sweep stops it, and the client starts it again after boot.

const (
	staysPrefix = "it stays: "
	cannotStay  = "; it cannot stay, because "
	// blockedFor is how long a reboot waits for a replacement that has found no room.
	blockedFor = 15 * time.Second
)

// Stay is an allocation that a drain has left where it is.
type Stay struct {
	Alloc  Ref    `json:"alloc"`
	Reason string `json:"reason"`
}

func (s Stay) String() string { return s.Alloc.String() + " has nowhere to go: " + s.Reason }

// againstKeeping completes "it cannot stay, because", and is empty if work can stay.
func (r *run) againstKeeping() string {
	switch {
	case r.Request.Empty:
		return "the cloud's notice promises no next boot"
	case !r.policy().returns, r.Before != nil && !r.Before.Reboot:
		return "an operator's drain empties the node"
	case r.owner().adopted(), r.node.Draining && r.node.Mark != r.ID:
		return "another drain is under way, which empties the node"
	case !r.settings.KeepUnmovable:
		return "shutdown.keep_unmovable is off"
	case r.settings.ExitDrains:
		return "Nomad's drain_on_shutdown would stop it when the agent exits"
	case r.Widened:
		return "the token may not stop allocations, which leaves them to Nomad's drain"
	}
	return ""
}

// takesDowntime reports whether a service with nowhere to go is no reason to wait.
func (r *run) takesDowntime() bool {
	return r.Request.AllowDowntime || ((r.Request.Shutdown || (r.Request.Notice && !r.Request.Empty)) && r.settings.KeepUnmovable)
}

// insistsOnRoom reports whether such a service ends the drain instead.
func (r *run) insistsOnRoom() bool {
	return r.Request.Reboot && !r.Request.Shutdown && !r.Request.AllowDowntime
}

// doesWithoutReplacement reports whether the drain, if any, has stopped waiting for one.
func (r *run) doesWithoutReplacement(t *tracked) bool {
	return r != nil && r.takesDowntime() && r.harmed(t, codeNoReplacement) && !r.placedLater(t)
}

// hasChoice reports whether the drain has yet to stop anything, and a forecast could change its course.
func (r *run) hasChoice() bool {
	return (r.contact() == untold || (r.Sparing && r.early)) && (r.againstKeeping() == "" || r.insistsOnRoom())
}

// awaitsForecast asks for each group's first one, and reports whether they are still waited for, as they are while answers keep coming.
func (r *run) awaitsForecast() bool {
	if !r.hasChoice() {
		return false
	}
	moment, longest := nomadTimeout, nomadTimeout
	if r.policy().binding {
		longest = r.Request.Timeout / 10
		moment = min(foresightMoment, longest)
	}
	since(&r.foreseeingAt, true, r.now)
	all, lastAt := true, r.foreseeingAt
	for _, group := range groupsOf(r.sorted, (*tracked).needsRoom) {
		if f := r.foresights[group[0].groupKey()]; f == nil || f.askedAt < r.foreseeingAt || f.failure != "" {
			all = false
			r.askRoom(group[0], moment)
		} else {
			lastAt = max(lastAt, f.gotAt)
		}
	}
	return !all && !r.dueOrWake(min(lastAt.Add(moment), r.foreseeingAt.Add(longest)))
}

// chooseMethod decides between Nomad's drainer and drainhold's own stops. It reports
// false if it has ended the drain instead.
func (r *run) chooseMethod() bool {
	if !r.hasChoice() {
		return true
	}
	fenced := r.Sparing && r.early
	if r.weighRoom(); r.Verdict != nil {
		return false
	}
	switch why := r.whySpare(); {
	case why != "":
		r.startSparing()
		r.once(Event{Kind: KindNotice, Code: codeSparing, Message: "moving the work without Nomad's drainer, because " + why})
	case fenced && !r.node.Eligible:
		r.stopSparing()
	case fenced:
		r.choosesAgain = true
	}
	return true
}

// whySpare names what Nomad's drainer could destroy, if anything.
func (r *run) whySpare() string {
	if r.againstKeeping() != "" {
		return ""
	}
	for _, t := range r.sorted {
		switch f := r.foresights[t.groupKey()]; {
		case !t.unmoved(), t.batch() && r.Request.NoDeadline:
		case r.kept[t.ID] != "":
			return t.Ref().String() + " stays"
		case t.stage() != Workloads:
		case t.Type == Sysbatch, t.batch() && (f == nil || f.failure != "" || f.Room.Lack != ""):
			return t.Ref().String() + " may have to stay"
		case t.keepsData():
			return t.Ref().String() + " would lose its disk if its replacement found no room"
		case t.Type == Service && f != nil && f.hasCanary():
			return "it would count a canary of " + t.Ref().String() + " as an instance in service"
		case r.inRollout(t):
			return t.Ref().String() + " would not be replaced during its deployment if it found no room at once"
		}
	}
	return ""
}

// weighRoom deals with each service that cannot leave. Batch work is weighed at the deadline.
func (r *run) weighRoom() {
	if !r.takesDowntime() && !r.insistsOnRoom() {
		return
	}
	r.keepAsBefore()
	r.keepSystemDisks()
	stuck := map[groupKey]Stay{}
	kept := func(t *tracked) bool { return r.kept[t.ID] != "" }
	since(&r.emptyingAt, r.againstKeeping() != "", r.now)
	for _, waiting := range groupsOf(r.sorted, func(t *tracked) bool { return t.waitsForTurn() && (!kept(t) || r.emptyingAt != 0) && !r.stopSent(t) }) {
		// What was to stay is weighed again once nothing may, and room may have appeared meanwhile.
		if slices.ContainsFunc(waiting, kept) && r.foresightOrAsk(waiting[0], r.emptyingAt) == nil {
			continue
		}
		reasons, lacking := r.obstacles(waiting, r.foresightOrAsk(waiting[0], max(r.foreseeingAt, r.resumedAt)))
		for i, t := range waiting {
			switch {
			case reasons[i] == "":
			case r.insistsOnRoom():
				stuck[t.groupKey()] = Stay{t.Ref(), reasons[i]}
			case !r.keep(t, reasons[i]) && lacking && r.contact() == underWay:
				r.stop(t, Event{Kind: KindRequest, Code: codeStop, Message: "there is no room to wait for; asking Nomad to stop it"})
			}
		}
	}
	if r.insistsOnRoom() {
		r.giveUpIfStuck(stuck)
	}
}

// keepSystemDisks spares a system job whose next allocation would not find its disk.
func (r *run) keepSystemDisks() {
	for _, t := range r.sorted {
		if risk := r.diskRisk(t); risk != "" && t.Type == System && t.unmoved() && r.kept[t.ID] == "" && !r.stopSent(t) && r.againstKeeping() == "" {
			r.keep(t, risk)
		}
	}
}

// keepAsBefore has the shutdown that follows a reboot's or a notice's drain leave what that drain has left.
func (r *run) keepAsBefore() {
	if !r.Request.Shutdown || r.Request.Follows == "" || r.last == nil || (!r.last.Request.Reboot && !r.last.Request.Notice) || r.last.Verdict == nil {
		return
	}
	for _, stay := range r.last.Verdict.Staying {
		if t := r.allocs[stay.Alloc.ID]; t != nil && t.unmoved() && t.stage() == Workloads && r.kept[t.ID] == "" {
			r.keep(t, stay.Reason)
		}
	}
}

// giveUpIfStuck ends a reboot's drain. Once work has been stopped, the scheduler gets
// some time to find room after all.
func (r *run) giveUpIfStuck(stuck map[groupKey]Stay) {
	for _, t := range r.sorted {
		if g := r.groups[t.groupKey()]; g != nil && !g.Stopped && r.harmed(t, codeNoReplacement) && !r.placedLater(t) {
			stuck[t.groupKey()] = Stay{t.Ref(), noRoom + cmp.Or(g.Blocked, "Nomad has placed no replacement")}
		}
	}
	for _, group := range groupsOf(r.sorted, func(t *tracked) bool { return t.Type == Service }) {
		g := r.group(group[0].groupKey())
		what, full := stuck[group[0].groupKey()]
		switch since(&g.fullAt, full, r.now); {
		case !full:
		case r.contact() == untold:
			r.conclude(OutcomeRefused, what.String())
			return
		case !r.Planned && r.hasChoice() && r.placingAt == 0, r.dueOrWake(g.fullAt.Add(blockedFor)):
			r.conclude(OutcomeCancelled, what.String())
			return
		default:
			r.inquire(group[0], stallAfter/2)
		}
	}
}

// keep has an allocation stay, and reports false if it may not.
func (r *run) keep(t *tracked, reason string) bool {
	against := r.againstKeeping()
	switch {
	case against == "" && t.Type == Service && len(t.Volumes) > 0 && !r.precious(t):
		// The host may not come back, and its claim would hold the volume.
		return false
	case against != "":
		r.once(Event{Kind: KindWarning, Code: codeCannotStay, Alloc: t.ref(), Message: reason + cannotStay + against})
		return false
	}
	r.once(Event{Kind: KindNotice, Code: codeStays, Alloc: t.ref(), Message: staysPrefix + reason})
	r.startSparing()
	r.wakeAt(r.now + 1)
	return true
}

// noteStaying marks what stays. The system jobs and plugins do if anything does, since it may need them.
func (r *run) noteStaying() {
	some := slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.unmoved() && r.kept[t.ID] != "" })
	for _, t := range r.sorted {
		if t.stays = ""; !r.Sparing || !t.unmoved() {
			continue
		}
		if t.stays = r.kept[t.ID]; t.stays == "" && some && t.stage() != Workloads && !r.stopSent(t) {
			t.stays = "other work stays, and may need it"
		}
	}
}

func (r *run) staying() (stays []Stay) {
	for _, t := range r.sorted {
		if t.stays != "" {
			stays = append(stays, Stay{t.Ref(), t.stays})
		}
	}
	return stays
}

// onlyStayersLeft reports whether all is proved that would make the node clear, but for them.
func (r *run) onlyStayersLeft() bool {
	items := r.outstanding(r.Request)
	return r.proved() && len(items) > 0 &&
		!slices.ContainsFunc(items, func(o Outstanding) bool { return o.Alloc == nil || r.allocs[o.Alloc.ID].stays == "" })
}
