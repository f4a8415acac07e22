package podman

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/internal/engine"
	"github.com/drainhold/drainhold/internal/port"
)

// signalWait is how long the service gets to answer, before a signal is sent without it.
const signalWait = 2 * time.Second

// locate finds the service that has a container. It gives none if all deny it.
func (p *Podman) locate(ctx context.Context, id string) (*engine.Engine, engine.Details, error) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	details, errs := make([]engine.Details, len(p.services)), make([]error, len(p.services))
	p.each(func(i int, service *engine.Engine) {
		if details[i], errs[i] = service.Inspect(ctx, id); details[i].Exists {
			found()
		}
	})
	if i := slices.IndexFunc(details, func(d engine.Details) bool { return d.Exists }); i >= 0 {
		return p.services[i], details[i], nil
	}
	return nil, engine.Details{}, errors.Join(errs...)
}

// Running reports whether a container exists and runs.
func (p *Podman) Running(ctx context.Context, id string) (bool, error) {
	_, details, err := p.locate(ctx, id)
	return details.Running, err
}

// StopTimeout is never known: the driver does not store the task's in its container.
func (*Podman) StopTimeout(context.Context, string) time.Duration { return 0 }

// Stop sends a container its own stop signal, since the driver ignores
// kill_signal, and kills it after the timeout. The service may be dead, or die meanwhile.
func (p *Podman) Stop(ctx context.Context, id, _ string, timeout time.Duration) (port.Ending, error) {
	main, stopSignal := mainProcess(id)
	if main == nil {
		service, _, err := p.locate(ctx, id)
		if service == nil {
			return port.AlreadyEnded, err
		}
		return service.Stop(ctx, id, "", timeout)
	}
	defer main.release()
	// The service comes first: under a runtime such as Kata, the process is not the task's own.
	answers := true
	return engine.Escalate(ctx, stopSignal, timeout, func(number syscall.Signal) (bool, error) {
		if answers {
			patience := signalWait
			if number != syscall.SIGKILL {
				// A slow service still passes it on, and a task may take a second one to mean "now".
				patience = max(patience, timeout)
			}
			sent, err := p.signal(ctx, id, number, patience)
			if sent {
				return true, nil
			}
			// The task may have ended of a signal that was passed on without an answer.
			if answers = err == nil; !answers && main.ended() {
				return true, nil
			}
		}
		return main.signal(number)
	}, main.wait)
}

// signal gives its patience only to a service that has just answered.
func (p *Podman) signal(ctx context.Context, id string, number syscall.Signal, patience time.Duration) (bool, error) {
	locateCtx, cancel := context.WithTimeout(ctx, signalWait)
	defer cancel()
	service, _, err := p.locate(locateCtx, id)
	if service == nil {
		return false, err
	}
	ctx, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	return service.Signal(ctx, id, number)
}

// Remove removes a container with its anonymous volumes, as the driver does.
func (p *Podman) Remove(ctx context.Context, id string) error {
	service, _, err := p.locate(ctx, id)
	if service == nil {
		return err
	}
	return service.Remove(ctx, id)
}
