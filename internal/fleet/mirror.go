package fleet

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// everything is no limit on the reads of one round.
	everything = math.MaxInt
	// readers is as many requests as Nomad's adapter has under way.
	readers = 16
)

// mirror is a copy of some variables, of which only the changed ones are read again.
type mirror struct {
	copies map[string]copied
	// holders is the last word on each node that has a slot.
	holders map[string]api.Holder
}

type copied struct {
	port.Entry
	items map[string]string
}

// update makes the copy that of the listed entries, as far as most reads go.
func (m *mirror) update(ctx context.Context, store Store, listed []port.Entry, most int) error {
	next := make(map[string]copied, len(listed))
	var changed []copied
	for _, entry := range listed {
		old, known := m.copies[entry.Path]
		if known {
			next[entry.Path] = old
		}
		// Indexes go back when the servers are restored from a snapshot.
		if old.Index != entry.Index {
			changed = append(changed, copied{Entry: entry})
		} else {
			next[entry.Path] = copied{entry, old.items}
		}
	}
	changed = sample(changed, most)
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readers)
	for i := range changed {
		reads.Go(func() (err error) {
			c := &changed[i]
			c.items, c.Index, err = store.Read(ctx, c.Path, 0, 0)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, c := range changed {
		if next[c.Path] = c; c.Index == 0 {
			delete(next, c.Path)
		}
	}
	m.copies = next
	return nil
}

func (m *mirror) groups() (groups []Group) {
	for _, path := range slices.Sorted(maps.Keys(m.copies)) {
		if name, isGroup := strings.CutPrefix(path, Prefix); isGroup {
			groups = append(groups, newGroup(name, m.copies[path].items, m.copies[path].Index))
		}
	}
	return groups
}

// askAfterHolders renews the word on at most so many. Where it gets none, nothing is said of that node.
func (m *mirror) askAfterHolders(ctx context.Context, store port.Slots, most int) {
	next := map[string]api.Holder{}
	for _, slot := range m.roll().Slots {
		next[slot.NodeID] = m.holders[slot.NodeID]
	}
	ids := sample(slices.Collect(maps.Keys(next)), most)
	answers := make([]api.Holder, len(ids))
	var reads errgroup.Group
	reads.SetLimit(readers)
	for i, id := range ids {
		reads.Go(func() error { answers[i], _ = readHolder(ctx, store, id); return nil })
	}
	_ = reads.Wait()
	for i, id := range ids {
		next[id] = answers[i]
	}
	m.holders = next
}

// roll returns every group's slots and pauses.
func (m *mirror) roll() api.FleetSlots {
	roll := api.FleetSlots{Slots: []Slot{}, Pauses: []api.Pause{}}
	for _, group := range m.groups() {
		for _, slot := range group.Slots {
			slot.Node = m.holders[slot.NodeID]
			roll.Slots = append(roll.Slots, slot)
		}
		roll.Pauses = append(roll.Pauses, group.Pauses()...)
	}
	return roll
}
