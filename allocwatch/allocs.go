package allocwatch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// Read reads the node and then its allocations, so that the list holds all that
// was placed before the node's state. With prove it also finds out whether the
// list is whole.
func (n *Node) Read(ctx context.Context, askedAt drain.Instant, prove bool) (drain.View, error) {
	gap := ""
	if prove {
		gap = n.client.namespaceGap(ctx)
	}
	node, err := n.ReadNode(ctx)
	if err != nil {
		return drain.View{}, err
	}
	// A read that is under way began before the node was read.
	n.lists.Forget(ownList)
	whole, err := n.shareList(ctx, askedAt)
	if err != nil {
		return drain.View{}, err
	}
	list := whole.List
	if prove {
		// A policy may change between any two requests.
		if gap == "" {
			gap = n.client.namespaceGap(ctx)
		}
		if gap == "" {
			gap = n.omission(ctx, list)
		}
		list.Whole, list.Gap = gap == "", gap
	}
	return drain.View{AskedAt: askedAt, Node: &node, List: &list}, nil
}

const ownList = "allocations"

type sizedList struct {
	drain.List
	askedAt drain.Instant
	bytes   int64
}

// shareList reads the list, or joins a read that is under way. Nomad's client holds each answer whole in memory.
func (n *Node) shareList(ctx context.Context, askedAt drain.Instant) (sizedList, error) {
	shared, err, _ := n.lists.Do(ownList, func() (any, error) {
		list, bytes, err := n.queryList(ctx, api.QueryOptions{})
		return sizedList{list, askedAt, bytes}, err
	})
	list, _ := shared.(sizedList)
	return list, err
}

// queryList also gives the answer's size in bytes.
func (n *Node) queryList(ctx context.Context, options api.QueryOptions) (drain.List, int64, error) {
	var allocs []drain.Alloc
	answer, err := getEach(ctx, n.client, need{"list the node's allocations", "node:read"}, n.path("/allocations"), options, func(wire *wireAlloc) error {
		if wire.ID == "" {
			return errNoAnswer
		}
		allocs = append(allocs, wire.reduce(n.host.MaxKillTimeout))
		return nil
	})
	if err != nil {
		return drain.List{}, 0, err
	}
	n.users.noteList(allocs, answer.bytes)
	return drain.List{Index: answer.index, Allocs: allocs}, answer.bytes, nil
}

// omission asks for each allocation that has a directory here but is not in the
// list. Absence lets drainhold stop containers, so it takes two answers.
func (n *Node) omission(ctx context.Context, list drain.List) string {
	// The roll's own witness reports a directory that cannot be read.
	present, _ := n.directories()
	listed := idsOf(list.Allocs)
	unlisted := n.client.collected.unsettled(slices.DeleteFunc(present, func(id string) bool { return listed[id] }))
	doubts := askEach(ctx, unlisted, func(ctx context.Context, stranger drain.Alloc) ([]drain.Leftover, error) {
		alloc, err := n.readAlloc(ctx, "", stranger.ID)
		switch {
		case n.reallyAbsent(ctx, err):
			n.client.collected.add(stranger.ID)
			return nil, nil
		case err == nil && alloc.NodeID == n.host.NodeID:
			err = fmt.Errorf("the list lacked allocation %s, which the servers have", drain.ShortID(stranger.ID))
		}
		return nil, err
	}).Doubts
	if len(doubts) == 0 {
		return ""
	}
	return doubts[slices.Min(slices.Collect(maps.Keys(doubts)))]
}

// collected remembers the directories whose allocations the servers have dropped.
// There can be more of them than one call has time to ask about.
type collected struct {
	mu  sync.Mutex
	ids map[string]bool
}

// unsettled gives those still to ask about, and forgets all that are not named.
func (c *collected) unsettled(ids []string) (open []drain.Alloc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := map[string]bool{}
	for _, id := range ids {
		if c.ids[id] {
			kept[id] = true
		} else {
			open = append(open, drain.Alloc{ID: id})
		}
	}
	c.ids = kept
	return open
}

func (c *collected) add(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids[id] = true
}

func idsOf(allocs []drain.Alloc) map[string]bool {
	ids := make(map[string]bool, len(allocs))
	for _, alloc := range allocs {
		ids[alloc.ID] = true
	}
	return ids
}

func (n *Node) readAlloc(ctx context.Context, namespace, id string) (wireAlloc, error) {
	return n.getAlloc(ctx, id, api.QueryOptions{Namespace: namespace})
}

func (n *Node) getAlloc(ctx context.Context, id string, options api.QueryOptions) (wireAlloc, error) {
	alloc, _, err := get[wireAlloc](ctx, n.client, needIn(options.Namespace, "read an allocation", "read-job"), "/v1/allocation/"+segment(id), options)
	if err == nil && alloc.ID != id {
		err = errNoAnswer
	}
	return alloc, err
}

// Elsewhere reports whether the servers have an allocation on another node.
func (n *Node) Elsewhere(ctx context.Context, allocID string) (bool, error) {
	alloc, err := n.readAlloc(ctx, "", allocID)
	if n.reallyAbsent(ctx, err) {
		return false, nil
	}
	return err == nil && alloc.NodeID != n.host.NodeID, err
}

// reallyAbsent reports whether an error is a 404 that means what it says. An
// exiting agent answers 404 too, but then it cannot answer again.
func (n *Node) reallyAbsent(ctx context.Context, err error) bool {
	if !notFound(err) {
		return false
	}
	_, _, err = n.readNode(ctx, api.QueryOptions{})
	return err == nil
}

// Stop asks Nomad to stop an allocation. It is a plain stop, so that batch work
// runs again elsewhere whatever its reschedule policy.
func (n *Node) Stop(ctx context.Context, alloc drain.Alloc) error { return n.stop(ctx, alloc, "") }

// StopWithoutDelay also leaves out its shutdown_delay, or ends one that has begun.
func (n *Node) StopWithoutDelay(ctx context.Context, alloc drain.Alloc) error {
	return n.stop(ctx, alloc, "?no_shutdown_delay=true")
}

func (n *Node) stop(ctx context.Context, alloc drain.Alloc, query string) error {
	return put(ctx, n.client, needIn(alloc.Namespace, "stop an allocation", "alloc-lifecycle"),
		"/v1/allocation/"+segment(alloc.ID)+"/stop"+query, alloc.Namespace, struct{}{})
}

// Evaluate asks the scheduler to look at a job again.
func (n *Node) Evaluate(ctx context.Context, job drain.Ref) error {
	err := put(ctx, n.client, needIn(job.Namespace, "evaluate a job", "submit-job"),
		jobPath(job.Job, "/evaluate"), job.Namespace, api.JobEvaluateRequest{JobID: job.Job})
	if misrouted(err) {
		return explainf(ErrUnsupported, "job %q cannot be evaluated, because this version of Nomad cannot take its ID in a path", job.Job).WithCure("submit the job again")
	}
	return err
}
