package allocwatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/drain"
)

// This file reads a node's allocations one at a time, in place of a heavy list.

const (
	// The newest allocations are asked for in pages that grow by pageGrowth. A short one ends the servers' search soon.
	firstPage  = 4
	pageGrowth = 8
	lastPage   = 256
)

var errNeedsList = errors.New("only the whole list can tell")

// ReadScope is Read for some allocations. If it cannot show them all, it is Read.
func (n *Node) ReadScope(ctx context.Context, askedAt drain.Instant, prove bool, scope drain.Scope) (drain.View, error) {
	node, err := n.ReadNode(ctx)
	if err != nil {
		return drain.View{}, err
	}
	part := drain.Part{}
	var placed []drain.Ref
	if scope.PlacedAfter != 0 {
		placed, part.PlacedUpTo, err = n.placedAfter(ctx, scope.PlacedAfter)
	}
	if err == nil {
		placed = slices.DeleteFunc(placed, func(ref drain.Ref) bool { return scope.Known[ref.ID] })
		part.Allocs, err = n.readEach(ctx, slices.Concat(scope.Allocs, placed))
	}
	if err != nil {
		return n.Read(ctx, askedAt, prove)
	}
	return drain.View{AskedAt: askedAt, Node: &node, Part: &part}, nil
}

// placedAfter goes through the cluster's allocations from the newest, which has no jobs in its answer.
func (n *Node) placedAfter(ctx context.Context, after uint64) (placed []drain.Ref, upTo uint64, err error) {
	type stub struct {
		ID, Namespace, NodeID string
		CreateIndex           uint64
	}
	for size := firstPage; size <= lastPage; size *= pageGrowth {
		page, index, err := get[[]stub](ctx, n.client, needIn("*", "list allocations", "read-job"), "/v1/allocations", api.QueryOptions{
			Namespace: "*", Filter: "NodeID == " + literal(n.host.NodeID), Reverse: true, PerPage: int32(size), Params: map[string]string{"task_states": "false"},
		})
		if err != nil {
			return nil, 0, err
		}
		placed, upTo = nil, after
		for i, alloc := range page {
			if alloc.NodeID != n.host.NodeID || (i > 0 && alloc.CreateIndex > page[i-1].CreateIndex) {
				return nil, 0, errNeedsList
			} else if alloc.CreateIndex > after {
				placed, upTo = append(placed, drain.Ref{ID: alloc.ID, Namespace: alloc.Namespace}), max(upTo, alloc.CreateIndex)
			}
		}
		// An empty page is also what a token gets that may read nothing.
		if len(page) == 0 || index < after {
			break
		} else if len(placed) < size {
			return placed, upTo, nil
		}
	}
	return nil, 0, errNeedsList
}

// readEach gives those that it could read, with the first error.
func (n *Node) readEach(ctx context.Context, refs []drain.Ref) (allocs []drain.Alloc, err error) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(perWitness)
	for _, ref := range refs {
		group.Go(func() error {
			alloc, err := n.queryAlloc(ctx, ref.ID, api.QueryOptions{Namespace: ref.Namespace})
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				allocs = append(allocs, alloc)
			}
			return err
		})
	}
	err = group.Wait()
	return allocs, err
}

// Watch waits at most so long for an allocation to change. The part is empty if the servers do not show it.
func (n *Node) Watch(ctx context.Context, askedAt drain.Instant, alloc drain.Alloc, wait time.Duration) (drain.View, error) {
	options := api.QueryOptions{Namespace: alloc.Namespace}
	if wait > 0 {
		options.WaitIndex, options.WaitTime = alloc.Index, waitSince(n.began, wait)
	}
	now, err := n.queryAlloc(ctx, alloc.ID, options)
	if notFound(err) {
		return drain.View{AskedAt: askedAt, Part: &drain.Part{}}, nil
	}
	return drain.View{AskedAt: askedAt, Part: &drain.Part{Allocs: []drain.Alloc{now}}}, err
}

func (n *Node) queryAlloc(ctx context.Context, id string, options api.QueryOptions) (drain.Alloc, error) {
	wire, err := n.getAlloc(ctx, id, options)
	if err != nil {
		return drain.Alloc{}, err
	} else if wire.NodeID != n.host.NodeID || wire.Job.Type == "" {
		return drain.Alloc{}, errNeedsList
	}
	alloc := wire.reduce(n.host.MaxKillTimeout)
	n.users.note(alloc)
	return alloc, nil
}

// volumeUsers remembers which allocations may use a CSI volume, so that a heavy list need not be read to find them.
type volumeUsers struct {
	mu    sync.Mutex
	heavy bool
	refs  map[string]drain.Ref
}

func usesVolumes(alloc drain.Alloc) bool { return len(alloc.Volumes) > 0 && underWay(alloc.Status) }

func (u *volumeUsers) noteList(allocs []drain.Alloc, bytes int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.heavy, u.refs = bytes > heavyList, map[string]drain.Ref{}
	for _, alloc := range allocs {
		if usesVolumes(alloc) {
			u.refs[alloc.ID] = alloc.Ref()
		}
	}
}

func (u *volumeUsers) note(alloc drain.Alloc) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.refs, alloc.ID); u.heavy && usesVolumes(alloc) {
		u.refs[alloc.ID] = alloc.Ref()
	}
}

// readVolumeUsers gives at least those, afresh. One that it misses makes its mount a leftover until it is known.
func (n *Node) readVolumeUsers(ctx context.Context) ([]drain.Alloc, error) {
	n.users.mu.Lock()
	heavy, refs := n.users.heavy, slices.Collect(maps.Values(n.users.refs))
	n.users.mu.Unlock()
	if heavy {
		if allocs, err := n.readEach(ctx, refs); err == nil {
			return allocs, nil
		}
	}
	list, _, err := n.queryList(ctx, api.QueryOptions{})
	return list.Allocs, err
}
