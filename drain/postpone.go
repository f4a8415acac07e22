package drain

// postponeShare is the part of a drain's slack that it spends before it begins: a quarter.
const postponeShare = 4

// Postpone keeps a drain from beginning for as long as waitsFor is not empty. The drain waits only
// for a quarter of the time until its first forced stop, and not at all if Nomad is draining already.
func (m *Machine) Postpone(waitsFor string) { m.postponedFor = waitsFor }

func (r *run) postponed() bool {
	if r.postponedFor == "" || r.Planned || r.contact() != untold {
		return false
	}
	if !r.node.Draining && !r.dueOrWake(r.postponedUntil()) {
		return true
	}
	r.once(Event{Kind: KindWarning, Code: codeNotWaiting, Message: "the drain cannot spare more time, and goes on without waiting for " + r.postponedFor})
	return false
}

func (r *run) postponedUntil() Instant {
	tiers := tiersOf(r.sorted, r.Request.IgnoreSystem)
	b := r.budgetFor(tiers)
	first := min(b.forceAt, b.endsAt)
	if b.stopsBy != 0 {
		first = min(first, b.stopsBy.Add(-tiers[0].time))
	}
	if first == Never {
		return Never
	}
	return r.From.Add(max(0, first.Sub(r.From)) / postponeShare)
}
