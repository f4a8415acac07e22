package hold

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	serviceUnit = "drainhold.service"
	// ServiceWait covers the unit's stop timeout and its start. It must end: the
	// start may be queued behind the very unit that runs the command.
	ServiceWait = 20 * time.Second
	lookEvery   = 250 * time.Millisecond
)

// ErrLocked is matched when another process is the agent.
var ErrLocked = journal.ErrLocked

// Service keeps commands out of the service's way: only it holds the delay lock.
type Service struct{ Systemd port.Systemd }

// Await waits for as long as systemd runs the service or is about to, until it answers.
// If it does not, a command may be the agent, and pid is the service's process, if any.
func (s Service) Await(ctx context.Context, answers func() bool) (pid uint32) {
	for end := time.Now().Add(ServiceWait); !answers(); {
		unit, err := s.Systemd.Inspect(ctx, serviceUnit)
		pid = unit.MainPID
		if err != nil || (unit.Gone() && !unit.Queued && unit.State != "deactivating") || time.Now().After(end) || bootclock.Sleep(ctx, lookEvery) != nil {
			break
		}
	}
	return pid
}

// Starts reports whether the service gets another process than pid before the
// context ends. That one then waits for the journal.
func (s Service) Starts(ctx context.Context, pid uint32) bool {
	for bootclock.Sleep(ctx, 2*lookEvery) == nil {
		if unit, err := s.Systemd.Inspect(ctx, serviceUnit); err == nil && unit.MainPID != 0 && unit.MainPID != pid {
			return true
		}
	}
	return false
}
