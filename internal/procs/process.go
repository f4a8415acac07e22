package procs

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bounded"
)

// readWait bounds a read of a process's file, which waits for as long as the
// process is stuck on a dead mount with its memory locked.
const readWait = 500 * time.Millisecond

// process is what /proc/PID/stat says. It is zero for one that cannot be read.
type process struct{ parent, group int }

func read[T any](pid int, file string, parse func(procfs.Proc) (T, error)) (T, error) {
	return bounded.Get(fmt.Sprintf("/proc/%d/%s", pid, file), readWait, func() (none T, _ error) {
		p, err := procfs.NewProc(pid)
		if err != nil {
			return none, err
		}
		return parse(p)
	})
}

// inspect counts a process as alive unless it is provably gone or a zombie.
func inspect(pid int) (p process, alive bool) {
	if pid == outOfSight {
		return p, true
	}
	stat, err := read(pid, "stat", procfs.Proc.Stat)
	if err != nil {
		// The hidepid mount option makes others' processes look absent.
		return p, !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	// A process whose first thread has ended reads as a zombie while the others run.
	ended := (stat.State == "Z" || stat.State == "X") && stat.NumThreads <= 1
	return process{stat.PPID, stat.PGRP}, !ended
}

func lookup(environ []string, name string) string {
	for _, entry := range environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// isNomadHelper recognises the executor and logmon, which outlive the agent, and
// which some versions put in the task's cgroup.
func isNomadHelper(pid int, allocID string) bool {
	args, _ := read(pid, "cmdline", procfs.Proc.CmdLine)
	executor := len(args) > 2 && args[1] == "executor" && strings.HasPrefix(args[2], "{")
	if logmon := len(args) == 2 && args[1] == "logmon"; !executor && !logmon {
		return false
	}
	environ, err := read(pid, "environ", wholeEnviron)
	// A task could take the same arguments, but has its allocation's ID as well.
	return errors.Is(err, os.ErrPermission) ||
		lookup(environ, "NOMAD_PLUGIN_MAGIC_COOKIE") != "" && lookup(environ, "NOMAD_ALLOC_ID") != allocID
}

var dockerCgroup = regexp.MustCompile(`(?:/|docker-)([0-9a-f]{64})(?:\.scope)?(?:/|$)`)

// inDocker reports whether a process is in a container that drainhold is not in.
func inDocker(pid int) bool {
	theirs, _ := read(pid, "cgroup", procfs.Proc.Cgroups)
	ours, _ := read(os.Getpid(), "cgroup", procfs.Proc.Cgroups)
	for _, group := range theirs {
		for _, match := range dockerCgroup.FindAllStringSubmatch(group.Path, -1) {
			if !slices.ContainsFunc(ours, func(own procfs.Cgroup) bool { return strings.Contains(own.Path, match[1]) }) {
				return true
			}
		}
	}
	return false
}

// isOwnKin recognises drainhold and its ancestors. If it was started from the
// allocation's environment, so were its children and the rest of its pipeline.
func isOwnKin(pid int, allocID string) bool {
	self := os.Getpid()
	for ancestor := self; ancestor != 0; {
		if ancestor == pid {
			return true
		}
		p, _ := inspect(ancestor)
		ancestor = p.parent
	}
	if os.Getenv("NOMAD_ALLOC_ID") != allocID {
		return false
	}
	p, _ := inspect(pid)
	return p.parent == self || p.group != 0 && p.group == unix.Getpgrp()
}
