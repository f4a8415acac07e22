package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// allPrefix covers the slots and the news in one list.
	allPrefix = "drainhold/"
	// anyName is read only to be refused, and the refusal then names the path to grant.
	anyName = "*"

	// A watch's lists block for listWait, and are asked for at most every listGap.
	listWait = 20 * time.Second
	listGap  = time.Second
	// listTimeout is what a list may take beyond its wait, and readsTimeout all the reads that follow it.
	listTimeout  = 20 * time.Second
	readsTimeout = 2 * time.Minute
	// holdersEvery is how often a watch asks after the slots' holders, while no node changes.
	holdersEvery = time.Minute
)

// Filter picks nodes. An empty list lets any pass.
type Filter struct{ Pools, Datacenters, Classes []string }

func (f Filter) passes(n api.FleetNode) bool {
	among := func(wanted []string, value string) bool { return len(wanted) == 0 || slices.Contains(wanted, value) }
	return among(f.Pools, cmp.Or(n.Pool, "default")) && among(f.Datacenters, n.Datacenter) && among(f.Classes, n.Class)
}

// Board puts Nomad's list of nodes and their news together.
type Board struct {
	Store  port.Fleet
	Filter Filter

	mirror
	nodes     listing[api.FleetNode]
	entries   listing[port.Entry]
	holdersAt time.Time
}

// listing is the last answer to a list, and why there is none newer.
type listing[T any] struct {
	all   []T
	index uint64
	err   error
}

type lister[T any] func(ctx context.Context, past uint64, wait time.Duration) ([]T, uint64, error)

func (l listing[T]) next(ctx context.Context, list lister[T]) listing[T] {
	past, wait := l.index, listWait
	if l.err != nil || past == 0 {
		past, wait = 0, 0
	}
	ctx, cancel := context.WithTimeout(ctx, wait+listTimeout)
	defer cancel()
	all, index, err := list(ctx, past, wait)
	if err != nil {
		return listing[T]{l.all, l.index, err}
	}
	return listing[T]{all: all, index: index}
}

func (l listing[T]) follow(ctx context.Context, list lister[T], to chan<- listing[T]) {
	for bootclock.Sleep(ctx, listGap) == nil {
		l = l.next(ctx, list)
		select {
		case to <- l:
		case <-ctx.Done():
		}
	}
}

func (b *Board) listEntries(ctx context.Context, past uint64, wait time.Duration) ([]port.Entry, uint64, error) {
	return b.Store.Entries(ctx, allPrefix, past, wait)
}

// Read returns the fleet as it is now.
func (b *Board) Read(ctx context.Context) (api.FleetNodes, error) {
	var lists sync.WaitGroup
	lists.Go(func() { b.nodes = b.nodes.next(ctx, b.Store.Nodes) })
	b.entries = b.entries.next(ctx, b.listEntries)
	lists.Wait()
	err := b.catchUp(ctx)
	// To a token without the right, no node would seem to have drainhold, and no roll to be paused.
	for _, prefix := range []string{api.NodesPrefix, Prefix} {
		if err == nil && !slices.ContainsFunc(b.entries.all, func(e port.Entry) bool { return strings.HasPrefix(e.Path, prefix) }) {
			ctx, cancel := context.WithTimeout(ctx, listTimeout)
			_, _, err = b.Store.Read(ctx, prefix+anyName, 0, 0)
			cancel()
		}
	}
	return b.view(), err
}

// Watch follows a [Board.Read], and shows the fleet at each answer until show fails or the context ends.
func (b *Board) Watch(ctx context.Context, show func(api.FleetNodes) error) {
	var lists sync.WaitGroup
	defer lists.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nodes, entries := make(chan listing[api.FleetNode]), make(chan listing[port.Entry])
	firstNodes, firstEntries := b.nodes, b.entries
	lists.Go(func() { firstNodes.follow(ctx, b.Store.Nodes, nodes) })
	lists.Go(func() { firstEntries.follow(ctx, b.listEntries, entries) })
	for {
		select {
		case next := <-nodes:
			if next.index != b.nodes.index {
				b.holdersAt = time.Time{}
			}
			b.nodes = next
		case b.entries = <-entries:
		case <-ctx.Done():
			return
		}
		err := b.catchUp(ctx)
		fleet := b.view()
		if err != nil {
			fleet.Problem = err.Error()
		}
		if ctx.Err() != nil || show(fleet) != nil {
			return
		}
	}
}

// catchUp reads the groups, and the news of the nodes that are shown.
func (b *Board) catchUp(ctx context.Context) error {
	if err := cmp.Or(b.nodes.err, b.entries.err); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readsTimeout)
	defer cancel()
	shown := map[string]bool{}
	for _, node := range b.nodes.all {
		shown[api.NodesPrefix+node.ID] = b.Filter.passes(node)
	}
	wanted := slices.DeleteFunc(slices.Clone(b.entries.all), func(e port.Entry) bool { return !shown[e.Path] && !strings.HasPrefix(e.Path, Prefix) })
	if err := b.update(ctx, b.Store, wanted, everything); err != nil {
		return err
	}
	if time.Since(b.holdersAt) >= holdersEvery {
		b.askAfterHolders(ctx, b.Store, everything)
		b.holdersAt = time.Now()
	}
	return nil
}

func (b *Board) view() api.FleetNodes {
	roll := b.roll()
	fleet := api.FleetNodes{At: time.Now().UTC(), Nodes: []api.FleetNode{}, Slots: roll.Slots, Pauses: roll.Pauses}
	purposes := map[string]string{}
	for _, slot := range roll.Slots {
		purposes[slot.NodeID] = cmp.Or(slot.Purpose, "unknown")
	}
	for _, node := range b.nodes.all {
		if !b.Filter.passes(node) {
			continue
		}
		if c, published := b.copies[api.NodesPrefix+node.ID]; published {
			if node.News = new(api.News); json.Unmarshal([]byte(c.items[newsKey]), node.News) != nil || node.News.State == "" {
				node.News = &api.News{State: "unreadable"}
			}
			node.NewsAt, node.Old = c.Changed, fleet.At.Sub(c.Changed) > oldAfter || outOfTouch(node.Status)
		}
		node.HoldsSlot = purposes[node.ID]
		fleet.Nodes = append(fleet.Nodes, node)
	}
	slices.SortFunc(fleet.Nodes, func(a, b api.FleetNode) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return fleet
}
