package drain

import (
	"cmp"
	"maps"
	"time"
)

// This file asks where work could go, for a drain and for a dry run alike.

const (
	// foresightMoment is how long a shutdown waits for the next of its first forecasts.
	foresightMoment = 3 * time.Second
	foresightLasts  = time.Minute
)

// foresight is the latest forecast for a group.
type foresight struct {
	Group
	askedAt, gotAt Instant
	// failure is why there is none.
	failure string
}

func (k groupKey) foresight() callKey {
	key := k.inquiry()
	key.verb = Foresee
	return key
}

// needsRoom reports whether Nomad would have to find another node for it.
func (t *tracked) needsRoom() bool {
	return t.unmoved() && (t.Type == Service || t.Type == Batch) && t.stage() == Workloads
}

// precious reports whether data, work or an instance is lost if it is stopped and no replacement is placed at once.
func (m *Machine) precious(t *tracked) bool { return t.keepsData() || t.batch() || m.inRollout(t) }

func (m *Machine) inRollout(t *tracked) bool {
	f := m.foresights[t.groupKey()]
	return f != nil && f.Rollout != ""
}

// Foresee has Nomad asked where each workload could go, for [Machine.Preview].
// [Machine.Foreseen] tells when that is done.
func (m *Machine) Foresee(now Instant) {
	m.now, m.readFrom, m.foreseeFrom = now, now, now
	m.forgetForesights()
}

// Foreseen reports whether each question of [Machine.Foresee] has been answered or has failed.
func (m *Machine) Foreseen() bool { return m.foreseeFrom == 0 }

func (m *Machine) forgetForesights() {
	maps.DeleteFunc(m.foresights, func(_ groupKey, f *foresight) bool { return m.now.Sub(f.askedAt) > foresightLasts })
}

func (m *Machine) foreseeAll() {
	if m.foreseeFrom != 0 && m.readAt() >= m.foreseeFrom && m.allForeseenOrAsk(m.foreseeFrom, nomadTimeout) {
		m.foreseeFrom = 0
	}
}

func (m *Machine) allForeseenOrAsk(from Instant, timeout time.Duration) bool {
	all := true
	for _, group := range groupsOf(m.sorted, (*tracked).needsRoom) {
		if f := m.foresights[group[0].groupKey()]; f == nil || f.askedAt < from {
			all = false
			m.askRoom(group[0], timeout)
		}
	}
	return all
}

// foresightOrAsk returns a forecast that was asked for since a moment. Until there is
// one it returns the failure to get it, or nil, and asks.
func (m *Machine) foresightOrAsk(t *tracked, from Instant) *foresight {
	f := m.foresights[t.groupKey()]
	if f == nil || f.askedAt < from {
		f = nil
	}
	if f == nil || f.failure != "" {
		m.askRoom(t, nomadTimeout)
	}
	return f
}

func (m *Machine) askRoom(t *tracked, timeout time.Duration) {
	if key := t.groupKey().foresight(); m.readyOrWake(key, 0) {
		m.issue(key, Action{Alloc: t.Alloc, Timeout: timeout})
	}
}

func (m *Machine) takeForesight(result Result) {
	f := &foresight{Group: result.Group, askedAt: result.Action.At, gotAt: m.now}
	if result.Err != nil {
		f.Group, f.failure = Group{}, result.Err.Error()
		if last := m.foresights[result.Action.Alloc.groupKey()]; last != nil {
			// The group is no less precious for it.
			f.Rollout = last.Rollout
		}
	}
	if m.foresights[result.Action.Alloc.groupKey()] = f; m.run != nil {
		m.run.finishInquiry(result)
	}
}

// lack says why the nth allocation of the group to leave, from 0, would find no room.
func (f *foresight) lack(nth int) string {
	switch {
	case f == nil || f.Stopped:
		return ""
	case f.Room.Lack != "" && nth >= f.Room.Places:
		return f.Room.Lack
	case f.Room.Partial != "":
		// The scheduler has already failed to place another one.
		return f.Blocked
	}
	return ""
}

// tie says what a move would cost an allocation for which there is room.
func (r *run) tie(t *tracked, g Group) string {
	switch {
	case g.Stopped:
		return ""
	case t.Type == Sysbatch:
		return "sysbatch work runs on no other node, and Nomad does not start it again after a stop"
	case t.batch() && t.workDone():
		return "its work is done, and a stop now would have Nomad run it again"
	case t.keepsData() && !t.MigratesDisk:
		return stickyOnly
	case t.Type == Service && r.Request.NoDeadline && g.Pacing != nil && g.Pacing.MaxParallel == 0:
		return neverMigrates
	case g.Rollout == RolloutPartway:
		return getsHaltedVersion
	case g.Rollout == RolloutHalted && g.Room.Partial != "":
		return "its deployment has failed or is paused, so Nomad would never replace it if it found no room at once, and " + g.Room.Partial
	}
	return r.diskRisk(t)
}

const (
	noRoom            = "no other node can take it: "
	getsHaltedVersion = "its replacement would run the newer version, whose deployment has failed or is paused"
)

// obstacles gives, for each of a group's waiting allocations, why it cannot leave
// without loss, or "". Lacking is set if there is room for none of them.
func (r *run) obstacles(waiting []*tracked, f *foresight) (reasons []string, lacking bool) {
	var known Group
	if f != nil {
		known = f.Group
	}
	blocked := ""
	// Whether a replacement has found room says more than an older forecast.
	if g := r.groups[waiting[0].groupKey()]; g != nil && (f == nil || f.failure != "" || g.askedAt > f.askedAt) {
		if blocked = g.Blocked; f != nil {
			renewed := *f
			renewed.Blocked, f = blocked, &renewed
		}
	}
	for nth, t := range waiting {
		if lack := cmp.Or(f.lack(nth-r.extras(t)), blocked); lack != "" {
			reasons = append(reasons, noRoom+lack)
		} else {
			reasons = append(reasons, r.tie(t, known))
		}
	}
	return reasons, f.lack(-r.extras(waiting[0])) != "" || blocked != ""
}
