package procs

import (
	"bytes"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// process is what /proc/PID/stat says. It is zero for one that cannot be read.
type process struct{ parent, group int }

func procFile(pid int, name string) ([]byte, error) {
	return os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
}

// inspect counts a process as alive unless it is provably gone or a zombie.
func inspect(pid int) (p process, alive bool) {
	if pid == outOfSight {
		return p, true
	}
	stat, err := procFile(pid, "stat")
	// The fields follow the program's name, which may itself hold a bracket.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, parent, group, threads = 0, 1, 2, 17
	if err != nil || len(fields) <= threads {
		// The hidepid mount option makes others' processes look absent.
		return p, !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	p.parent, _ = strconv.Atoi(fields[parent])
	p.group, _ = strconv.Atoi(fields[group])
	// A process whose first thread has ended reads as a zombie while the others run.
	ended := (fields[state] == "Z" || fields[state] == "X") && (fields[threads] == "1" || fields[threads] == "0")
	return p, !ended
}

func lookup(environ []byte, name string) string {
	prefix := []byte(name + "=")
	for entry := range bytes.SplitSeq(environ, []byte{0}) {
		if value, ok := bytes.CutPrefix(entry, prefix); ok {
			return string(value)
		}
	}
	return ""
}

// isNomadHelper recognises the executor and logmon, which outlive the agent, and
// which some versions put in the task's cgroup.
func isNomadHelper(pid int, allocID string) bool {
	cmdline, _ := procFile(pid, "cmdline")
	_, args, _ := bytes.Cut(cmdline, []byte{0})
	if !bytes.HasPrefix(args, []byte("executor\x00{")) && string(args) != "logmon\x00" {
		return false
	}
	environ, err := procFile(pid, "environ")
	// A task could take the same arguments, but has its allocation's ID as well.
	return errors.Is(err, os.ErrPermission) ||
		lookup(environ, "NOMAD_PLUGIN_MAGIC_COOKIE") != "" && lookup(environ, "NOMAD_ALLOC_ID") != allocID
}

var dockerCgroup = regexp.MustCompile(`(?m)(?:/|docker-)([0-9a-f]{64})(?:\.scope)?(?:/|$)`)

// inDocker reports whether a process is in a container that drainhold is not in.
func inDocker(pid int) bool {
	theirs, _ := procFile(pid, "cgroup")
	ours, _ := procFile(os.Getpid(), "cgroup")
	for _, match := range dockerCgroup.FindAllSubmatch(theirs, -1) {
		if !bytes.Contains(ours, match[1]) {
			return true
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
	if environ, _ := procFile(self, "environ"); lookup(environ, "NOMAD_ALLOC_ID") != allocID {
		return false
	}
	p, _ := inspect(pid)
	return p.parent == self || p.group != 0 && p.group == unix.Getpgrp()
}
