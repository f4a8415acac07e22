package procs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	signals "github.com/moby/sys/signal"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/witness"
)

const (
	// Nomad's defaults for these drivers.
	defaultSignal      = unix.SIGINT
	defaultKillTimeout = 5 * time.Second

	lookEvery = 25 * time.Millisecond
)

// Clear implements [witness.Witness]. Like Nomad, it leaves a process to stop its
// own children: the task's signal goes once to each process whose parent is not
// the task's. What is left after the task's kill timeout is killed.
func (w *Witness) Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	ref := taskRef{alloc.ID, leftover.Task}
	if w.config.NomadGone && leftover.ID == executedPrefix+ref.String() {
		return w.stopExecuted(ctx, alloc, ref)
	} else if leftover.ID != ref.String() {
		return fmt.Errorf("%q is not a cgroup of allocation %s, so its processes are left alone", leftover.ID, alloc.ID)
	}
	tree, err := readTree(w.config.CgroupRoot, w.config.CgroupParent())
	if err != nil {
		return err
	}
	group := tree.tasks[ref]
	signal, timeout := stopSettings(alloc, ref.task)
	killAt := time.Now().Add(timeout)
	signalled := map[int]bool{}
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()

	for {
		m, err := group.members(alloc.ID)
		if err != nil || len(m.task) == 0 {
			return err
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("task %q is still running: %w", ref.task, err)
		}
		if time.Now().Before(killAt) {
			var due []int
			for pid, p := range m.task {
				if _, hasParent := m.task[p.parent]; !hasParent && !signalled[pid] {
					due, signalled[pid] = append(due, pid), true
				}
			}
			err = group.signal(alloc.ID, due, signal)
		} else {
			err = group.kill(alloc.ID, m)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func stopSettings(alloc witness.Alloc, name string) (unix.Signal, time.Duration) {
	for _, task := range alloc.Tasks {
		if task.Name == name {
			if number, err := signals.ParseSignal(task.KillSignal); err == nil {
				return number, task.KillTimeout
			}
			return defaultSignal, task.KillTimeout
		}
	}
	return defaultSignal, defaultKillTimeout
}

func (g taskGroup) kill(allocID string, m members) error {
	if !m.shared {
		// No fork outruns this one.
		g.control("cgroup.kill", "1")
	}
	pids := make([]int, 0, len(m.task))
	for pid := range m.task {
		pids = append(pids, pid)
	}
	err := g.signal(allocID, pids, unix.SIGKILL)
	// On v1 a frozen process does not die, and Nomad may have ended with one frozen.
	g.control("freezer.state", "THAWED")
	return err
}

// signal takes hold of each process, by a pidfd where the kernel has them, and
// only then checks that it is the task's. A reused PID is thus never signalled.
func (g taskGroup) signal(allocID string, pids []int, signal unix.Signal) error {
	if len(pids) == 0 {
		return nil
	}
	held := make(map[int]*os.Process, len(pids))
	for _, pid := range pids {
		if pid == outOfSight {
			continue
		}
		p, err := os.FindProcess(pid)
		if err != nil {
			return err
		}
		defer p.Release() //nolint:errcheck // It fails only on Windows.
		held[pid] = p
	}
	m, err := g.members(allocID)
	if err != nil {
		return err
	}
	var failure error
	for pid, p := range held {
		if _, member := m.task[pid]; !member {
			continue
		}
		if err := p.Signal(signal); errors.Is(err, unix.EPERM) {
			failure = fmt.Errorf("signal process %d: %w; run drainhold as root", pid, err)
		} else if err != nil && !errors.Is(err, os.ErrProcessDone) {
			failure = fmt.Errorf("signal process %d: %w", pid, err)
		}
	}
	return failure
}
