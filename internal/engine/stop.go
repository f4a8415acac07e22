package engine

import (
	"cmp"
	"context"
	"syscall"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	"github.com/moby/sys/signal"

	"github.com/drainhold/drainhold/internal/port"
)

// Details is what a stop needs to know of a container. It is zero for one that does not exist.
type Details struct {
	Exists, Running bool
	StopSignal      string
	StopTimeout     time.Duration
}

// Inspect reads one container.
func (e *Engine) Inspect(ctx context.Context, id string) (Details, error) {
	if e.broken != nil {
		return Details{}, e.explain(e.broken)
	}
	c, err := e.client.InspectContainerWithOptions(docker.InspectContainerOptions{ID: id, Context: ctx})
	if err != nil {
		return Details{}, e.unlessGone(err)
	}
	// While Podman waits for a container to stop, only the status shows that it runs.
	details := Details{Exists: true, Running: c.State.Running || c.State.Status == "running" || c.State.Status == "stopping"}
	if c.Config != nil {
		details.StopSignal, details.StopTimeout = c.Config.StopSignal, time.Duration(max(0, c.Config.StopTimeout))*time.Second
	}
	return details, nil
}

// StopSignal reads a signal as the runtimes do: "QUIT", "SIGQUIT", "3" or
// "SIGRTMIN+3". Anything else is SIGTERM.
func StopSignal(name string) syscall.Signal {
	if number, err := signal.ParseSignal(name); err == nil {
		return number
	}
	return syscall.SIGTERM
}

// Signal reports whether the container was there to get the signal.
func (e *Engine) Signal(ctx context.Context, id string, number syscall.Signal) (bool, error) {
	if e.broken != nil {
		return false, e.explain(e.broken)
	}
	err := e.client.KillContainer(docker.KillContainerOptions{ID: id, Signal: docker.Signal(number), Context: ctx})
	return err == nil, e.unlessGone(err)
}

// Stop sends a container the named signal, or its own stop signal if the name
// is empty, and kills it if it has not exited within the timeout. With an error
// the ending still tells whether it may have been signalled.
func (e *Engine) Stop(ctx context.Context, id, signal string, timeout time.Duration) (port.Ending, error) {
	details, err := e.Inspect(ctx, id)
	if err != nil || !details.Running {
		return port.AlreadyEnded, err
	}
	return Escalate(ctx, StopSignal(cmp.Or(signal, details.StopSignal)), timeout,
		func(number syscall.Signal) (bool, error) { return e.Signal(ctx, id, number) },
		func(ctx context.Context) error {
			_, err := e.client.WaitContainerWithContext(id, ctx)
			return e.unlessGone(err)
		})
}

// Escalate is the course of a stop, given the means to signal a container and to wait for its end.
func Escalate(ctx context.Context, first syscall.Signal, timeout time.Duration,
	send func(syscall.Signal) (bool, error), wait func(context.Context) error,
) (port.Ending, error) {
	if sent, err := send(first); err != nil {
		return port.Exited, err
	} else if !sent {
		return port.AlreadyEnded, nil
	}
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := wait(waitCtx); err == nil || waitCtx.Err() == nil || ctx.Err() != nil {
		return port.Exited, err
	}
	if sent, err := send(syscall.SIGKILL); !sent {
		return port.Exited, err
	}
	return port.Killed, wait(ctx)
}

// Remove removes a container, running or not, with its anonymous volumes, as
// Nomad does.
func (e *Engine) Remove(ctx context.Context, id string) error {
	if e.broken != nil {
		return e.explain(e.broken)
	}
	return e.unlessGone(e.client.RemoveContainer(docker.RemoveContainerOptions{ID: id, Force: true, RemoveVolumes: true, Context: ctx}))
}
