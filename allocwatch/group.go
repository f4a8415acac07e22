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
	FailedTGAllocs map[string]wireFailure
}

// wireFailure is why the scheduler could not place a group's allocations.
type wireFailure struct {
	// CoalescedFailures is how many it did not try after the first.
	CoalescedFailures                      int
	ConstraintFiltered, DimensionExhausted map[string]int
	QuotaExhausted                         []string
}

// Inquire reads the state of an allocation's task group across the cluster.
func (n *Node) Inquire(ctx context.Context, alloc drain.Alloc) (drain.Group, error) {
	group, _, err := n.inquire(ctx, alloc)
	return group, err
}

func (n *Node) inquire(ctx context.Context, alloc drain.Alloc) (group drain.Group, members []wireAlloc, err error) {
	job, members, err := n.readGroup(ctx, alloc)
	i := slices.IndexFunc(job.TaskGroups, func(g wireGroup) bool { return g.Name == alloc.Group })
	if group.Stopped = job.Stop || (len(job.TaskGroups) > 0 && i < 0); err != nil || group.Stopped {
		return group, nil, err
	}
	if i >= 0 {
		spec := job.TaskGroups[i]
		group.Pacing = &drain.Pacing{Count: spec.Count, MaxParallel: spec.Migrate.MaxParallel, MinHealthy: spec.Migrate.MinHealthyTime}
	}
	draining, err := n.ineligibleNodes(ctx, members)
	if err != nil {
		return drain.Group{}, nil, err
	}
	newest := map[string]*wireAlloc{}
	for i, member := range members {
		if old := newest[member.Name]; !member.DeploymentStatus.Canary && (old == nil || old.CreateIndex < member.CreateIndex) {
			newest[member.Name] = &members[i]
		}
	}
	for _, member := range members {
		_, ineligible := draining[member.NodeID]
		successor := member.NextAllocation
		if last := newest[member.Name]; successor == "" && last != nil && last.CreateIndex > member.CreateIndex {
			successor = last.ID
		}
		group.Members = append(group.Members, drain.Member{
			ID: member.ID, Marked: member.DesiredTransition.Migrate, Draining: draining[member.NodeID], Ineligible: ineligible,
			// Nomad's drainer counts one whose client is disconnected.
			Live:    member.live() || (member.DesiredStatus == api.AllocDesiredStatusRun && drain.Status(member.ClientStatus) == drain.Disconnected),
			Healthy: member.healthy(), Unhealthy: member.unhealthy(), Canary: member.DeploymentStatus.Canary,
			Down: member.ClientStatus != api.AllocClientStatusRunning, Successor: successor,
		})
	}
	group.Blocked, err = n.blockedReason(ctx, alloc)
	return group, members, err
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

// ineligibleNodes says of each whether it is draining, as this node is taken to be.
func (n *Node) ineligibleNodes(ctx context.Context, members []wireAlloc) (map[string]bool, error) {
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
	if failure, ok := evals[i].FailedTGAllocs[alloc.Group]; ok {
		return failure.String(), nil
	}
	return "", nil
}

func (failure wireFailure) String() string {
	// That only repeats the reason for which a like node was ruled out.
	delete(failure.ConstraintFiltered, "computed class ineligible")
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
		return "no eligible node is available"
	}
	return strings.Join(reasons, ", ")
}
