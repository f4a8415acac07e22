package drain

import (
	"slices"
	"time"
)

// JobType is Nomad's scheduler type of a job.
type JobType string

// The job types.
const (
	Service  JobType = "service"
	Batch    JobType = "batch"
	System   JobType = "system"
	Sysbatch JobType = "sysbatch"
)

// Status is an allocation's client status, as the servers hold it.
type Status string

// The client statuses. Lost and Disconnected are the servers' guess.
const (
	Pending      Status = "pending"
	Running      Status = "running"
	Complete     Status = "complete"
	Failed       Status = "failed"
	Lost         Status = "lost"
	Disconnected Status = "unknown"
)

// Final reports whether the client itself has said that the allocation ended.
func (s Status) Final() bool { return s == Complete || s == Failed }

// Guessed reports whether the servers set the status for a silent client.
func (s Status) Guessed() bool { return s == Lost || s == Disconnected }

// TaskState is a task's state, as the servers hold it. It is empty until the
// client has reported one.
type TaskState string

// The task states. A task also reads pending during its shutdown_delay.
const (
	TaskPending TaskState = "pending"
	TaskRunning TaskState = "running"
	TaskDead    TaskState = "dead"
)

// Alloc is the little that a drain needs to know of an allocation. Jobs hold
// secrets, so nothing else of a job is kept. An allocation that only the host
// shows has an ID and nothing more.
type Alloc struct {
	ID        string  `json:"id"`
	Namespace string  `json:"namespace,omitempty"`
	Job       string  `json:"job,omitempty"`
	Group     string  `json:"group,omitempty"`
	Type      JobType `json:"type,omitempty"`
	Priority  int     `json:"priority,omitempty"`
	// Index changes whenever the servers change the allocation.
	Index  uint64 `json:"index,omitempty"`
	Status Status `json:"status,omitempty"`
	// Modified is when they last did, in Unix seconds on their clock.
	Modified int64 `json:"modified,omitempty"`
	// Unwanted is set once the servers have told the client to stop it.
	Unwanted bool `json:"unwanted,omitempty"`
	// Marked is set once it is marked for migration. The stop comes later.
	Marked bool `json:"marked,omitempty"`
	// Next is the ID of its replacement.
	Next string `json:"next,omitempty"`
	// Rescheduling is set if the servers have planned a later replacement.
	Rescheduling bool `json:"rescheduling,omitempty"`
	// Unstarted is set while none of its main tasks has ever run. Started is when the
	// longest-running one last began, in Unix seconds on this host's clock.
	Unstarted bool  `json:"unstarted,omitempty"`
	Started   int64 `json:"started,omitempty"`

	Tasks         []Task        `json:"tasks,omitempty"`
	ShutdownDelay time.Duration `json:"shutdown_delay,omitempty"`

	// Count, MaxParallel and MinHealthy are its group's size and migrate pacing.
	Count       int           `json:"count,omitempty"`
	MaxParallel int           `json:"max_parallel,omitempty"`
	MinHealthy  time.Duration `json:"min_healthy,omitempty"`
	Canary      bool          `json:"canary,omitempty"`

	// Surge is set if its job or group wants its replacement started first.
	Surge bool `json:"surge,omitempty"`

	// Plugin is set if any task of its job is a CSI plugin.
	Plugin         bool `json:"plugin,omitempty"`
	NomadServices  bool `json:"nomad_services,omitempty"`
	ConsulServices bool `json:"consul_services,omitempty"`
	// NomadServiceNames are as its job has them, with their variables.
	NomadServiceNames []string `json:"nomad_service_names,omitempty"`
	// ConsulNamespaces are those that its job names (Consul Enterprise).
	ConsulNamespaces []string `json:"consul_namespaces,omitempty"`
	// ConsulClusters are those that its services use, if any is not "default".
	ConsulClusters []string `json:"consul_clusters,omitempty"`
	MigratesDisk   bool     `json:"migrates_disk,omitempty"`
	StickyDisk     bool     `json:"sticky_disk,omitempty"`
	// Volumes are the IDs of the CSI volumes that it claims, in its namespace.
	Volumes []string `json:"volumes,omitempty"`
	// HostVolumes are the names of those that it may write to.
	HostVolumes []string `json:"host_volumes,omitempty"`
	// Addresses are the host:port pairs that Nomad gave it.
	Addresses []string `json:"addresses,omitempty"`

	// Serves is the place, from 1, of the first witness that it is known to answer for.
	// The rules set it, and the journal keeps it for the sweep.
	Serves int `json:"serves,omitempty"`
	// The rules keep these two in the journal. GoneFrom names the witnesses that
	// have called it gone since its end, and NeverIn those that had nothing of it
	// while it ran on a node that was being emptied.
	GoneFrom []string `json:"gone_from,omitempty"`
	NeverIn  []string `json:"never_in,omitempty"`
}

