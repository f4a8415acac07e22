// Package fleet makes nodes take turns, and keeps their news. A group's slots are the items of one
// Nomad Variable, changed only by check-and-set, so the count can never be raced.
//
// A write whose answer was lost may still arrive later. So Take and Release
// always write, even when they seem to have nothing to change: the new index
// makes every earlier write fail.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// Prefix is where the variables are.
	Prefix = api.FleetPrefix

	// slotPrefix and a node's ID make its item's key. Other items are kept as they are.
	slotPrefix = "node_"
	// changeKey differs with each write. It also keeps the variable from being
	// empty, which Nomad does not allow.
	changeKey = "change"
	// longestJitter spreads out the nodes that one release wakes.
	longestJitter = 300 * time.Millisecond
)

// Store is where the slots are kept.
type Store = port.Store

// Slot is one node's turn.
type Slot = api.Slot

// Group is a group's slots at one moment.
type Group struct {
	Slots []Slot
	name  string
	items map[string]string
	index uint64
}

// Read reads a group.
func Read(ctx context.Context, store Store, name string) (Group, error) {
	return Group{name: name}.Next(ctx, store, 0)
}

// Next reads the group again once it has changed, or after wait.
func (g Group) Next(ctx context.Context, store Store, wait time.Duration) (Group, error) {
	items, index, err := store.Read(ctx, Prefix+g.name, g.index, wait)
	if err != nil {
		return Group{name: g.name}, err
	}
	return newGroup(g.name, items, index), nil
}

func newGroup(name string, items map[string]string, index uint64) Group {
	next := Group{name: name, items: items, index: index}
	for key, value := range items {
		if id, isSlot := strings.CutPrefix(key, slotPrefix); isSlot {
			// An item that cannot be read is still somebody's slot.
			var slot Slot
			_ = json.Unmarshal([]byte(value), &slot)
			slot.Group, slot.NodeID, slot.Node = name, id, api.Holder{}
			next.Slots = append(next.Slots, slot)
		}
	}
	slices.SortFunc(next.Slots, func(a, b Slot) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.NodeID, b.NodeID)) })
	return next
}

// Name is the group's.
func (g Group) Name() string { return g.name }

// Of returns a node's slot.
func (g Group) Of(nodeID string) (Slot, bool) {
	i := slices.IndexFunc(g.Slots, func(s Slot) bool { return s.NodeID == nodeID })
	if i < 0 {
		return Slot{}, false
	}
	return g.Slots[i], true
}

// Has reports whether a node holds a slot.
func (g Group) Has(nodeID string) bool {
	_, has := g.Of(nodeID)
	return has
}

func (g Group) hasRoomFor(slot Slot) bool {
	if g.Has(slot.NodeID) {
		return true
	}
	return len(g.Slots) < slot.Limit && !slices.ContainsFunc(g.Slots, func(s Slot) bool { return s.Limit > 0 && len(g.Slots) >= s.Limit })
}

// change edits the group as it was read, and reads it again whenever another
// node was quicker. edit returns false to leave it alone.
func (g Group) change(ctx context.Context, store Store, edit func(Group, map[string]string) bool) (Group, bool, error) {
	for {
		items := map[string]string{}
		maps.Copy(items, g.items)
		if !edit(g, items) {
			return g, false, nil
		}
		items[changeKey] = rand.Text()
		swapped, err := store.Swap(ctx, Prefix+g.name, g.index, items)
		if swapped || err != nil {
			return g, swapped, err
		}
		if err := bootclock.Sleep(ctx, mathrand.N(longestJitter)); err != nil {
			return g, false, err
		}
		if g, err = Read(ctx, store, g.name); err != nil {
			return g, false, err
		}
	}
}

// Take gives the node a slot if it has one or there is room. Otherwise it
// returns the full group. After an error the node may hold the slot: only Take
// or Release can settle that.
func (g Group) Take(ctx context.Context, store Store, slot Slot) (Group, bool, error) {
	return g.takeIf(ctx, store, slot, func(Group) bool { return true })
}

func (g Group) takeIf(ctx context.Context, store Store, slot Slot, allowed func(Group) bool) (Group, bool, error) {
	return g.change(ctx, store, func(g Group, items map[string]string) bool {
		slot.Group, slot.Since = g.name, time.Now().UTC().Truncate(time.Second)
		if old, has := g.Of(slot.NodeID); has && !old.Since.IsZero() {
			slot.Since = old.Since
		}
		data, _ := json.Marshal(slot)
		items[slotPrefix+slot.NodeID] = string(data)
		return g.hasRoomFor(slot) && allowed(g)
	})
}

// Release makes sure that a node has no slot, and gets none from a write that is
// still on its way. It reports whether the node had one.
func Release(ctx context.Context, store Store, group, nodeID string) (bool, error) {
	g, err := Read(ctx, store, group)
	if err != nil {
		return false, err
	}
	g, _, err = g.change(ctx, store, func(_ Group, items map[string]string) bool {
		delete(items, slotPrefix+nodeID)
		return true
	})
	return g.Has(nodeID), err
}

// ReleaseAll frees the slots that [Find] gave, and says so.
func ReleaseAll(ctx context.Context, store Store, slots []Slot) (string, error) {
	for _, slot := range slots {
		if _, err := Release(ctx, store, slot.Group, slot.NodeID); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("released the fleet slot of %s (%s) in group %s", slots[0].NodeName, drain.ShortID(slots[0].NodeID), slots[0].Group), nil
}

// Find picks a node's slots by its name, its ID, or the start of its ID.
func Find(slots []Slot, node string) ([]Slot, error) {
	found := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.NodeName != node && s.NodeID != node })
	if len(found) == 0 && node != "" {
		found = slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return !strings.HasPrefix(s.NodeID, node) })
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no node %q holds a slot; see `drainhold fleet status`", node)
	}
	if i := slices.IndexFunc(found, func(s Slot) bool { return s.NodeID != found[0].NodeID }); i >= 0 {
		return nil, fmt.Errorf("%q names both %s and %s; give the node's whole ID", node, found[0].NodeID, found[i].NodeID)
	}
	return found, nil
}
