package fleet

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"
)

// lateStore can hold a write back and fail its call, which real Nomad cannot be
// made to do on cue.
type lateStore struct {
	items    map[string]string
	index    uint64
	holdNext bool
	arrive   func()
}

func (s *lateStore) Read(context.Context, string, uint64, time.Duration) (map[string]string, uint64, error) {
	return maps.Clone(s.items), s.index, nil
}

func (s *lateStore) Swap(ctx context.Context, path string, index uint64, items map[string]string) (bool, error) {
	if s.holdNext {
		s.holdNext, s.arrive = false, func() { _, _ = s.Swap(ctx, path, index, items) }
		return false, errors.New("timed out")
	}
	if index != s.index {
		return false, nil
	}
	s.items, s.index = items, s.index+1
	return true, nil
}

func (s *lateStore) take(node string, limit int) bool {
	group, _ := Read(context.Background(), s, "g")
	_, taken, _ := group.Take(context.Background(), s, Slot{NodeID: node, Limit: limit})
	return taken
}

func (s *lateStore) release(node string) { _, _ = Release(context.Background(), s, "g", node) }

func TestALateTakeCannotLeakASlot(t *testing.T) {
	store := &lateStore{holdNext: true}
	store.take("a", 1)
	store.release("a")
	store.arrive()
	if !store.take("b", 1) {
		t.Errorf("the slot leaked: %v", store.items)
	}
}

func TestALateReleaseCannotFreeASlotThatWasTakenAgain(t *testing.T) {
	store := &lateStore{}
	store.take("a", 1)
	store.holdNext = true
	store.release("a")
	if !store.take("a", 1) {
		t.Fatal("a node could not take its own slot again")
	}
	store.arrive()
	if store.take("b", 1) {
		t.Errorf("two nodes share a slot: %v", store.items)
	}
}

func TestTheLowestLimitInAGroupCounts(t *testing.T) {
	store := &lateStore{}
	if got := [...]bool{store.take("a", 2), store.take("b", 1), store.take("c", 5), store.take("d", 5)}; got != [...]bool{true, false, true, false} {
		t.Errorf("got %v, want a and c alone to get one", got)
	}
}

func TestAnUnreadableSlotStillCountsAndOtherItemsAreKept(t *testing.T) {
	store := &lateStore{index: 1, items: map[string]string{"node_x": "on hold", "note": "kept"}}
	if store.take("a", 1) {
		t.Error("a slot was taken beside the unreadable one")
	}
	if store.release("x"); !store.take("a", 1) || store.items["note"] != "kept" {
		t.Errorf("after its release the items are %v", store.items)
	}
}

func TestFindNeverGuessesBetweenNodes(t *testing.T) {
	slots := []Slot{{NodeID: "ab12", NodeName: "web"}, {NodeID: "ab34", NodeName: "web"}, {NodeID: "db56", NodeName: "ab"}}
	for node, want := range map[string]string{"ab1": "ab12", "ab": "db56", "web": "names both", "a": "names both", "zz": "no node", "": "no node"} {
		found, err := Find(slots, node)
		if (err != nil && !strings.Contains(err.Error(), want)) || (err == nil && found[0].NodeID != want) {
			t.Errorf("%q gave %v, %v; want %s", node, found, err, want)
		}
	}
}
