package lab

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Submit runs jobs wherever Nomad likes. It waits until all their main tasks have started and
// services are deployed, and returns the allocations in the order of the jobs.
func (l *Lab) Submit(jobs ...Job) []*nomad.Allocation {
	l.Helper()
	eligible, withDocker := 0, 0
	for _, node := range l.nodes {
		if info := node.Info(); info.Status == nomad.NodeStatusReady && info.SchedulingEligibility == nomad.NodeSchedulingEligible {
			eligible++
			if node.Docker != nil {
				withDocker++
			}
		}
	}
	var runs []jobRun
	for _, job := range jobs {
		job.Driver = cmp.Or(job.Driver, defaultDriver(withDocker > 0))
		run := jobRun{spec: l.Spec(job)}
		if job.isOnEveryNode() {
			run.nodes = eligible
			if usesDocker(run.spec) {
				run.nodes = withDocker
			}
		}
		runs = append(runs, run)
	}
	return l.runJobs(runs)
}

// Place is Submit for jobs that must start on this node. Service and batch jobs are free to move
// afterwards: the other nodes are only ineligible for the moment. System jobs stay tied to it.
func (n *Node) Place(jobs ...Job) []*nomad.Allocation {
	l := n.lab
	l.Helper()
	var runs []jobRun
	for _, job := range jobs {
		job.Driver = cmp.Or(job.Driver, defaultDriver(n.Docker != nil))
		run := jobRun{spec: l.Spec(job)}
		if job.isOnEveryNode() {
			run.spec.Constrain(nomad.NewConstraint("${node.unique.name}", "=", n.Name))
			run.nodes = 1
		}
		runs = append(runs, run)
	}

	others := slices.DeleteFunc(slices.Clone(l.nodes), func(other *Node) bool { return other == n || !other.Eligible() })
	setEligible := func(eligible bool) {
		l.Helper()
		for _, other := range others {
			_, err := l.anyServer().Nodes().ToggleEligibility(other.ID, eligible, nil)
			l.Must(err)
		}
	}
	setEligible(false)
	allocs := l.runJobs(runs)
	setEligible(true)
	return allocs
}

type jobRun struct {
	spec *nomad.Job
	// nodes is how many nodes a system job should reach.
	nodes int
}

func (l *Lab) runJobs(runs []jobRun) []*nomad.Allocation {
	l.Helper()
	api := l.anyServer()
	for _, run := range runs {
		if usesDocker(run.spec) {
			l.NeedRoot("Docker", dockerPrograms...)
		}
		namespace := *run.spec.Namespace
		if namespace != nomad.DefaultNamespace {
			_, err := api.Namespaces().Register(&nomad.Namespace{Name: namespace}, nil)
			l.Must(err)
		}
		_, _, err := api.Jobs().Register(run.spec, &nomad.WriteOptions{Namespace: namespace})
		l.Must(err)
	}

	var allocs []*nomad.Allocation
	for _, run := range runs {
		var ids []string
		l.Retry("job "+*run.spec.ID+" to start", func() (err error) {
			ids, err = l.startedAllocs(run)
			return err
		})
		for _, id := range ids {
			allocs = append(allocs, l.Alloc(id))
		}
	}
	return allocs
}

func usesDocker(spec *nomad.Job) bool {
	return slices.ContainsFunc(spec.TaskGroups, func(group *nomad.TaskGroup) bool {
		return slices.ContainsFunc(group.Tasks, func(task *nomad.Task) bool { return task.Driver == string(DockerDriver) })
	})
}

// startedAllocs returns the job's allocations if all have started, and otherwise says what is missing.
func (l *Lab) startedAllocs(run jobRun) ([]string, error) {
	jobs, query := l.anyServer().Jobs(), &nomad.QueryOptions{Namespace: *run.spec.Namespace}
	stubs, _, err := jobs.Allocations(*run.spec.ID, false, query)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, stub := range stubs {
		if stub.DesiredStatus != nomad.AllocDesiredStatusRun {
			continue
		}
		if err := l.checkStarted(run.spec, stub); err != nil {
			return nil, err
		}
		ids = append(ids, stub.ID)
	}

	want := 0
	for _, group := range run.spec.TaskGroups {
		want += *group.Count * max(run.nodes, 1)
	}
	if len(ids) < want {
		return nil, fmt.Errorf("%d of %d allocations are placed", len(ids), want)
	}

	// A replacement that joins a running deployment is paced by the update block, not by migrate.
	deployment, _, err := jobs.LatestDeployment(*run.spec.ID, query)
	if err != nil {
		return nil, err
	}
	if deployment != nil && deployment.Status == nomad.DeploymentStatusRunning {
		return nil, errors.New("its deployment is still running")
	}
	return ids, nil
}

func (l *Lab) checkStarted(spec *nomad.Job, stub *nomad.AllocationListStub) error {
	started := l.Events().Alloc(stub.ID).Kind(Started)
	for _, task := range spec.LookupTaskGroup(stub.TaskGroup).Tasks {
		if task.Lifecycle != nil && !task.Lifecycle.Sidecar {
			continue
		}
		state := stub.TaskStates[task.Name]
		// Only labtask says when it is ready for signals, and Edit may have put in another program.
		image, _ := task.Config["image"].(string)
		isLabtask := strings.Contains(image, "labtask:") || task.Config["command"] == l.Path("bin", "labtask")
		if state == nil || state.StartedAt.IsZero() || isLabtask && len(started.Task(task.Name)) == 0 {
			return fmt.Errorf("task %s of %s has not started: %q", task.Name, stub.Name, history(state))
		}
	}
	if status := stub.DeploymentStatus; *spec.Type == string(Service) && (status == nil || status.Healthy == nil) {
		return fmt.Errorf("%s is not healthy yet", stub.Name)
	}
	return nil
}

func history(state *nomad.TaskState) (messages []string) {
	if state != nil {
		for _, event := range state.Events {
			messages = append(messages, event.DisplayMessage)
		}
	}
	return messages
}
