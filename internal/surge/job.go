package surge

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Job is the little that a surge needs to know of a job.
type Job struct {
	// Created tells it from a purged job of the same name, and is zero if there is none.
	// Index changes with each version.
	Created, Index uint64
	// Versions are those that Nomad still has, newest first.
	Versions []Version
	// Deployment is the newest one's state, unless that has ended and was of an older version.
	Deployment Deployment
	// Outdated is set while a live allocation runs an older version.
	Outdated bool
	Groups   map[string]Group
	// Refusal is why this node could scale no job here. It is only looked for on request.
	Refusal string
}

// Deployment is the state of one.
type Deployment int

// The states.
const (
	NoDeployment Deployment = iota
	Active                  // Nomad refuses to scale the job
	Succeeded
	Failed
)

// Version is one version of a job, and where it came from.
type Version struct {
	Number uint64
	// Stable is set if a failed deployment may be rolled back to it.
	Stopped, Stable bool
	// Scaled is the group whose scaling made it, and Mark that scaling's, if it was drainhold's.
	Scaled, Mark string
	// RevertedTo is set if Nomad made it by rolling a failed deployment back.
	RevertedTo *uint64
}

// Group is one of a job's task groups.
type Group struct {
	OptedIn bool
	Count   int
	// Max is that of its scaling block, if it has one.
	Max *int
	// Unfit is why its specification rules a surge out.
	Unfit      string
	MinHealthy time.Duration
	// Instances are its live allocations, and Blocked is why the scheduler cannot place another.
	Instances []Instance
	Blocked   string
}

// Instance is a live allocation.
type Instance struct {
	Node string
	// Index is the number in its name. Scaling down stops the highest.
	Index              int
	Healthy, Unhealthy bool
	// Leaving is set if it is marked for migration.
	Leaving bool
}

func (j Job) current() Version {
	if len(j.Versions) == 0 {
		return Version{}
	}
	return j.Versions[0]
}

func (j Job) gone() bool { return j.Created == 0 || j.current().Stopped }

// atRest reports whether the scheduler is done with the newest version. It makes the deployment a moment after it.
func (j Job) atRest() bool {
	return j.Deployment != Active && (j.gone() || !j.Outdated || j.Deployment != NoDeployment)
}

// Obstacle says why a group cannot be surged. What only another surge causes is none: that is waited for.
func (j Job) Obstacle(name string, underWay Intent) string {
	g, exists := j.Groups[name]
	passing := underWay.exists() && (j.current().Mark != "" || j.carries(underWay))
	if passing && underWay.Group == name {
		g.Count = underWay.From
	}
	switch {
	case j.gone() || !exists:
		return "its job has been stopped, or no longer has the group"
	case j.Refusal != "" || g.Unfit != "":
		return cmp.Or(g.Unfit, j.Refusal)
	case !g.OptedIn:
		return "the job's newest version does not set drainhold_surge"
	case g.Count == 0:
		return "its group has been scaled to 0"
	case g.Max != nil && g.Count >= *g.Max:
		return fmt.Sprintf("its scaling block has max = %d; raise that to %d", *g.Max, g.Count+1)
	case (passing && j.Deployment != Failed) || j.deploysOurScaling():
		return ""
	case j.Deployment == Active:
		return "its job has a deployment in progress, during which Nomad refuses to scale; let that end first"
	case j.Deployment == Failed || j.Outdated:
		return "its job's last deployment has not succeeded on every instance, and scaling would start it again; deploy or revert the job first"
	case j.anyUnhealthy():
		return "its job has an unhealthy instance, which would fail the scaling's deployment"
	}
	return ""
}

// deploysOurScaling reports whether a surge's own deployment is under way. An undo's can outlast the intent.
func (j Job) deploysOurScaling() bool { return j.Deployment == Active && j.current().Mark != "" }

func (j Job) anyUnhealthy() bool {
	for _, g := range j.Groups {
		if g.count(func(i Instance) bool { return i.Unhealthy }) > 0 {
			return true
		}
	}
	return false
}

// carries reports whether the group's count is one too high because of this intent, and of nobody's wish.
func (j Job) carries(in Intent) bool {
	return j.Created == in.Created && j.Groups[in.Group].Count == in.From+1 && j.inherits(j.current().Number, in)
}

// doneWith reports whether a count that is its owner's will stay so. A rollback would bring the surge's back
// for as long as a version with that count is the newest stable one.
func (j Job) doneWith(in Intent) bool {
	i := slices.IndexFunc(j.Versions, func(v Version) bool { return v.Stable })
	return j.atRest() && (i < 0 || !j.inherits(j.Versions[i].Number, in))
}

// inherits reports whether a version has its count from the intent's scaling. A version that
// someone has submitted never has: nothing tells a count that they chose from one that they copied.
func (j Job) inherits(number uint64, in Intent) bool {
	if number <= in.Version {
		return false
	} else if number == in.Version+1 && in.Raised {
		return true
	}
	i := slices.IndexFunc(j.Versions, func(v Version) bool { return v.Number == number })
	if i < 0 {
		return false
	}
	switch v := j.Versions[i]; {
	case v.RevertedTo != nil:
		return *v.RevertedTo < number && j.inherits(*v.RevertedTo, in)
	case v.Scaled == in.Group:
		return v.Mark == in.raiseMark()
	case v.Scaled != "" || v.Stopped:
		return j.inherits(number-1, in)
	}
	return false
}

func (g Group) count(picks func(Instance) bool) (n int) {
	for _, instance := range g.Instances {
		if picks(instance) {
			n++
		}
	}
	return n
}

func (i Instance) serves() bool { return i.Healthy && !i.Leaving }

// canSpareOne reports whether scaling down leaves as many healthy instances as the owner wants, or as there are.
func (g Group) canSpareOne(wanted int) bool {
	if len(g.Instances) <= wanted {
		return true
	}
	if g.count(func(i Instance) bool { return i.Leaving }) > 0 {
		return false
	}
	last := slices.MaxFunc(g.Instances, func(a, b Instance) int { return cmp.Compare(a.Index, b.Index) }).Index
	return g.count(Instance.serves) > wanted || g.count(func(i Instance) bool { return i.Index == last && i.serves() }) == 0
}
