package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	privateDir  = "/run/lab"
	cleanUpTime = time.Minute
	namespaces  = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
)

var errUnavailable = errors.New("the host does not allow it")

// keep runs the best sandbox that the host allows, until it ends or stdin is closed.
func keep(link *os.File) int {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer cancel()
	// Writing to a caller that has died must not cut the clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		complain(err)
		return 1
	}

	modes := []Mode{User, Shared}
	if forced := os.Getenv(forceVar); forced != "" {
		modes = []Mode{Mode(forced)}
	} else if os.Geteuid() == 0 {
		modes = []Mode{Root, User, Shared}
	}
	for _, mode := range modes {
		status, err := keepMode(ctx, &Inside{Mode: mode, Dir: privateDir, Link: link})
		if err == nil {
			return status
		}
		complain(fmt.Errorf("mode %q: %w", mode, err))
		if !errors.Is(err, errUnavailable) {
			break
		}
	}
	return 1
}

func keepMode(ctx context.Context, inside *Inside) (status int, err error) {
	attr := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var groups []cgroup
	switch inside.Mode {
	case Root:
		attr.Cloneflags = namespaces
		groups, err = createCgroups()
		defer func() { err = errors.Join(err, removeCgroups(groups)) }()
		if err != nil {
			return 0, fmt.Errorf("%w: %w", errUnavailable, err)
		}
	case User:
		attr.Cloneflags = namespaces | unix.CLONE_NEWUSER
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
		attr.UidMappings, attr.GidMappings = unprivileged(os.Geteuid()), unprivileged(os.Getegid())
	case Shared:
		if inside.Dir, err = os.MkdirTemp("", "lab"); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(inside.Dir)) }()
	default:
		return 0, fmt.Errorf("no such mode; set %s to root, user or shared", forceVar)
	}

	cmd := again("init", inside)
	cmd.Env = append(cmd.Env, cgroupsVar+"="+encodeCgroups(groups))
	cmd.SysProcAttr = attr
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	status = waitOrKill(ctx, cmd, groups)
	if err := killOrphans(); err != nil {
		return 0, err
	}
	if status == exitNoSandbox {
		return 0, errUnavailable
	}
	return status, nil
}

// unprivileged maps an ID to itself, but root to nobody, so that Nomad tries nothing that needs root.
func unprivileged(id int) []syscall.SysProcIDMap {
	mapping := syscall.SysProcIDMap{ContainerID: id, HostID: id, Size: 1}
	if id == 0 {
		mapping.ContainerID = Nobody
	}
	return []syscall.SysProcIDMap{mapping}
}

func waitOrKill(ctx context.Context, cmd *exec.Cmd, groups []cgroup) int {
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-done:
			return cmd.ProcessState.ExitCode()
		case <-ticks:
		}
		if ctx.Err() != nil {
			_ = cmd.Process.Kill()
		}
		// Init's exit waits for every process inside, and a frozen one cannot die.
		if isExiting(cmd.Process.Pid) {
			thaw(groups)
		}
	}
}

// isExiting relies on a process giving up its memory, and with it its arguments, early in its exit.
func isExiting(pid int) bool {
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return len(args) == 0
}

// killOrphans ends the descendants that fell to the keeper for want of a PID namespace.
func killOrphans() error {
	for limit := time.Now().Add(cleanUpTime); time.Now().Before(limit); {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return nil
		}
		if pid > 0 {
			continue
		}
		for _, child := range Children(os.Getpid()) {
			_ = unix.Kill(child, unix.SIGKILL)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("processes %v would not die", Children(os.Getpid()))
}

// Children lists the processes whose parent is the given one.
func Children(parent int) []int {
	var children []int
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file)
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			children = append(children, pid)
		}
	}
	return children
}
