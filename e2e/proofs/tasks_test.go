package proofs

import (
	"slices"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// wantPoststopRanFirst checks that the task "after" ran to its own end before the drain's.
func wantPoststopRanFirst(l *lab.Lab, running *lab.Process) {
	l.Helper()
	story, ended := awaitClear(l, running), running.Wait().Ended
	after := func() lab.Events { return l.Events().Task("after") }
	l.Within(30*time.Second, "the poststop task to end", func() bool { return len(after().Kind(lab.Exited)) > 0 })
	if signals := after().Kind(lab.Signalled); len(signals) > 0 {
		l.Errorf("the poststop task was signalled: %v\n%s", signals, story)
	}
	if exit := after().Kind(lab.Exited)[0].Time; exit.After(ended) {
		l.Errorf("clear came %s before the poststop task ended:\n%s", exit.Sub(ended), story)
	}
}

func TestPoststopTaskHoldsTheNodeHoweverLongItIsPending(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node, artifact := l.Clients[0], newDownload()
		report := node.Place(lab.Job{Name: "report", Type: lab.Batch, Tasks: []lab.Task{
			{FinishAfter: 2 * time.Second, ExitCode: 1, KillTimeout: time.Second},
			{Name: "after", Hook: lab.Poststop, KillTimeout: time.Second},
		}, Edit: func(job *nomad.Job) {
			group := job.TaskGroups[0]
			group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
			group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
			group.Tasks[1].Artifacts = artifact.artifacts
		}})[0]

		running := startDrain(node, "2m")
		l.Eventually("a failed allocation whose poststop task downloads", func() bool {
			return artifact.begun.Load() && l.Alloc(report.ID).ClientStatus == nomad.AllocClientStatusFailed
		})
		// This is well past the kill timeouts and the 5 s after which a stop is overdue.
		l.Consistently(10*time.Second, "the pending task holds the node", running.Running)
		artifact.finish()

		wantPoststopRanFirst(l, running)
		node.WantVacated()
	})
}

// lingering reads as pending during its shutdown delay, which lets the servers collect it. Its
// poststop task runs for longer than a leftover is left alone.
func lingering(driver lab.Driver) lab.Job {
	return lab.Job{Name: "web", Driver: driver, Register: lab.InNomad, Tasks: []lab.Task{
		{ShutdownDelay: 6 * time.Second, KillTimeout: time.Second},
		{Name: "after", Hook: lab.Poststop, FinishAfter: 4 * time.Second},
	}}
}

func collectDuringTheDelay(l *lab.Lab, node *lab.Client, alloc *nomad.Allocation) {
	l.Helper()
	collect(l, node, alloc)
	if events := l.Events().Task("after"); len(events) > 0 {
		l.Fatalf("the record was collected too late, after %v", events)
	}
}

func onEachDriver(t *testing.T, scenario func(*lab.Lab, lab.Driver)) {
	t.Parallel()
	for _, driver := range []lab.Driver{lab.DockerDriver, lab.RawExec} {
		t.Run(string(driver), func(t *testing.T) {
			opts := lab.Options{Clients: 1, NeedDocker: driver == lab.DockerDriver, NoDocker: driver == lab.RawExec}
			lab.Run(t, opts, func(l *lab.Lab) { scenario(l, driver) })
		})
	}
}

func TestPoststopTaskOfAnAllocationCollectedDuringTheDrainRunsUndisturbed(t *testing.T) {
	onEachDriver(t, func(l *lab.Lab, driver lab.Driver) {
		node := l.Clients[0]
		web := node.Place(lingering(driver))[0]

		running := startDrain(node, "1m", "-force")
		l.Eventually("the shutdown delay", func() bool { return taskState(l, web, "task") == "pending" })
		collectDuringTheDelay(l, node, web)

		wantPoststopRanFirst(l, running)
		wantNoContainers(l)
	})
}

func TestPoststopTaskOfAnAllocationCollectedBeforeTheFirstLookRunsUndisturbed(t *testing.T) {
	onEachDriver(t, func(l *lab.Lab, driver lab.Driver) {
		node := l.Clients[0]
		// A first run builds the program, which must not use up the delay.
		node.Drainhold("version")
		web := node.Place(lingering(driver))[0]
		purge(l, "web")
		collectDuringTheDelay(l, node, web)

		wantPoststopRanFirst(l, startDrain(node, "1m", "-force"))
		wantNoContainers(l)
	})
}

