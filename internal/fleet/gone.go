package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// goneAfter is longer than a reboot takes.
	goneAfter = 15 * time.Minute
	// fewReads bounds each round of what every node of a fleet does. Chance spreads them over all.
	fewReads = 3
)

func readHolder(ctx context.Context, store port.Slots, nodeID string) (api.Holder, error) {
	holder, err := store.Holder(ctx, nodeID)
	if err != nil {
		return api.Holder{}, err
	}
	holder.Gone = holder.Status == api.Purged || (outOfTouch(holder.Status) && time.Since(holder.Since) > goneAfter)
	return holder, nil
}

func outOfTouch(status string) bool { return status == "down" || status == "disconnected" }

// freePurged frees slots that were taken for a drain of a node which Nomad has since dropped, and
// names them. A reboot's slot stays, since a node that a reboot has lost must stop the roll.
func (g Group) freePurged(ctx context.Context, store port.Slots, candidates []Slot) (freed []Slot) {
	for _, slot := range candidates {
		if slot.Purpose != api.ForDrain {
			continue
		}
		if holder, err := readHolder(ctx, store, slot.NodeID); err == nil && holder.Status == api.Purged {
			freed = append(freed, slot)
		}
	}
	_, changed, _ := g.change(ctx, store, func(now Group, items map[string]string) bool {
		for _, slot := range freed {
			delete(items, slotPrefix+slot.NodeID)
		}
		// After any other write, the node may have come back and claimed anew.
		return len(freed) > 0 && now.index == g.index
	})
	if !changed {
		return nil
	}
	return freed
}

// sample picks at most so many, by chance.
func sample[T any](all []T, most int) []T {
	if len(all) <= most {
		return all
	}
	all = slices.Clone(all)
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:most]
}
