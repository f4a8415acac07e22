package drain

import "slices"

// This file is the arithmetic of Nomad's drainer. A group may lose as many allocations
// as it has with a health verdict, good or bad, beyond its count less its max_parallel.

const neverMigrates = "its job's migrate block has max_parallel 0, so it moves only at a deadline"

func (g Group) pacing(t *tracked) Pacing {
	if g.Pacing != nil {
		return *g.Pacing
	}
	return Pacing{t.Count, t.MaxParallel, t.MinHealthy}
}

func (m Member) counts() bool { return m.Live && !m.Marked && (m.Healthy || m.Unhealthy) }

// serves leaves out a canary, which may take no traffic before it is promoted.
func (m Member) serves() bool { return m.Live && !m.Marked && !m.Canary && !m.Down && !m.Unhealthy }

func (g Group) countOf(picks func(Member) bool) (n int) {
	for _, member := range g.Members {
		if picks(member) {
			n++
		}
	}
	return n
}

// turns is how many allocations of t's group Nomad's drainer would let go now.
func (g Group) turns(t *tracked) int {
	p := g.pacing(t)
	return g.countOf(Member.counts) - (p.Count - p.MaxParallel)
}

// canaries is how many of those turns come from an instance that takes no traffic.
func (g Group) canaries() int {
	return g.countOf(func(m Member) bool { return m.counts() && m.Canary })
}

func (g Group) hasCanary() bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool { return m.Live && m.Canary })
}

func (g Group) member(id string) Member {
	if i := slices.IndexFunc(g.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return g.Members[i]
	}
	return Member{}
}

func among(allocs []*tracked, id string) int {
	return slices.IndexFunc(allocs, func(t *tracked) bool { return t.ID == id })
}

// nextInTurn returns a local allocation that the job's pacing would release now.
// Every node takes the same candidates in the order of their IDs, so that two
// nodes never spend the same turn.
func (g Group) nextInTurn(waiting []*tracked) *tracked {
	var candidates []string
	for _, member := range g.Members {
		if member.Live && !member.Marked && (member.Draining || among(waiting, member.ID) >= 0) {
			candidates = append(candidates, member.ID)
		}
	}
	slices.Sort(candidates)
	for _, id := range candidates[:min(max(g.turns(waiting[0]), 0), len(candidates))] {
		if i := among(waiting, id); i >= 0 {
			return waiting[i]
		}
	}
	return nil
}
