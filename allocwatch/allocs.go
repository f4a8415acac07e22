package allocwatch

import (
	"context"
	"fmt"
	"net/url"
	"slices"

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
	list, err := n.queryList(ctx, api.QueryOptions{})
	if err != nil {
		return drain.View{}, err
	}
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

func (n *Node) queryList(ctx context.Context, options api.QueryOptions) (drain.List, error) {
	var allocs []drain.Alloc
	index, err := getEach(ctx, n.client, need{"list the node's allocations", "node:read"}, n.path("/allocations"), options, func(wire *wireAlloc) error {
		if wire.ID == "" {
			return errNoAnswer
		}
		allocs = append(allocs, wire.reduce(n.host.MaxKillTimeout))
		return nil
	})
	if err != nil {
		return drain.List{}, err
	}
	return drain.List{Index: index, Allocs: allocs}, nil
}

// omission asks for each allocation that has a directory here but is not in the
// list. Absence lets drainhold stop containers, so it takes two answers.
func (n *Node) omission(ctx context.Context, list drain.List) string {
	present, _ := n.directories()
	for _, id := range present {
		if slices.ContainsFunc(list.Allocs, func(a drain.Alloc) bool { return a.ID == id }) {
			continue
		}
		alloc, err := n.readAlloc(ctx, "", id)
		switch {
		case notFound(err):
		case err != nil:
			return err.Error()
		case alloc.NodeID == n.host.NodeID:
			return fmt.Sprintf("the list lacked allocation %s, which the servers have", drain.ShortID(id))
		}
	}
	return ""
}

func (n *Node) readAlloc(ctx context.Context, namespace, id string) (wireAlloc, error) {
	alloc, _, err := get[wireAlloc](ctx, n.client, needIn(namespace, "read an allocation", "read-job"),
		"/v1/allocation/"+url.PathEscape(id), api.QueryOptions{Namespace: namespace})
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
func (n *Node) Stop(ctx context.Context, alloc drain.Alloc) error {
	return put(ctx, n.client, needIn(alloc.Namespace, "stop an allocation", "alloc-lifecycle"),
		"/v1/allocation/"+url.PathEscape(alloc.ID)+"/stop", alloc.Namespace, struct{}{})
}

// Evaluate asks the scheduler to look at a job again.
func (n *Node) Evaluate(ctx context.Context, job drain.Ref) error {
	return put(ctx, n.client, needIn(job.Namespace, "evaluate a job", "submit-job"),
		jobPath(job.Job, "/evaluate"), job.Namespace, api.JobEvaluateRequest{JobID: job.Job})
}

func jobPath(job, tail string) string { return "/v1/job/" + url.PathEscape(job) + tail }