// Task is one task of an allocation.
type Task struct {
	Name     string `json:"name"`
	Driver   string `json:"driver"`
	Leader   bool   `json:"leader,omitempty"`
	Sidecar  bool   `json:"sidecar,omitempty"`
	Poststop bool   `json:"poststop,omitempty"`

	ShutdownDelay time.Duration `json:"shutdown_delay,omitempty"`
	// KillTimeout is already capped by the client's max_kill_timeout.
	KillTimeout time.Duration `json:"kill_timeout,omitempty"`
	KillSignal  string        `json:"kill_signal,omitempty"`

	State TaskState `json:"state,omitempty"`
	// Signalled is set if Nomad stopped the task, and Killed if that took SIGKILL.
	Signalled bool `json:"signalled,omitempty"`
	Killed    bool `json:"killed,omitempty"`
}

// Stranger reports whether nothing is known of the allocation but its ID.
func (a Alloc) Stranger() bool { return a.Type == "" }

// UsesDriver reports whether any of its tasks runs on the named driver.
func (a Alloc) UsesDriver(driver string) bool {
	return slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Driver == driver })
}

// Ref names the allocation in events and reports.
func (a Alloc) Ref() Ref {
	return Ref{ID: a.ID, Namespace: a.Namespace, Job: a.Job, Group: a.Group}
}

// Ref names an allocation.
type Ref struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace,omitempty"`
	Job       string `json:"job,omitempty"`
	Group     string `json:"group,omitempty"`
}

// String gives "namespace/job.group 1234abcd", without the default namespace.
func (r Ref) String() string {
	switch {
	case r.Job == "":
		return "allocation " + ShortID(r.ID)
	case r.Namespace == "" || r.Namespace == "default":
		return r.Job + "." + r.Group + " " + ShortID(r.ID)
	}
	return r.Namespace + "/" + r.Job + "." + r.Group + " " + ShortID(r.ID)
}

// ShortID shortens an ID as Nomad's own commands do.
func ShortID(id string) string { return id[:min(len(id), 8)] }

func (a Alloc) batch() bool { return a.Type == Batch || a.Type == Sysbatch }

// wanted reports whether Nomad would still start the allocation's tasks again.
func (a Alloc) wanted() bool { return !a.Unwanted && !a.Status.Final() && a.Status != Lost }

// workDone reports whether the tasks that do the job's work have ended, even if
// the status waits for a follower, a sidecar or a poststop task.
func (a Alloc) workDone() bool {
	return len(a.Tasks) > 0 && !slices.ContainsFunc(a.Tasks, func(t Task) bool { return a.doesWork(t) && t.State != TaskDead })
}

// doesWork reports whether the allocation lasts as long as this task does.
func (a Alloc) doesWork(task Task) bool {
	led := slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Leader })
	return !task.Sidecar && !task.Poststop && task.Leader == led
}

func (a Alloc) anyTask(state TaskState) bool {
	return slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.State == state })
}

func (a Alloc) stage() Stage {
	switch {
	case a.Plugin:
		return Plugins
	case a.Type == System:
		return SystemJobs
	}
	return Workloads
}

// Nomad stops the leader, then the ordinary tasks together, then the sidecars.
const (
	leaderWave = iota
	mainWave
	sidecarWave
	waves
)

func (t Task) wave() int {
	switch {
	case t.Leader:
		return leaderWave
	case t.Sidecar:
		return sidecarWave
	}
	return mainWave
}

// stopTime is the longest that a stop may take by the job's own settings,
// poststop tasks aside.
func (a Alloc) stopTime() time.Duration {
	if a.Stranger() {
		return strangerStopTime
	}
	var slowest [waves]time.Duration
	for _, t := range a.Tasks {
		if !t.Poststop {
			slowest[t.wave()] = max(slowest[t.wave()], t.ShutdownDelay+t.KillTimeout)
		}
	}
	return a.ShutdownDelay + slowest[leaderWave] + slowest[mainWave] + slowest[sidecarWave]
}

// strangerStopTime is Nomad's default kill_timeout.
const strangerStopTime = 5 * time.Second
