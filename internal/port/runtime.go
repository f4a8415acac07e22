package port

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// The task drivers whose containers drainhold can see.
const (
	DockerDriver = "docker"
	PodmanDriver = "podman"
)

// InContainer reports whether a task runs on one of those drivers.
func InContainer(task drain.Task) bool {
	return task.Driver == DockerDriver || task.Driver == PodmanDriver
}

// OnOtherRuntime reports whether a task's container is another driver's business.
// Both may see it, since Podman can also answer at Docker's socket.
func OnOtherRuntime(task drain.Task, driver string) bool {
	return InContainer(task) && task.Driver != driver
}

// Drowsy is a Runtime whose API ends when it is idle.
type Drowsy interface {
	// KeepAwake prevents that until the context ends.
	KeepAwake(context.Context)
}

// Runtime is a container runtime.
type Runtime interface {
	// Containers lists this node's: those of known allocations, and those of
	// allocations under the client's directory. With an error it may give some.
	Containers(ctx context.Context, known map[string]bool) ([]Container, error)
	Running(ctx context.Context, id string) (bool, error)
	// StopTimeout is the container's own, or else zero.
	StopTimeout(ctx context.Context, id string) time.Duration
	Stop(ctx context.Context, id, signal string, timeout time.Duration) (Ending, error)
	Remove(ctx context.Context, id string) error
}

// Container is one of this node's containers.
type Container struct {
	ID, Name, AllocID string
	// Pause is set for the container that holds an allocation's network.
	Pause bool
	// Running includes paused and restarting.
	Running bool
	// State is the runtime's own word, such as "exited".
	State string
}

// Task returns the allocation's task that the container runs.
func (c Container) Task(alloc drain.Alloc) (drain.Task, bool) {
	i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool {
		return c.Name == strings.ReplaceAll(t.Name, "/", "_")+"-"+alloc.ID
	})
	if i < 0 {
		return drain.Task{}, false
	}
	return alloc.Tasks[i], true
}

// Ending is how Stop found and left a container.
type Ending int

// The endings.
const (
	// AlreadyEnded means that it was not signalled.
	AlreadyEnded Ending = iota
	Exited
	Killed
)
