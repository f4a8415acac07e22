package allocwatch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/surge"
)

// wireMeta is the one key of a job's or a group's meta that is decoded.
type wireMeta struct {
	Surge string `json:"drainhold_surge"`
}

// optsIn lets the group's word override the job's. A word that is neither true nor false counts, so that it gets reported.
func optsIn(job, group wireMeta) (asks bool, unfit string) {
	word := cmp.Or(group.Surge, job.Surge, "false")
	asks, err := strconv.ParseBool(word)
	if err != nil {
		return true, fmt.Sprintf(`its meta drainhold_surge is %.20q; write "true" or "false"`, word)
	}
	return asks, ""
}

type wireVersion struct {
	Version, CreateIndex, JobModifyIndex uint64
	SubmitTime                           int64
	Stop, Stable                         bool
	Meta                                 wireMeta
	TaskGroups                           []wireScalableGroup
}

type wireScalableGroup struct {
	Name    string
	Count   int
	Meta    wireMeta
	Scaling struct{ Max *int }
	Update  struct {
		MaxParallel    int
		MinHealthyTime time.Duration
	}
	Migrate       struct{ MinHealthyTime time.Duration }
	EphemeralDisk struct{ Migrate, Sticky bool }
	Volumes       map[string]struct {
		wireVolumeRequest
		AccessMode string
	}
}

type wireScaleStatus struct {
	TaskGroups map[string]struct {
		Events []struct {
			Time  int64
			Count *int
			Meta  struct {
				// An autoscaler's values are of any type, but this key is drainhold's.
				Mark string `json:"drainhold_surge"`
			}
		}
	}
}

// readScalable reads a job's versions before what explains them, and its allocations last.
func (n *Node) readScalable(ctx context.Context, ref drain.Ref) (surge.Job, error) {
	options := api.QueryOptions{Namespace: ref.Namespace}
	history, _, err := get[struct{ Versions []wireVersion }](ctx, n.client, needJob(ref.Namespace), jobPath(ref.Job, "/versions"), options)
	switch {
	case misrouted(err):
		return surge.Job{}, explainf(ErrUnsupported, "this version of Nomad cannot take the ID of job %s in a path", ref.Job)
	case n.reallyAbsent(ctx, err):
		return surge.Job{}, nil
	case err != nil || len(history.Versions) == 0:
		return surge.Job{}, cmp.Or(err, errNoAnswer)
	}
	newest := history.Versions[0]
	job := surge.Job{Created: newest.CreateIndex, Index: newest.JobModifyIndex, Groups: map[string]surge.Group{}}
	scalings, _, err := get[wireScaleStatus](ctx, n.client, needJob(ref.Namespace), jobPath(ref.Job, "/scale"), options)
	if err != nil {
		return surge.Job{}, err
	}
	deployments, err := listOfJob[wireOutcome](ctx, n.client, ref.Namespace, ref.Job, "/deployments")
	if err != nil {
		return surge.Job{}, err
	}
	deployments = slices.DeleteFunc(deployments, func(d wireOutcome) bool { return d.JobCreateIndex != job.Created })
	job.Deployment = stateOf(deployments, newest.Version)
	for _, version := range history.Versions {
		job.Versions = append(job.Versions, version.explained(scalings, deployments))
	}
	for _, spec := range newest.TaskGroups {
		job.Groups[spec.Name] = spec.reduce(newest.Meta)
	}
	return job, n.addInstances(ctx, ref, &job)
}

type wireOutcome struct {
	wireDeployment
	StatusDescription string
}

