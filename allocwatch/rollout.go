package allocwatch

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

type wireDeployment struct {
	Status                                  string
	CreateIndex, JobCreateIndex, JobVersion uint64
	TaskGroups                              map[string]struct {
		DesiredCanaries int
		Promoted        bool
	}
}

// rollout reads the deployment by which the scheduler goes for a service's group. While that
// has canaries to promote, Nomad replaces any other allocation with the version that it runs.
func (n *Node) rollout(ctx context.Context, alloc drain.Alloc, job wireJob, members []wireAlloc) (_ drain.Rollout, canarying bool, _ error) {
	deployments, err := listOfJob[wireDeployment](ctx, n.client, alloc.Namespace, alloc.Job, "/deployments")
	if err != nil || len(deployments) == 0 {
		return "", false, err
	}
	latest := slices.MaxFunc(deployments, func(a, b wireDeployment) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	group := latest.TaskGroups[alloc.Group]
	canarying = group.DesiredCanaries > 0 && !group.Promoted
	halted := latest.Status == api.DeploymentStatusFailed || latest.Status == api.DeploymentStatusPaused
	outdatedHere := slices.ContainsFunc(members, func(m wireAlloc) bool { return m.NodeID == n.host.NodeID && m.live() && m.JobVersion < job.Version })
	switch {
	case latest.JobCreateIndex != job.CreateIndex || latest.JobVersion != job.Version:
	case halted && !canarying && outdatedHere:
		return drain.RolloutPartway, false, nil
	case halted:
		return drain.RolloutHalted, canarying, nil
	case latest.Status == api.DeploymentStatusRunning && canarying:
		return drain.RolloutCanary, true, nil
	}
	return "", false, nil
}

// planAsItRuns is plan for the version of the job that an allocation here runs.
func (n *Node) planAsItRuns(ctx context.Context, alloc drain.Alloc, group drain.Group, here int) (drain.Room, error) {
	own, _, err := get[struct{ Job json.RawMessage }](ctx, n.client, needJob(alloc.Namespace), "/v1/allocation/"+alloc.ID, api.QueryOptions{Namespace: alloc.Namespace})
	if err != nil {
		return drain.Room{}, err
	}
	return n.plan(ctx, alloc, own.Job, group, here)
}
