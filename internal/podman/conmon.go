package podman

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/engine"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	// readWait bounds the reads about one container, whose disk may be dead.
	readWait  = 2 * time.Second
	lookEvery = 25 * time.Millisecond
)

var isContainerID = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

// monitor is a conmon process, which is the parent of one running container.
type monitor struct {
	engine.Listed
	pid, mainPID int
	stopSignal   syscall.Signal
}

// named lists the processes of a program. The kernel keeps 15 bytes of its name.
func named(program string) []procfs.Proc {
	all, _ := procfs.AllProcs()
	return slices.DeleteFunc(all, func(p procfs.Proc) bool {
		comm, _ := p.Comm()
		return comm != program[:min(len(program), 15)]
	})
}

// monitors lists those of tasks' containers, or only of the given ones.
func monitors(ids ...string) (found []monitor) {
	for _, p := range named("conmon") {
		m, err := bounded.Get(fmt.Sprint("conmon ", p.PID), readWait, func() (monitor, error) { return readMonitor(p, ids) })
		// A monitor outlives its container while it cleans up.
		if err == nil && m.AllocID != "" && isChild(m.mainPID, m.pid) {
			found = append(found, m)
		}
	}
	return found
}

func readMonitor(p procfs.Proc, ids []string) (m monitor, err error) {
	args, err := p.CmdLine()
	option := func(name string) string {
		if i := slices.Index(args, name); i >= 0 && i+1 < len(args) {
			return args[i+1]
		}
		return ""
	}
	m.pid, m.Container = p.PID, port.Container{ID: option("-c"), Name: option("-n"), Running: true, State: "running"}
	// A `podman exec` has a conmon too.
	if !isContainerID(m.ID) || slices.Contains(args, "--exec-process-spec") || (ids != nil && !slices.Contains(ids, m.ID)) {
		return m, err
	}
	pid, pidErr := textfile.Read(option("-p"))
	data, specErr := textfile.Read(filepath.Join(option("-b"), "config.json"))
	// The file also has the task's environment, which is not to be kept.
	var spec struct {
		Mounts      []struct{ Source string }
		Annotations struct {
			StopSignal string `json:"org.opencontainers.image.stopSignal"`
		}
	}
	if err := errors.Join(pidErr, specErr, json.Unmarshal(data, &spec)); err != nil {
		return m, err
	}
	for _, mount := range spec.Mounts {
		m.Mounts = append(m.Mounts, mount.Source)
	}
	m.AllocID, m.stopSignal = allocOf(m.Listed, nil), engine.StopSignal(spec.Annotations.StopSignal)
	m.mainPID, err = strconv.Atoi(strings.TrimSpace(string(pid)))
	return m, err
}

// process is a container's first, held by a pidfd where the kernel has them.
type process struct {
	*os.Process
	parent int
}

// mainProcess gives nil if the host's processes do not show the container to run.
func mainProcess(id string) (*process, syscall.Signal) {
	for _, m := range monitors(id) {
		held, err := os.FindProcess(m.mainPID)
		if err != nil {
			continue
		}
		// Whatever the file says, only a child of the monitor is ever signalled.
		p := &process{held, m.pid}
		if !p.ended() {
			return p, m.stopSignal
		}
		p.release()
	}
	return nil, 0
}

func (p *process) release() { _ = p.Release() }

func (p *process) ended() bool { return !isChild(p.Pid, p.parent) }

func isChild(pid, parent int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.PPID == parent
}

func (p *process) signal(number syscall.Signal) (bool, error) {
	switch err := p.Signal(number); {
	case errors.Is(err, os.ErrProcessDone):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("signal process %d: %w", p.Pid, err)
	}
	return true, nil
}

// wait goes by the process itself, which outlives a monitor that is killed.
func (p *process) wait(ctx context.Context) error {
	for !errors.Is(p.Signal(syscall.Signal(0)), os.ErrProcessDone) {
		if err := bootclock.Sleep(ctx, lookEvery); err != nil {
			return fmt.Errorf("process %d is still running: %w", p.Pid, err)
		}
	}
	return nil
}
