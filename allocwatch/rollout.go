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

// rollout reads the deployment by which the scheduler goes for a service's group.
func (n *Node) rollout(ctx context.Context, alloc drain.Alloc, job wireJob) (drain.Rollout, error) {
	deployments, err := listOfJob[wireDeployment](ctx, n.client, alloc.Namespace, alloc.Job, "/deployments")
	if err != nil || len(deployments) == 0 {
		return "", err
	}
	latest := slices.MaxFunc(deployments, func(a, b wireDeployment) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	switch group := latest.TaskGroups[alloc.Group]; {
	case latest.JobCreateIndex != job.CreateIndex || latest.JobVersion != job.Version:
	case latest.Status == api.DeploymentStatusFailed, latest.Status == api.DeploymentStatusPaused:
		return drain.RolloutHalted, nil
	case latest.Status == api.DeploymentStatusRunning && group.DesiredCanaries > 0 && !group.Promoted:
		return drain.RolloutCanary, nil
	}
	return "", nil
}

// planAsItRuns is plan for the version of the job that an allocation here runs. Until a
// newer one is promoted, Nomad places the replacement with that.
func (n *Node) planAsItRuns(ctx context.Context, alloc drain.Alloc, group drain.Group, here int) (drain.Room, error) {
	own, _, err := get[struct{ Job json.RawMessage }](ctx, n.client, needJob(alloc.Namespace), "/v1/allocation/"+alloc.ID, api.QueryOptions{Namespace: alloc.Namespace})
	if err != nil {
		return drain.Room{}, err
	}
	return n.plan(ctx, alloc, own.Job, group, here)
}
