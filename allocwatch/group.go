package allocwatch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

type wireEval struct {
	Status         string
	CreateIndex    uint64
	FailedTGAllocs map[string]struct {
		NodesEvaluated                         int
		ConstraintFiltered, DimensionExhausted map[string]int
		QuotaExhausted                         []string
	}
}

// Inquire reads the state of an allocation's task group across the cluster.
func (n *Node) Inquire(ctx context.Context, alloc drain.Alloc) (drain.Group, error) {
	job, members, err := n.readGroup(ctx, alloc)
	removed := len(job.TaskGroups) > 0 && !slices.ContainsFunc(job.TaskGroups, func(g wireGroup) bool { return g.Name == alloc.Group })
	if err != nil || job.Stop || removed {
		return drain.Group{Stopped: job.Stop || removed}, err
	}
	draining, err := n.drainingNodes(ctx, members)
	if err != nil {
		return drain.Group{}, err
	}
	var group drain.Group
	for _, member := range members {
		group.Members = append(group.Members, drain.Member{
			ID: member.ID, Live: member.live(), Marked: member.DesiredTransition.Migrate, Draining: draining[member.NodeID],
			Healthy:   member.healthy(),
			Unhealthy: member.unhealthy(),
		})
	}
	group.Blocked, err = n.blockedReason(ctx, alloc)
	return group, err
}

// readGroup reads a job and one group's allocations. A purged job reads as stopped.
func (n *Node) readGroup(ctx context.Context, alloc drain.Alloc) (wireJob, []wireAlloc, error) {
	job, err := n.readJob(ctx, alloc.Namespace, alloc.Job)
	if err != nil || job.Stop {
		return job, nil, err
	}
	members, err := listOfJob[wireAlloc](ctx, n.client, alloc.Namespace, alloc.Job, "/allocations")
	return job, slices.DeleteFunc(members, func(m wireAlloc) bool { return m.TaskGroup != alloc.Group }), err
}

func (n *Node) drainingNodes(ctx context.Context, members []wireAlloc) (map[string]bool, error) {
	draining := map[string]bool{n.host.NodeID: true}
	if !slices.ContainsFunc(members, func(m wireAlloc) bool { return m.live() && m.NodeID != n.host.NodeID }) {
		return draining, nil
	}
	type stub struct {
		ID    string
		Drain bool
	}
	// A draining node is ineligible. This filter, unlike
	// one on the drain itself, means the same to every version.
	options := api.QueryOptions{Filter: `SchedulingEligibility == "ineligible"`}
	_, err := getEach(ctx, n.client, need{"list nodes", "node:read"}, "/v1/nodes", options, func(node *stub) error {
		draining[node.ID] = draining[node.ID] || node.Drain
		return nil
	})
	return draining, err
}

func (n *Node) blockedReason(ctx context.Context, alloc drain.Alloc) (string, error) {
	evals, err := listOfJob[wireEval](ctx, n.client, alloc.Namespace, alloc.Job, "/evaluations")
	if err != nil || !slices.ContainsFunc(evals, func(e wireEval) bool { return e.Status == api.EvalStatusBlocked }) {
		return "", err
	}
	// Older versions keep the reason on the evaluation that caused the blocked one.
	slices.SortFunc(evals, func(a, b wireEval) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	i := slices.IndexFunc(evals, func(e wireEval) bool { return len(e.FailedTGAllocs) > 0 })
	if i < 0 {
		return "", nil
	}
	failure, ok := evals[i].FailedTGAllocs[alloc.Group]
	if !ok {
		return "", nil
	}
	var reasons []string
	for _, name := range slices.Sorted(maps.Keys(failure.DimensionExhausted)) {
		reasons = append(reasons, fmt.Sprintf("%s is exhausted on %d node(s)", name, failure.DimensionExhausted[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(failure.ConstraintFiltered)) {
		reasons = append(reasons, fmt.Sprintf("constraint %q rules out %d node(s)", name, failure.ConstraintFiltered[name]))
	}
	for _, name := range failure.QuotaExhausted {
		reasons = append(reasons, "quota limit "+name+" is reached")
	}
	if len(reasons) == 0 {
		return "no eligible node is available", nil
	}
	return strings.Join(reasons, ", "), nil
}
