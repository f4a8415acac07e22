package fleet

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

// serversGroup has one slot, which a server's reboot takes beside its own group's.
// No setting and no node pool can have this name.
const serversGroup = "~servers"

// Perform carries out an action on the node's own slot. The limit is its max_concurrent.
func Perform(ctx context.Context, store Store, action life.Action, limit int) (result life.Result) {
	note := action.Slot
	switch action.Verb { //nolint:exhaustive // The rest are not about slots.
	case life.FreeSlot:
		if note.Server {
			if _, result.Err = free(ctx, store, serversGroup, note); result.Err != nil {
				return result
			}
		}
		result.Held, result.Err = free(ctx, store, note.Group, note)
	case life.AwaitSlots:
		_, result.Err = Group{name: note.Group, index: action.Index}.Next(ctx, store, action.Timeout/2)
	case life.ReadSlots:
		group, err := Read(ctx, store, note.Group)
		result = life.Result{Held: group.Has(note.NodeID), Holders: group.holdersBeside(note.NodeID), Err: err}
	default:
		result = takeAll(ctx, store, action, limit)
	}
	return result
}

func free(ctx context.Context, store Store, name string, note life.SlotNote) (held bool, err error) {
	held, err = Release(ctx, store, name, note.NodeID)
	if errors.Is(err, drain.ErrRefused) && !held && !note.Held() {
		// A token that may not write cannot have a claim on its way either.
		if group, err := Read(ctx, store, name); err == nil && !group.Has(note.NodeID) {
			return false, nil
		}
	}
	return held, err
}

// takeAll leaves a server with both its slots or with neither, so that it holds nobody up while it waits.
func takeAll(ctx context.Context, store Store, action life.Action, limit int) life.Result {
	note := action.Slot
	if !note.Server {
		return take(ctx, store, note.Group, action, limit)
	}
	if result := take(ctx, store, serversGroup, action, 1); !result.Held {
		// There is no index of the node's own group to wait for.
		return life.Result{Holders: result.Holders, Err: result.Err}
	}
	result := take(ctx, store, note.Group, action, limit)
	if !result.Held && result.Err == nil {
		_, result.Err = Release(ctx, store, serversGroup, note.NodeID)
	}
	return result
}

func take(ctx context.Context, store Store, name string, action life.Action, limit int) life.Result {
	group, err := Read(ctx, store, name)
	if err != nil {
		return life.Result{Err: err}
	}
	group, taken, err := group.Take(ctx, store, Slot{NodeID: action.Slot.NodeID, NodeName: action.NodeName, Purpose: action.Purpose, Limit: limit})
	if taken || err != nil {
		return life.Result{Held: taken, Err: err}
	}
	return life.Result{Holders: group.holdersBeside(action.Slot.NodeID), Index: group.index}
}

func (g Group) holdersBeside(nodeID string) string {
	var holders []string
	for _, slot := range g.Slots {
		if slot.NodeID != nodeID {
			holders = append(holders, cmp.Or(slot.NodeName, drain.ShortID(slot.NodeID))+" since "+slot.Since.Format(time.RFC3339))
		}
	}
	return strings.Join(holders, ", ")
}
