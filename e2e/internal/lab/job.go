package lab

import (
	"cmp"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// JobType is a Nomad scheduler.
type JobType string

// The types of job.
const (
	Service  JobType = "service"
	Batch    JobType = "batch"
	System   JobType = "system"
	SysBatch JobType = "sysbatch"
)

// Driver is a Nomad task driver.
type Driver string

// The drivers that a Task can use.
const (
	DockerDriver Driver = "docker"
	PodmanDriver Driver = "podman"
	RawExec      Driver = "raw_exec"
)

// Hook is a task's place in its group's lifecycle.
type Hook string

// The hooks; a main task has none.
const (
	Prestart  Hook = "prestart"
	Poststart Hook = "poststart"
	Poststop  Hook = "poststop"
)

// Registry is where a service is registered.
type Registry string

// The registries.
const (
	InNomad  Registry = "nomad"
	InConsul Registry = "consul"
)

// Job is a job of one group, named "group", whose tasks run labtask. Only Name is required.
type Job struct {
	Name      string
	Namespace string  // created if need be
	Type      JobType // default Service
	Priority  int
	Count     int
	// Driver is the default for the tasks. Without one they use Docker if the node has it.
	Driver Driver
	// Tasks defaults to one task that runs until it is signalled.
	Tasks []Task
	// ShutdownDelay is the group's, which Nomad observes only if the group has a service.
	ShutdownDelay time.Duration
	// Register adds a group service, named as the job, on the port "http". The first task serves it.
	Register Registry
	// Bridge puts the group in a CNI bridge network, and so gives it a pause container.
	Bridge bool
	// MaxParallel (default 1) and MinHealthy (default 100 ms) pace a service's migration.
	MaxParallel int
	MinHealthy  time.Duration
	// Edit changes the finished specification, for whatever the fields above cannot say.
	Edit func(*nomad.Job)
}

// Task is one run of labtask.
type Task struct {
	Name   string // default "task", then "task2" and so on
	Driver Driver
	// Image is TaskImage by default.
	Image string
	// StopTakes is the time from the signal to a clean exit.
	StopTakes     time.Duration
	IgnoreSignals bool
	// FinishAfter makes the task exit by itself. Lifecycle tasks other than sidecars always do.
	FinishAfter time.Duration
	ExitCode    int

	// KillTimeout defaults to StopTakes plus 5 s. Clients cap it at max_kill_timeout, 30 s by default.
	KillTimeout   time.Duration
	KillSignal    string
	ShutdownDelay time.Duration
	Hook          Hook
	Sidecar       bool
	Leader        bool
}

func (j Job) isOnEveryNode() bool { return j.Type == System || j.Type == SysBatch }

// Spec turns a Job into Nomad's form, for scenarios that register it themselves.
func (l *Lab) Spec(job Job) *nomad.Job {
	job.Type = cmp.Or(job.Type, Service)
	job.Driver = cmp.Or(job.Driver, defaultDriver(l.Docker != nil))
	if l.opts.AllInDocker {
		job.Driver = DockerDriver
	}
	if len(job.Tasks) == 0 {
		job.Tasks = []Task{{}}
	}

	group := nomad.NewTaskGroup("group", cmp.Or(job.Count, 1))
	group.EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(10)}
	if job.ShutdownDelay > 0 {
		group.ShutdownDelay = &job.ShutdownDelay
	}
	if job.Type == Service {
		pace(group, job)
	}
	connect(group, job)
	for i := range job.Tasks {
		group.AddTask(l.taskSpec(job, i))
	}

	spec := &nomad.Job{
		ID: &job.Name, Name: &job.Name, Namespace: new(cmp.Or(job.Namespace, nomad.DefaultNamespace)),
		Type: new(string(job.Type)), Priority: new(cmp.Or(job.Priority, 50)),
		Datacenters: []string{"dc1"}, TaskGroups: []*nomad.TaskGroup{group},
	}
	if job.Edit != nil {
		job.Edit(spec)
	}
	return spec
}