func stateOf(deployments []wireOutcome, version uint64) surge.Deployment {
	if len(deployments) == 0 {
		return surge.NoDeployment
	}
	latest := slices.MaxFunc(deployments, func(a, b wireOutcome) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	switch {
	case !slices.Contains([]string{api.DeploymentStatusSuccessful, api.DeploymentStatusFailed, api.DeploymentStatusCancelled}, latest.Status):
		return surge.Active
	case latest.JobVersion != version:
		return surge.NoDeployment
	case latest.Status == api.DeploymentStatusSuccessful:
		return surge.Succeeded
	}
	return surge.Failed
}

var rollback = regexp.MustCompile(`- rolling back to job version (\d+)$`)

// explained goes by the time, which a scaling gives both to its event and to its version.
func (v wireVersion) explained(scalings wireScaleStatus, deployments []wireOutcome) surge.Version {
	version := surge.Version{Number: v.Version, Stopped: v.Stop, Stable: v.Stable}
	for name, group := range scalings.TaskGroups {
		for _, event := range group.Events {
			if event.Count != nil && event.Time == v.SubmitTime {
				version.Scaled, version.Mark = name, event.Meta.Mark
			}
		}
	}
	for _, d := range deployments {
		if found := rollback.FindStringSubmatch(d.StatusDescription); found != nil && d.JobVersion+1 == v.Version {
			to, _ := strconv.ParseUint(found[1], 10, 64)
			version.RevertedTo = &to
		}
	}
	return version
}

func (g wireScalableGroup) reduce(jobMeta wireMeta) surge.Group {
	group := surge.Group{Count: g.Count, Max: g.Scaling.Max, MinHealthy: g.Update.MinHealthyTime}
	if g.Update.MaxParallel == 0 {
		// Without deployments, the client judges health by the migrate block.
		group.MinHealthy = g.Migrate.MinHealthyTime
	}
	group.OptedIn, group.Unfit = optsIn(jobMeta, g.Meta)
	group.Unfit = cmp.Or(group.Unfit, g.singleWriter())
	return group
}

// singleWriter names data that two instances cannot have at once.
func (g wireScalableGroup) singleWriter() string {
	for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
		switch v := g.Volumes[name]; {
		case v.PerAlloc || v.Sticky:
			return fmt.Sprintf("each instance has a volume %q of its own, and the extra one would have none", v.Source)
		case v.Type == "csi" && strings.HasPrefix(v.AccessMode, "single-node"):
			return fmt.Sprintf("volume %q can be used on only one node at a time (%s)", v.Source, v.AccessMode)
		case strings.HasSuffix(v.AccessMode, "single-writer") && !v.ReadOnly:
			return fmt.Sprintf("volume %q can have only one writer (%s)", v.Source, v.AccessMode)
		}
	}
	if g.EphemeralDisk.Sticky || g.EphemeralDisk.Migrate {
		return "it keeps data on its ephemeral disk, which the extra instance would lack"
	}
	return ""
}

func (n *Node) addInstances(ctx context.Context, ref drain.Ref, job *surge.Job) error {
	allocs, err := listOfJob[wireAlloc](ctx, n.client, ref.Namespace, ref.Job, "/allocations")
	if err != nil {
		return err
	}
	for _, a := range allocs {
		group, exists := job.Groups[a.TaskGroup]
		if !a.live() || !exists {
			continue
		}
		index, _ := strconv.Atoi(strings.TrimSuffix(a.Name[strings.LastIndexByte(a.Name, '[')+1:], "]"))
		group.Instances = append(group.Instances, surge.Instance{
			Node: a.NodeID, Index: index, Healthy: a.healthy() && a.ClientStatus == api.AllocClientStatusRunning, Unhealthy: a.unhealthy(), Leaving: a.DesiredTransition.Migrate,
		})
		job.Groups[a.TaskGroup], job.Outdated = group, job.Outdated || a.JobVersion != job.Versions[0].Number
	}
	for name, group := range job.Groups {
		if group.OptedIn && len(group.Instances) < group.Count {
			if group.Blocked, err = n.blockedReason(ctx, drain.Alloc{Namespace: ref.Namespace, Job: ref.Job, Group: name}); err != nil {
				return err
			}
			job.Groups[name] = group
		}
	}
	return nil
}
