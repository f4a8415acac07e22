package drain

import "slices"

// A witness may run as a job on this very node, as Consul's agent or a load
// balancer can. So the allocation that answers for it is stopped last, and it is
// asked about each allocation ahead of its stop, while it still can be.

// place orders the tiers of a drain.
type place struct{ stage, priority int }

func (t *tracked) place() place {
	// Nomad's priorities are at most 32,767.
	const afterAllPriorities = 1 << 20
	switch {
	case t.serves == 0 || t.stage() != SystemJobs:
		return place{t.stage().rank(), t.tier()}
	case len(t.Volumes) > 0:
		// It needs the CSI plugins more than they need it.
		return place{SystemJobs.rank(), afterAllPriorities - t.serves}
	}
	// A plugin's system may well be registered in Consul, so later witnesses stop first.
	return place{Plugins.rank(), afterAllPriorities - t.serves}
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
			if t.listed && t.overAt == 0 && w.server != t && source.ServedBy(t.Alloc) && t.wanted() {
				w.server = t
				if t.serves == 0 {
					t.serves, changed = i+1, true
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

// askedAheadOrAsk reports whether the witnesses that a tier's stop could silence have
// had their say on all that still runs. It has them asked, and waits only a moment.
func (r *run) askedAheadOrAsk(tier tier) bool {
	if !slices.ContainsFunc(tier.allocs, (*tracked).unmoved) {
		return true
	}
	if r.aheadOf != tier.place {
		r.aheadOf, r.aheadFrom = tier.place, r.now
	}
	return !slices.ContainsFunc(r.sources, func(source Source) bool {
		unasked := r.witnesses[source.Name].triedAt < r.aheadFrom &&
			slices.ContainsFunc(r.sorted, func(t *tracked) bool { return r.asksAhead(source, t) && r.concerns(source, t) })
		return (unasked && !r.dueOrWake(r.aheadFrom.Add(optionalWait))) || (!source.findsAll() && r.awaitsCensus(source))
	})
}
