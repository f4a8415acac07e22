package drain

import "slices"

// A witness may run as a job on this very node, as Consul's agent or a load
// balancer can. So the allocation that answers for it is stopped last, and it is
// asked about each allocation ahead of its stop, while it still can be.

// place orders the tiers of a drain.
type place struct{ stage, priority int }

func (t Alloc) place() place {
	// Nomad's priorities are at most 32,767.
	const afterAllPriorities = 1 << 20
	switch {
	case t.Serves == 0 || t.stage() != SystemJobs:
		return place{t.stage().rank(), t.tier()}
	case len(t.Volumes) > 0:
		// It needs the CSI plugins more than they need it.
		return place{SystemJobs.rank(), afterAllPriorities - t.Serves}
	}
	// A plugin's system may well be registered in Consul, so later witnesses stop first.
	return place{Plugins.rank(), afterAllPriorities - t.Serves}
}

// noteServers marks the allocations that answer for a witness.
func (m *Machine) noteServers() {
	changed := false
	for i, source := range m.sources {
		if source.ServedBy == nil {
			continue
		}
		w := m.witnesses[source.Name]
		for _, t := range m.sorted {
			// One that this drain stopped before a crash can no longer be traced.
			if w.server == nil && t.Serves == i+1 && m.run != nil && m.run.involved[t.ID] {
				w.server = t
			}
			if t.listed && t.overAt == 0 && w.server != t && source.ServedBy(t.Alloc) && t.wanted() {
				w.server = t
				if t.Serves == 0 {
					t.Serves, t.unsaved, changed = i+1, true, true
				}
			}
		}
	}
	if changed {
		m.sort()
	}
}

// asksAhead reports whether a witness is asked about an allocation before its end.
func (m *Machine) asksAhead(source Source, t *tracked) bool {
	return source.ServedBy != nil && !source.Advisory && m.outSince != 0 && t.listed && t.overAt == 0
}

// mayFallSilent reports whether the drain itself may have stopped a witness
// before an allocation's end. Any system job may be what answers.
func (m *Machine) mayFallSilent(source Source, t *tracked) bool {
	server := m.witnesses[source.Name].server
	return source.ServedBy != nil && (t.stage() != Workloads || (server != nil && !server.wanted()))
}

// mayHaveSilenced reports whether a job that may answer for a witness has been told to stop.
func (m *Machine) mayHaveSilenced(source Source) bool {
	server := m.witnesses[source.Name].server
	return (server != nil && !server.wanted()) || (m.run != nil && m.run.Stage != Workloads)
}

// allStarted reports whether each task has had its chance to register.
func (a Alloc) allStarted() bool {
	return a.Status != Pending && !slices.ContainsFunc(a.Tasks, func(t Task) bool { return !t.Poststop && t.State == TaskPending })
}

// askedAheadOrAsk reports whether the witnesses that a tier's stop could silence have
// had their say on all that still runs. It has them asked, and waits only a moment.
func (r *run) askedAheadOrAsk(tier tier) bool {
	if !slices.ContainsFunc(tier.allocs, (*tracked).unmoved) {
		return true
	}
	if r.aheadOf != tier.place {
		r.aheadOf, r.aheadFrom = tier.place, r.now
	}
	// The roll tells whether a disk would outlast its allocation.
	hasDisk := slices.ContainsFunc(tier.allocs, func(t *tracked) bool { return t.StickyDisk || t.MigratesDisk })
	if hasDisk && !r.rollTriedSince(r.resumedAt) && !r.dueOrWake(r.aheadFrom.Add(witnessTimeout)) {
		return false
	}
	return !slices.ContainsFunc(r.sources, func(source Source) bool {
		unasked := r.witnesses[source.Name].triedAt < r.aheadFrom &&
			slices.ContainsFunc(r.sorted, func(t *tracked) bool { return r.asksAhead(source, t) && r.concerns(source, t) })
		// One of this tier or a later one may have ended already, with a leftover that is still being cleared.
		unasked = unasked || (source.ServedBy != nil && !source.Advisory &&
			slices.ContainsFunc(r.sorted, func(t *tracked) bool { return t.overAt != 0 && r.concerns(source, t) && !t.goneFrom(source) }))
		return (unasked && !r.dueOrWake(r.aheadFrom.Add(optionalWait))) || (!source.findsAll() && r.awaitsCensus(source))
	})
}
