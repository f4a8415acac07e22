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

// Perform carries out an action on the node's own slot. The limit is its max_concurrent.
func Perform(ctx context.Context, store Store, action life.Action, limit int) (result life.Result) {
	note := action.Slot
	if action.Verb == life.FreeSlot {
		result.Held, result.Err = Release(ctx, store, note.Group, note.NodeID)
		if errors.Is(result.Err, drain.ErrRefused) && !result.Held && !note.Held() {
			// A token that may not write cannot have a claim on its way either.
			if group, err := Read(ctx, store, note.Group); err == nil && !group.Has(note.NodeID) {
				result.Err = nil
			}
		}
		return result
	}
	if action.Verb == life.AwaitSlots {
		_, result.Err = Group{name: note.Group, index: action.Index}.Next(ctx, store, action.Timeout/2)
		return result
	}
	group, err := Read(ctx, store, note.Group)
	if err != nil || action.Verb == life.ReadSlots {
		return life.Result{Held: group.Has(note.NodeID), Err: err}
	}
	group, taken, err := group.Take(ctx, store, Slot{NodeID: note.NodeID, NodeName: action.NodeName, Purpose: action.Purpose, Limit: limit})
	if taken || err != nil {
		return life.Result{Held: taken, Err: err}
	}
	holders := make([]string, len(group.Slots))
	for i, slot := range group.Slots {
		holders[i] = cmp.Or(slot.NodeName, drain.ShortID(slot.NodeID)) + " since " + slot.Since.Format(time.RFC3339)
	}
	return life.Result{Holders: strings.Join(holders, ", "), Index: group.index}
}
