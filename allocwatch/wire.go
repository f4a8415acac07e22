package allocwatch

import (
	"cmp"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// Nomad sends each allocation with its whole job. These types name the few
// fields that are needed, so that the rest, secrets included, is never decoded.

type wireAlloc struct {
	ID, Namespace, Name, NodeID, JobID, TaskGroup string
	DesiredStatus, ClientStatus, NextAllocation   string
	FollowupEvalID                                string
	CreateIndex, ModifyIndex, JobVersion          uint64
	ModifyTime                                    int64
	DesiredTransition                             struct{ Migrate bool }
	DeploymentStatus                              struct {
		Canary  bool
		Healthy *bool
	}
	TaskStates         map[string]wireTaskState
	NetworkStatus      struct{ Address string }
	AllocatedResources struct {
		Shared struct {
			Ports []struct {
				Value, To int
				HostIP    string
			}
		}
		Tasks map[string]struct {
			Networks []struct {
				IP                          string
				ReservedPorts, DynamicPorts []struct{ Value int }
			}
		}
	}
	Job wireJob
}

type wireJob struct {
	Type                                 string
	Priority                             int
	Stop                                 bool
	Version, CreateIndex, JobModifyIndex uint64
	ConsulNamespace                      string
	Meta                                 wireMeta
	TaskGroups                           []wireGroup
}

type wireGroup struct {
	Name          string
	Count         int
	Meta          wireMeta
	ShutdownDelay time.Duration
	Migrate       struct {
		MaxParallel    int
		MinHealthyTime time.Duration
	}
	EphemeralDisk struct{ Migrate, Sticky bool }
	Consul        wireConsulBlock
	Services      []wireService
	Volumes       map[string]wireVolumeRequest
	Tasks         []wireTask
}

type wireVolumeRequest struct {
	Type, Source               string
	PerAlloc, ReadOnly, Sticky bool
}

// nameFor gives the volume's name for an allocation such as "web.group[2]".
func (v wireVolumeRequest) nameFor(alloc string) string {
	if i := strings.LastIndexByte(alloc, '['); v.PerAlloc && i >= 0 {
		return v.Source + alloc[i:]
	}
	return v.Source
}

type wireService struct{ Name, Provider, Cluster string }

type wireConsulBlock struct{ Namespace, Cluster string }

type wireTask struct {
	Name, Driver, KillSignal   string
	Leader                     bool
	KillTimeout, ShutdownDelay time.Duration
	Lifecycle                  struct {
		Hook    string
		Sidecar bool
	}
	Consul          wireConsulBlock
	Services        []wireService
	CSIPluginConfig *struct{}
}

type wireTaskState struct {
	State     string
	StartedAt time.Time
	Events    []struct {
		Type, Message    string
		Time             int64
		ExitCode, Signal int
		Details          struct {
			OOMKilled string `json:"oom_killed"`
		}
	}
}

// lastStart goes by the events too: Nomad keeps StartedAt when it starts a system job's task again after a boot.
func (s wireTaskState) lastStart() int64 {
	last := s.StartedAt.Unix()
	for _, event := range s.Events {
		if event.Type == api.TaskStarted {
			last = max(last, time.Unix(0, event.Time).Unix())
		}
	}
	return last
}

func (w *wireAlloc) live() bool {
	status := drain.Status(w.ClientStatus)
	return w.DesiredStatus == api.AllocDesiredStatusRun && !status.Final() && !status.Guessed()
}

func (w *wireAlloc) healthy() bool {
	return w.DeploymentStatus.Healthy != nil && *w.DeploymentStatus.Healthy
}

// unhealthy includes one that failed before its health was ever decided.
func (w *wireAlloc) unhealthy() bool {
	health := w.DeploymentStatus.Healthy
	bad := w.ClientStatus == api.AllocClientStatusFailed || (health != nil && !*health)
	return bad && w.DesiredStatus == api.AllocDesiredStatusRun && w.NextAllocation == ""
}

func (w *wireAlloc) reduce(maxKillTimeout time.Duration) drain.Alloc {
	alloc := drain.Alloc{
		ID: w.ID, Namespace: w.Namespace, Job: w.JobID, Group: w.TaskGroup,
		Type: drain.JobType(w.Job.Type), Priority: w.Job.Priority,
		Index: w.ModifyIndex, Status: drain.Status(w.ClientStatus),
		Unwanted: w.DesiredStatus == api.AllocDesiredStatusStop || w.DesiredStatus == api.AllocDesiredStatusEvict,
		Marked:   w.DesiredTransition.Migrate, Next: w.NextAllocation, Canary: w.DeploymentStatus.Canary,
		Addresses: w.addresses(), Modified: w.ModifyTime / int64(time.Second), Rescheduling: w.FollowupEvalID != "",
	}
	for _, group := range w.Job.TaskGroups {
		if slices.ContainsFunc(group.Tasks, func(t wireTask) bool { return t.CSIPluginConfig != nil }) {
			alloc.Plugin = true
		}
		if group.Name == w.TaskGroup {
			w.reduceGroup(&alloc, group, maxKillTimeout)
		}
	}
	return alloc
}

func (w *wireAlloc) reduceGroup(alloc *drain.Alloc, group wireGroup, maxKillTimeout time.Duration) {
	alloc.Count, alloc.ShutdownDelay = group.Count, group.ShutdownDelay
	if alloc.Type == drain.Service {
		alloc.Surge, _ = optsIn(w.Job.Meta, group.Meta)
	}
	alloc.MaxParallel, alloc.MinHealthy = group.Migrate.MaxParallel, group.Migrate.MinHealthyTime
	alloc.MigratesDisk, alloc.StickyDisk = group.EphemeralDisk.Migrate, group.EphemeralDisk.Sticky
	group.Consul.Namespace = cmp.Or(group.Consul.Namespace, w.Job.ConsulNamespace)
	noteServices(alloc, group.Services, wireConsulBlock{}, group.Consul)
	for _, volume := range group.Volumes {
		if volume.Type == "csi" {
			addName(&alloc.Volumes, volume.nameFor(w.Name))
		} else if !volume.ReadOnly {
			addName(&alloc.HostVolumes, volume.nameFor(w.Name))
		}
	}
	slices.Sort(alloc.Volumes)
	slices.Sort(alloc.HostVolumes)

	for _, spec := range group.Tasks {
		noteServices(alloc, spec.Services, spec.Consul, group.Consul)
		state := w.TaskStates[spec.Name]
		task := drain.Task{
			Name: spec.Name, Driver: spec.Driver, Leader: spec.Leader, KillSignal: spec.KillSignal,
			Sidecar: spec.Lifecycle.Sidecar, Poststop: spec.Lifecycle.Hook == api.TaskLifecycleHookPoststop,
			ShutdownDelay: spec.ShutdownDelay, KillTimeout: min(spec.KillTimeout, maxKillTimeout),
			State: drain.TaskState(state.State),
		}
		task.Signalled, task.Killed = state.ending(task.ShutdownDelay, task.KillTimeout)
		alloc.Tasks = append(alloc.Tasks, task)
		if spec.Lifecycle.Hook == "" && !state.StartedAt.IsZero() {
			alloc.Started = min(cmp.Or(alloc.Started, math.MaxInt64), state.lastStart())
		}
	}
	alloc.Unstarted = alloc.Started == 0
	if slices.Equal(alloc.ConsulClusters, []string{defaultCluster}) {
		alloc.ConsulClusters = nil
	}
}

func noteServices(alloc *drain.Alloc, services []wireService, task, group wireConsulBlock) {
	for _, service := range services {
		if service.Provider == "nomad" {
			alloc.NomadServices = true
			addName(&alloc.NomadServiceNames, service.Name)
			continue
		}
		alloc.ConsulServices = true
		addName(&alloc.ConsulNamespaces, cmp.Or(task.Namespace, group.Namespace))
		// Nomad fills in "default" at each level, which must not hide another level's choice.
		named := slices.DeleteFunc([]string{service.Cluster, task.Cluster, group.Cluster}, func(name string) bool { return name == defaultCluster })
		addName(&alloc.ConsulClusters, cmp.Or(cmp.Or(named...), defaultCluster))
	}
}

func addName(names *[]string, name string) {
	if name != "" && !slices.Contains(*names, name) {
		*names = append(*names, name)
	}
}

const (
	sigkill           = 9
	sigkillExit       = 128 + sigkill
	skippedDelayEvent = "Skipping shutdown delay"
)

// ending tells how the task's last run ended, given the time that it has to stop. Nomad
// logs "Killing" for tasks that are already dead too, so only one from during a run counts.
func (s wireTaskState) ending(delay, killTimeout time.Duration) (signalled, killed bool) {
	running := !s.StartedAt.IsZero()
	var toldAt, endedAt int64
	for _, event := range s.Events {
		switch event.Type {
		case api.TaskStarted:
			running, signalled, killed = true, false, false
		case api.TaskKilling:
			// Nomad begins the stop before it logs it, so a quick exit can be logged first.
			if !signalled && (running || event.Time < endedAt) {
				signalled, toldAt = true, event.Time
			}
		case skippedDelayEvent:
			delay = 0
		case api.TaskTerminated:
			if running && signalled && event.Details.OOMKilled != "true" {
				// Nomad may end an executor before it has read the exit status from it.
				statusLost := event.ExitCode <= 0 && event.Message != ""
				killed = event.Signal == sigkill || event.ExitCode == sigkillExit || (statusLost && time.Duration(event.Time-toldAt) >= delay+killTimeout)
			}
			running, endedAt = false, event.Time
		}
	}
	return signalled, killed
}

func (w *wireAlloc) addresses() []string {
	var addresses []string
	add := func(host string, port int) {
		if host != "" && port > 0 {
			addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(port)))
		}
	}
	for _, port := range w.AllocatedResources.Shared.Ports {
		add(port.HostIP, port.Value)
		add(w.NetworkStatus.Address, cmp.Or(max(port.To, 0), port.Value))
	}
	for _, task := range w.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				add(network.IP, port.Value)
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
