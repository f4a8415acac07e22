package fleet

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// forgetAfter is how long the news of a node that Nomad has dropped is kept at least.
const forgetAfter = 24 * time.Hour

// Groups reads every group. Nomad hides what a token may not list, so own, the node's
// group if there is one, is read in any case. That way a token without the right is refused.
func Groups(ctx context.Context, store port.Fleet, own string) ([]Group, error) {
	m, err := readAll(ctx, store, own)
	return m.groups(), err
}

// Status returns the slots and pauses of all [Groups], with what has become of each holder.
func Status(ctx context.Context, store port.Fleet, own string) (api.FleetSlots, error) {
	m, err := readAll(ctx, store, own)
	m.askAfterHolders(ctx, store, everything)
	return m.roll(), err
}

func readAll(ctx context.Context, store port.Fleet, own string) (*mirror, error) {
	m := &mirror{}
	listed, _, err := store.Entries(ctx, Prefix, 0, 0)
	if err == nil && (own != "" || len(listed) == 0) {
		// Whoever may read a variable may list it, so only the refusal is news.
		_, err = Read(ctx, store, cmp.Or(own, anyName))
	}
	if err == nil {
		err = m.update(ctx, store, listed, everything)
	}
	return m, err
}

// Survey is an idle agent's look at the roll. While nothing changes and no slot is held, a round is one request.
type Survey struct{ mirror }

// Round also frees the slots of drained nodes that were purged, and returns those.
func (s *Survey) Round(ctx context.Context, store port.Fleet) (roll api.FleetSlots, freed []Slot, err error) {
	listed, _, err := store.Entries(ctx, Prefix, 0, 0)
	if err == nil {
		err = s.update(ctx, store, listed, fewReads)
	}
	if err != nil {
		return roll, nil, err
	}
	s.askAfterHolders(ctx, store, fewReads)
	for _, group := range s.groups() {
		purged := slices.DeleteFunc(slices.Clone(group.Slots), func(slot Slot) bool { return s.holders[slot.NodeID].Status != api.Purged })
		freed = append(freed, group.freePurged(ctx, store, purged)...)
	}
	roll = s.roll()
	roll.Slots = slices.DeleteFunc(roll.Slots, func(slot Slot) bool {
		return slices.ContainsFunc(freed, func(f Slot) bool { return f.Group == slot.Group && f.NodeID == slot.NodeID })
	})
	return roll, freed, nil
}

// forgetPurged deletes the news of a few nodes that Nomad has dropped, which would pile up where hosts come and go.
// It lists a sixteenth of the fleet, by the first digit of the IDs.
func forgetPurged(ctx context.Context, store port.Fleet) error {
	listed, _, err := store.Entries(ctx, fmt.Sprintf("%s%x", api.NodesPrefix, rand.N(16)), 0, 0)
	if err != nil {
		return err
	}
	return forgetAmong(ctx, store, listed)
}

func forgetAmong(ctx context.Context, store port.Fleet, listed []port.Entry) error {
	for _, entry := range sample(slices.DeleteFunc(listed, func(e port.Entry) bool { return time.Since(e.Changed) < forgetAfter }), fewReads) {
		if holder, err := store.Holder(ctx, strings.TrimPrefix(entry.Path, api.NodesPrefix)); err != nil || holder.Status != api.Purged {
			continue
		}
		if err := store.Remove(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}
