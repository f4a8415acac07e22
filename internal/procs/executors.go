package procs

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/witness"
)

// Where Nomad makes no cgroups, as without root, a task's processes are those that have
// its ID in their environment and descend from one of Nomad's executors.

const executedPrefix = "executor:"

func underExecutor(pid int, allocID string) bool {
	for p, alive := inspect(pid); alive && p.parent > 1; p, alive = inspect(p.parent) {
		if isNomadHelper(p.parent, allocID) {
			return true
		}
	}
	return false
}

// stopExecuted is Clear for such a task. Each process is held before it is checked, so a
// reused PID is never signalled.
func (w *Witness) stopExecuted(ctx context.Context, alloc witness.Alloc, ref taskRef) error {
	hints, _, err := w.environs.scan(ctx)
	if err != nil && !errors.Is(err, errOutOfTime) {
		return err
	}
	var held []*os.Process
	for _, pid := range hints[ref] {
		if p, err := os.FindProcess(pid); err == nil {
			defer p.Release() //nolint:errcheck // It fails only on Windows.
			if underExecutor(pid, alloc.ID) {
				held = append(held, p)
			}
		}
	}
	signal, timeout := stopSettings(alloc, ref.task)
	for _, p := range held {
		if own, _ := inspect(p.Pid); !slices.Contains(hints[ref], own.parent) {
			_ = p.Signal(signal)
		}
	}
	for killAt := time.Now().Add(timeout); ; {
		held = slices.DeleteFunc(held, func(p *os.Process) bool {
			_, alive := inspect(p.Pid)
			return !alive || (time.Now().After(killAt) && errors.Is(p.Signal(unix.SIGKILL), os.ErrProcessDone))
		})
		if len(held) == 0 {
			return nil
		} else if err := bootclock.Sleep(ctx, lookEvery); err != nil {
			return err
		}
	}
}