func defaultDriver(hasDocker bool) Driver {
	if hasDocker {
		return DockerDriver
	}
	return RawExec
}

func pace(group *nomad.TaskGroup, job Job) {
	const quick = 100 * time.Millisecond
	group.Update = &nomad.UpdateStrategy{MaxParallel: group.Count, HealthCheck: new("task_states"), MinHealthyTime: new(quick)}
	group.Migrate = &nomad.MigrateStrategy{
		MaxParallel: new(cmp.Or(job.MaxParallel, 1)), HealthCheck: new("task_states"),
		MinHealthyTime: new(cmp.Or(job.MinHealthy, quick)),
	}
}

func connect(group *nomad.TaskGroup, job Job) {
	if job.Register == "" && !job.Bridge {
		return
	}
	network := &nomad.NetworkResource{DynamicPorts: []nomad.Port{{Label: "http"}}}
	if job.Bridge {
		network.Mode = "bridge"
	}
	group.Networks = []*nomad.NetworkResource{network}
	if job.Register != "" {
		group.Services = []*nomad.Service{{Name: job.Name, PortLabel: "http", Provider: string(job.Register)}}
	}
	if job.Register == InConsul {
		// This replaces Nomad's own constraint, which asks for a newer Consul than the lab's.
		group.Constrain(nomad.NewConstraint("${attr.consul.version}", "semver", ">= 1.7.0"))
	}
}

func (l *Lab) taskSpec(job Job, index int) *nomad.Task {
	task := job.Tasks[index]
	if task.Name == "" && index > 0 {
		task.Name = fmt.Sprint("task", index+1)
	}
	if task.Hook != "" && !task.Sidecar {
		task.FinishAfter = cmp.Or(task.FinishAfter, time.Millisecond)
	}
	spec := &nomad.Task{
		Name: cmp.Or(task.Name, "task"), Driver: string(cmp.Or(task.Driver, job.Driver)),
		Leader: task.Leader, KillSignal: task.KillSignal, ShutdownDelay: task.ShutdownDelay,
		KillTimeout: new(cmp.Or(task.KillTimeout, task.StopTakes+5*time.Second)),
		Env:         map[string]string{"LAB_NODE": "${node.unique.name}"},
		Resources:   &nomad.Resources{CPU: new(100), MemoryMB: new(64)},
		LogConfig:   &nomad.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(1)},
	}
	if task.Hook != "" {
		spec.Lifecycle = &nomad.TaskLifecycle{Hook: string(task.Hook), Sidecar: task.Sidecar}
	}

	args := []string{
		"-events=" + l.Path(eventFile),
		fmt.Sprint("-stop-takes=", task.StopTakes), fmt.Sprint("-ignore-signals=", task.IgnoreSignals),
		fmt.Sprint("-finish-after=", task.FinishAfter), fmt.Sprint("-exit-code=", task.ExitCode),
	}
	serves := index == 0 && (job.Register != "" || job.Bridge)
	inPodman := spec.Driver == string(PodmanDriver)
	inContainer := inPodman || spec.Driver == string(DockerDriver)
	if serves && (inContainer || job.Bridge) {
		args = append(args, "-http=:${NOMAD_PORT_http}")
	} else if serves {
		args = append(args, "-http=${NOMAD_ADDR_http}")
	}
	spec.SetConfig("args", args)
	if !inContainer {
		return spec.SetConfig("command", l.Path("bin", "labtask"))
	}
	image := cmp.Or(task.Image, TaskImage)
	if inPodman {
		image = localImages + image
		spec.SetConfig("network_mode", "none")
	} else if serves && !job.Bridge {
		spec.SetConfig("ports", []string{"http"})
	}
	return spec.SetConfig("image", image).SetConfig("volumes", []string{l.Path("shared") + ":" + l.Path("shared")})
}
