package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

// Perform carries out an action on the node's own slot. The limit is its max_concurrent.
func Perform(ctx context.Context, store port.Slots, action life.Action, limit int) (result life.Result) {
	note := action.Slot
	switch action.Verb { //nolint:exhaustive // The rest are not about slots.
	case life.FreeSlot:
		if note.Server {
			if _, result.Err = free(ctx, store, life.ServersGroup, note); result.Err != nil {
				return result
			}
		}
		result.Held, result.Err = free(ctx, store, note.Group, note)
	case life.AwaitSlots:
		_, result.Err = Group{name: cmp.Or(action.PausedIn, note.Group), index: action.Index}.Next(ctx, store, action.Timeout/2)
	case life.PauseRoll:
		_, result.Err = Pause(ctx, store, api.Pause{Group: note.Group, By: action.NodeName, NodeID: note.NodeID, Message: note.OwedPause})
	case life.ReadSlots:
		result = look(ctx, store, action)
	default:
		result = takeAll(ctx, store, action, limit)
	}
	return result
}

func look(ctx context.Context, store Store, action life.Action) life.Result {
	note := action.Slot
	group, err := Read(ctx, store, note.Group)
	result := life.Result{Held: group.Has(note.NodeID), Holders: group.holdersBeside(note.NodeID), Err: err}
	if err == nil && action.HeedsPause {
		var whole Group
		whole, result.Err = readWholeFleet(ctx, store)
		if pauses := append(group.Pauses(), whole.Pauses()...); len(pauses) > 0 {
			result.Pause = pauses[0].String()
		}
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
func takeAll(ctx context.Context, store port.Slots, action life.Action, limit int) life.Result {
	note := action.Slot
	if !note.Server {
		return take(ctx, store, note.Group, action, limit)
	}
	shared := action
	shared.HeedsPause = false
	if result := take(ctx, store, life.ServersGroup, shared, 1); !result.Held {
		// There is no index of the node's own group to wait for.
		return life.Result{Holders: result.Holders, Err: result.Err}
	}
	result := take(ctx, store, note.Group, action, limit)
	// A pause leaves a server that is still on an earlier turn its group's slot.
	if keeps := result.Pause != "" && note.Held(); !result.Held && result.Err == nil && !keeps {
		_, result.Err = Release(ctx, store, life.ServersGroup, note.NodeID)
	}
	return result
}

func take(ctx context.Context, store port.Slots, name string, action life.Action, limit int) life.Result {
	slot := Slot{NodeID: action.Slot.NodeID, NodeName: action.NodeName, Purpose: action.Purpose, Limit: limit}
	group, err := Read(ctx, store, name)
	if err == nil && !group.hasRoomFor(slot) && len(group.freePurged(ctx, store, sample(group.drains(), fewReads))) > 0 {
		group, err = Read(ctx, store, name)
	}
	if err != nil {
		return life.Result{Err: err}
	}
	if action.HeedsPause && group.hasRoomFor(slot) {
		if result, stopped := heedWholeFleet(ctx, store, group, action.Slot); stopped {
			return result
		}
	}
	paused := func(g Group) bool { return action.HeedsPause && len(g.Pauses()) > 0 }
	group, taken, err := group.takeIf(ctx, store, slot, func(g Group) bool { return !paused(g) })
	switch {
	case err != nil:
		return life.Result{Err: err}
	case !taken && paused(group):
		return standBack(ctx, store, group, group, action.Slot)
	case !taken:
		return life.Result{Holders: group.holdersBeside(slot.NodeID), Index: group.index}
	case action.HeedsPause:
		// The whole fleet's pause is in another variable, so it may have crossed the claim.
		group.Slots = append(group.Slots, slot)
		if result, stopped := heedWholeFleet(ctx, store, group, action.Slot); stopped {
			return result
		}
	}
	return life.Result{Held: true}
}

func heedWholeFleet(ctx context.Context, store Store, own Group, note life.SlotNote) (result life.Result, stopped bool) {
	whole, err := readWholeFleet(ctx, store)
	if err != nil || len(whole.Pauses()) == 0 {
		return life.Result{Err: err}, err != nil
	}
	return standBack(ctx, store, own, whole, note), true
}

// standBack answers a claim that a pause stops, and gives up a slot of which the node has not been told.
func standBack(ctx context.Context, store Store, own, paused Group, note life.SlotNote) life.Result {
	result := life.Result{Pause: paused.Pauses()[0].String(), PausedIn: paused.name, Index: paused.index}
	if own.Has(note.NodeID) && !note.Held() {
		_, result.Err = Release(ctx, store, own.name, note.NodeID)
	}
	return result
}

func (g Group) drains() []Slot {
	return slices.DeleteFunc(slices.Clone(g.Slots), func(s Slot) bool { return s.Purpose != api.ForDrain })
}

func (g Group) holdersBeside(nodeID string) string {
	var holders []string
	for _, slot := range g.Slots {
		if slot.NodeID != nodeID {
			holders = append(holders, slot.Name()+" since "+slot.Since.Format(time.RFC3339))
		}
	}
	return strings.Join(holders, ", ")
}
