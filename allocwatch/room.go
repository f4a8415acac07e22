package allocwatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// Foresee is Inquire, with whether the group's allocations on this node would fit on others.
// It asks Nomad's scheduler, which changes nothing. If it may not, it goes by the node list.
func (n *Node) Foresee(ctx context.Context, alloc drain.Alloc) (drain.Group, error) {
	group, spec, members, err := n.inquire(ctx, alloc)
	if err != nil || group.Stopped {
		return group, err
	}
	canarying := false
	if group.Service {
		if group.Rollout, canarying, err = n.rollout(ctx, alloc, spec, members); err != nil {
			return drain.Group{}, err
		}
	}
	if alloc.Surge {
		group.Surge = n.foreseeSurge(ctx, alloc)
	}
	// The whole job holds secrets. It goes back to Nomad, and nowhere else.
	job, err := getJob[json.RawMessage](ctx, n.client, alloc.Namespace, alloc.Job)
	if misrouted(err) {
		group.Room.Partial = "this version of Nomad cannot take the ID of job " + alloc.Job + " in a path"
		return group, nil
	} else if err != nil {
		return drain.Group{}, err
	}
	wants, err := newWants(job, alloc.Group, members, n.host.NodeID)
	if err != nil || len(wants.here) == 0 {
		return group, err
	}

	// The node list is left half of the time.
	planCtx := ctx
	if end, bounded := ctx.Deadline(); bounded {
		var cancel context.CancelFunc
		planCtx, cancel = context.WithTimeout(ctx, time.Until(end)/2)
		defer cancel()
	}
	var room drain.Room
	var planErr error
	// The newest version needs no room if it has no canary to place.
	if !canarying || group.Blocked != "" || slices.ContainsFunc(group.Members, func(m drain.Member) bool { return m.Live && m.Canary }) {
		room, planErr = n.plan(planCtx, alloc, job, group, len(wants.here))
	}
	if planErr == nil && room.Lack == "" && canarying {
		room, planErr = n.planAsItRuns(planCtx, alloc, group, len(wants.here))
	}
	if planErr != nil || room.Lack != "" {
		listed, err := n.roomByNodeList(ctx, wants)
		if planErr != nil && err != nil {
			return drain.Group{}, err
		}
		if room.MayCome = listed.MayCome; planErr != nil {
			room, room.Partial = listed, whyUnplanned(planErr, alloc)
		}
	}
	if wants.distinct() {
		// Nothing says which of them would fit.
		room.Places = 0
	}
	group.Room = room
	return group, nil
}

// whyUnplanned does not quote Nomad, whose answer may quote the job.
func whyUnplanned(err error, alloc drain.Alloc) string {
	switch status := statusOf(err); {
	case errors.Is(err, drain.ErrRefused):
		return "the token may not plan jobs; add the policy nomad-drainhold-plan-job.hcl, or before Nomad 1.11.2 nomad-drainhold-submit-job.hcl"
	case status != 0:
		return fmt.Sprintf("Nomad answered %d when asked to plan job %s; see `nomad job plan`", status, alloc.Job)
	}
	return "Nomad's scheduler did not answer in time"
}

// plan has the scheduler try the job as it is, but with this node ruled out.
func (n *Node) plan(ctx context.Context, alloc drain.Alloc, job json.RawMessage, group drain.Group, here int) (drain.Room, error) {
	// A new version ends the canaries, which frees their room. So as many others are asked for.
	live, canaries := 0, 0
	for _, member := range group.Members {
		if member.Live {
			live++
		}
		if member.Live && member.Canary {
			canaries++
		}
	}
	elsewhere := wireConstraint{LTarget: "${node.unique.id}", Operand: "!=", RTarget: n.host.NodeID}
	changed, err := constrained(job, elsewhere, alloc.Group, live)
	if err != nil {
		return drain.Room{}, err
	}
	var reply struct {
		JobModifyIndex uint64
		FailedTGAllocs map[string]wireFailure
		Annotations    struct {
			DesiredTGUpdates map[string]struct{ Place int }
		}
	}
	err = n.client.do(ctx, needIn(alloc.Namespace, "plan a job", "plan-job"), func(client *api.Client, token string) error {
		options := &api.WriteOptions{AuthToken: token, Namespace: alloc.Namespace}
		_, err := client.Raw().Write(jobPath(alloc.Job, "/plan"), struct{ Job object }{changed}, &reply, options.WithContext(ctx))
		return err
	})
	failure, failed := reply.FailedTGAllocs[alloc.Group]
	// New allocations, such as reruns of finished batch work, are tried after those that must move.
	added := max(0, reply.Annotations.DesiredTGUpdates[alloc.Group].Place-canaries)
	short := min(here, failure.CoalescedFailures+1-added)
	switch {
	case err == nil && reply.JobModifyIndex == 0:
		return drain.Room{}, errNoAnswer
	case err != nil || !failed || short <= 0:
		return drain.Room{}, err
	}
	delete(failure.ConstraintFiltered, elsewhere.String())
	return drain.Room{Lack: failure.String(), Places: here - short}, nil
}

// object passes on the fields that it does not change as they are, whatever Nomad's version.
type object = map[string]json.RawMessage

// constrained adds a constraint to a job, gives one group at least a count, and has all
// its allocations updated at once.
func constrained(job json.RawMessage, constraint wireConstraint, name string, count int) (object, error) {
	var whole object
	var spec wireJob
	var parts struct {
		Constraints []wireConstraint
		TaskGroups  []object
	}
	if err := errors.Join(json.Unmarshal(job, &whole), json.Unmarshal(job, &parts), json.Unmarshal(job, &spec)); err != nil || len(parts.TaskGroups) == 0 {
		return nil, errNoAnswer
	}
	// Nomad takes a payload only with a dispatch.
	delete(whole, "Payload")
	delete(whole, "Update")
	for i, group := range parts.TaskGroups {
		if drain.JobType(spec.Type) == drain.Service {
			group["Update"] = json.RawMessage(`{"MaxParallel":0,"Canary":0}`)
		}
		if spec.TaskGroups[i].Name == name && spec.TaskGroups[i].Count < count {
			group["Count"] = json.RawMessage(strconv.Itoa(count))
			delete(group, "Scaling")
		}
	}
	var constraintsErr, groupsErr error
	whole["Constraints"], constraintsErr = json.Marshal(slices.Concat(parts.Constraints, []wireConstraint{constraint}))
	whole["TaskGroups"], groupsErr = json.Marshal(parts.TaskGroups)
	return whole, errors.Join(constraintsErr, groupsErr)
}
