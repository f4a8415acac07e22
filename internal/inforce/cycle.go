package inforce

import (
	"maps"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/port"
)

// order has, for each unit, those that start after it.
type order map[string][]string

// cycle finds one that has a root in it, or else one that a root is ordered after.
func (m *manager) cycle(roots []string) *port.Cycle {
	// Walking towards the later units leaves out the mounts, of which containers make thousands.
	graph := order{}
	for next := slices.Clone(roots); len(next) > 0; {
		found := each(next, func(unit string) []string { return m.related(unit, "Before") })
		for i, unit := range next {
			graph[unit] = found[i]
		}
		next = slices.DeleteFunc(slices.Concat(found...), func(unit string) bool { _, seen := graph[unit]; return seen })
		slices.Sort(next)
		next = slices.Compact(next)
	}
	// Only jobs form a cycle, so a unit that neither a boot starts nor a shutdown stops closes none.
	ring := graph.ring(roots, func(unit string) bool {
		return running(m.text(unit, "ActiveState")) || m.inBoot(unit) || (isOwn(unit) && m.loaded(unit))
	})
	if ring == nil {
		return nil
	}
	return blame(ring, m.settings)
}

func isOwn(unit string) bool { return strings.HasPrefix(unit, "drainhold") }

// ring removes from the order each unit that it finds to have no job.
func (o order) ring(roots []string, hasJob func(string) bool) []string {
	for _, start := range slices.Concat(roots, slices.Sorted(maps.Keys(o))) {
		for ring := o.path(start, []string{start}); ring != nil; ring = o.path(start, []string{start}) {
			if idle := slices.IndexFunc(ring, func(unit string) bool { return !hasJob(unit) }); idle >= 0 {
				delete(o, ring[idle])
			} else if o.path(start, roots) != nil {
				return ring
			} else {
				break
			}
		}
	}
	return nil
}

// path is the shortest way from a unit to one of the goals, without that goal. It is nil if there is none.
func (o order) path(from string, goals []string) []string {
	ways := map[string][]string{from: {from}}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		for _, next := range o[queue[0]] {
			if slices.Contains(goals, next) {
				return ways[queue[0]]
			} else if ways[next] == nil {
				ways[next], queue = append(slices.Clone(ways[queue[0]]), next), append(queue, next)
			}
		}
	}
	return nil
}

// blame picks the line to remove: an administrator's before drainhold's own, and that before another package's.
func blame(ring []string, settings func(unit string) []setting) *port.Cycle {
	cycle, best := &port.Cycle{Units: ring}, 0
	for i, unit := range ring {
		neighbours := map[string]string{"Before": ring[(i+1)%len(ring)], "After": ring[(i+len(ring)-1)%len(ring)]}
		for _, s := range settings(unit) {
			rank := 1
			if strings.HasPrefix(s.file, "/etc/") {
				rank = 3
			} else if isOwn(unit) {
				rank = 2
			}
			if other := neighbours[s.name]; rank > best && slices.Contains(strings.Fields(s.value), other) {
				cycle.Line, cycle.File, cycle.Unit, best = s.name+"="+other, s.file, unit, rank
			}
		}
	}
	return cycle
}
