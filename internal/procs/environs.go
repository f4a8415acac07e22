package procs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bounded"
)

// settledAfter is the age from which a process that has no allocation's ID is
// not read again. A younger one may be a fork that has yet to start its task.
const settledAfter = 5 * time.Second

var errOutOfTime = errors.New("there was no time to read every process's environment; look for a dead mount")

// identity tells a process from an earlier one with its PID, for the price of
// one stat: the kernel makes a new inode for each.
type identity struct {
	pid   int
	inode uint64
	made  unix.Timespec
}

// wholeEnviron reads past the 1 MiB at which procfs stops.
func wholeEnviron(p procfs.Proc) ([]string, error) {
	data, err := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/environ")
	return strings.Split(string(data), "\x00"), err
}

// environs finds processes by NOMAD_ALLOC_ID. Its zero value is ready.
type environs struct {
	mu sync.Mutex
	// unrelated is replaced, never changed.
	unrelated map[identity]bool
}

// scan gives the PIDs, in order, of each task's live processes, and those of the
// processes whose environment hangs. With errOutOfTime it gives those found so far.
func (e *environs) scan(ctx context.Context) (hints map[taskRef][]int, hung []int, err error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, nil, fmt.Errorf("list processes: %w", err)
	}
	sort.Sort(all)
	e.mu.Lock()
	known := e.unrelated
	e.mu.Unlock()

	hints, unrelated := map[taskRef][]int{}, make(map[identity]bool, len(known))
	for _, p := range all {
		// One more read that hangs must leave the caller time to use the answer.
		if end, timed := ctx.Deadline(); ctx.Err() != nil || timed && len(hung) > 0 && time.Until(end) < 2*readWait {
			return hints, hung, errOutOfTime
		}
		var stat unix.Stat_t
		pid := p.PID
		if unix.Stat("/proc/"+strconv.Itoa(pid), &stat) != nil {
			continue
		}
		id := identity{pid, stat.Ino, stat.Ctim}
		if known[id] {
			unrelated[id] = true
			continue
		}
		// A zombie has no environment, and another user's needs root.
		environ, err := read(pid, "environ", wholeEnviron)
		if errors.Is(err, bounded.ErrHung) {
			hung = append(hung, pid)
			continue
		} else if err != nil && !vanished(err) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, os.ErrPermission) {
			return nil, nil, fmt.Errorf("read a process's environment: %w", err)
		}
		if alloc := lookup(environ, "NOMAD_ALLOC_ID"); isAllocID(alloc) {
			ref := taskRef{alloc, lookup(environ, "NOMAD_TASK_NAME")}
			hints[ref] = append(hints[ref], pid)
		} else if time.Since(time.Unix(stat.Ctim.Unix())) > settledAfter {
			unrelated[id] = true
		}
	}
	e.mu.Lock()
	e.unrelated = unrelated
	e.mu.Unlock()
	return hints, hung, nil
}