// containers asks Docker alone, since the servers may have dropped the allocations.
func containers(l *lab.Lab) []docker.APIContainers {
	l.Helper()
	if l.Docker == nil {
		return nil
	}
	all, err := l.Docker.API.ListContainers(docker.ListContainersOptions{All: true})
	l.Must(err)
	return all
}

func wantNoContainers(l *lab.Lab) {
	l.Helper()
	for _, container := range containers(l) {
		l.Errorf("container %s is %s", container.Names, container.State)
	}
}

func TestDeadDockerIsUnknownEvenIfNoAllocationIsListed(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(lab.Job{Name: "web"})[0]
		purge(l, "web")
		collect(l, node, web)
		awaitDropped(l, node, web)
		l.Docker.RunContainer("task-"+web.ID, map[string]string{lab.AllocLabel: web.ID})
		l.Docker.Kill()
		l.Eventually("Nomad to mark the driver unhealthy", func() bool { return !node.Info().Drivers["docker"].Healthy })

		awaitHeldBy(l, startDrain(node, scant, "-force"), "docker", drain.Unknown)
	})
}

// updateInPlace has the client store the allocation again, with its tasks' states of the moment.
func updateInPlace(l *lab.Lab, job lab.Job, alloc *nomad.Allocation) {
	l.Helper()
	spec := l.Spec(job)
	spec.Priority = new(60)
	register(l, spec)
	l.Eventually("the update in place", func() bool { return *l.Alloc(alloc.ID).Job.Priority == 60 })
}

// strandAllocations restarts Nomad without Docker's driver. It reports two allocations as failed,
// and their tasks as running or pending for good, while their containers run on.
func strandAllocations(l *lab.Lab, node *lab.Client) []*nomad.Allocation {
	l.Helper()
	artifact := newDownload()
	tasks := []lab.Task{{KillTimeout: time.Second}, {Name: "after", Hook: lab.Poststop, KillTimeout: time.Second}}
	early := lab.Job{Name: "early", Tasks: brisk, Edit: func(job *nomad.Job) { job.TaskGroups[0].Tasks[0].Artifacts = artifact.artifacts }}
	late := lab.Job{Name: "late", Tasks: tasks}

	register(l, l.Spec(early))
	l.Eventually("the download", artifact.begun.Load)
	pending := node.Allocs()[0]
	l.Eventually("the task's first state", func() bool { return taskState(l, pending, "task") == "pending" })
	updateInPlace(l, early, pending)
	running := node.Place(late)[0]
	updateInPlace(l, late, running)
	artifact.finish()
	// The client reports health only once it has taken the update.
	for _, job := range []string{"early", "late"} {
		l.Eventually("the update of "+job+" to be deployed", func() bool {
			deployment, _, err := l.Nomad.Jobs().LatestDeployment(job, nil)
			l.Must(err)
			return deployment.JobVersion == 1 && deployment.Status == nomad.DeploymentStatusSuccessful
		})
	}

	l.WriteFile(node.Name+"/config/99-no-docker.hcl", `client { options = { "driver.denylist" = "docker" } }`)
	node.Restart()
	allocs := []*nomad.Allocation{pending, running}
	l.Eventually("both allocations to fail", func() bool {
		return !slices.ContainsFunc(allocs, func(a *nomad.Allocation) bool { return l.Alloc(a.ID).ClientStatus != nomad.AllocClientStatusFailed })
	})
	states := []string{taskState(l, pending, "task"), taskState(l, running, "task"), taskState(l, running, "after")}
	if !slices.Equal(states, []string{"pending", "running", "pending"}) || len(containers(l)) != 2 {
		l.Fatalf("the tasks are %q, with %d containers", states, len(containers(l)))
	}
	return allocs
}

func TestHostDecidesWhenNomadReportsTasksLiveForGood(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		strandAllocations(l, node)

		awaitClear(l, startDrain(node, ample, "-force"))

		node.WantVacated()
		wantNoContainers(l)
	})
}

func TestCollectedAllocationThatTheClientCouldNotRestoreDoesNotHoldTheNode(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		for _, alloc := range strandAllocations(l, node) {
			purge(l, alloc.JobID)
			collect(l, node, alloc)
		}

		awaitClear(l, startDrain(node, ample, "-force"))

		node.WantVacated()
		wantNoContainers(l)
	})
}
