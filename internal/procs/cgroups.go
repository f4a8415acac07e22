package procs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// outOfSight is how cgroup v2 lists a process of another PID namespace.
const outOfSight = 0

var isAllocID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString

// tree is the tasks' cgroups of all Nomad clients on the host:
//
//	v2, Nomad 1.3 to 1.6   nomad.slice/ALLOC.TASK.scope
//	v2, from Nomad 1.7     nomad.slice/{share,reserve}.slice/ALLOC.TASK.scope
//	v1, from Nomad 1.7     freezer/nomad/ALLOC.TASK
//
// On v1, older versions give their cgroups random names.
type tree struct {
	tasks map[taskRef]taskGroup
	// namesTasks is set if a running task would be found in it.
	namesTasks bool
}

// taskGroup is the directories of a task's cgroup. An upgrade can leave two.
type taskGroup []string

func readTree(root, parent string) (tree, error) {
	t := tree{tasks: map[taskRef]taskGroup{}}
	v2, err := exists(filepath.Join(root, "cgroup.controllers"))
	if err != nil {
		return t, err
	}
	parents := []string{"nomad"}
	if v2 {
		parents = []string{"nomad.slice"}
	}
	if parent = strings.Trim(parent, "/"); parent != "" && parent != parents[0] {
		parents = append(parents, parent)
	}
	for _, parent := range parents {
		// Every version that names its cgroups makes the marker when it starts.
		marker := filepath.Join(root, "cpuset", parent, "share")
		dirs, suffix := []string{filepath.Join(root, "freezer", parent)}, ""
		if v2 {
			marker = filepath.Join(root, parent)
			dirs, suffix = []string{marker, filepath.Join(marker, "share.slice"), filepath.Join(marker, "reserve.slice")}, ".scope"
		}
		marked, err := exists(marker)
		if err != nil {
			return t, err
		}
		t.namesTasks = t.namesTasks || marked
		for _, dir := range dirs {
			if err := t.addTasks(dir, suffix); err != nil {
				return t, err
			}
		}
	}
	return t, nil
}

func (t tree) addTasks(dir, suffix string) error {
	names, err := childGroups(dir)
	for _, name := range names {
		stem, hasSuffix := strings.CutSuffix(name, suffix)
		if alloc, task, _ := strings.Cut(stem, "."); hasSuffix && task != "" && isAllocID(alloc) {
			ref := taskRef{alloc, task}
			t.tasks[ref] = append(t.tasks[ref], filepath.Join(dir, name))
		}
	}
	return err
}

// members is who lives in a task's cgroup, and in those that the task made below it.
type members struct {
	task map[int]process
	// shared is set if one of Nomad's helpers, or drainhold, is there too.
	shared bool
}

func (g taskGroup) members(allocID string) (members, error) {
	m := members{task: map[int]process{}}
	for dirs := slices.Clone(g); len(dirs) > 0; dirs = dirs[1:] {
		list, err := os.ReadFile(filepath.Join(dirs[0], "cgroup.procs"))
		// A threaded cgroup's processes are listed by its parent.
		if err != nil && !vanished(err) && !errors.Is(err, unix.EOPNOTSUPP) {
			return m, unreadable(err)
		}
		for field := range strings.FieldsSeq(string(list)) {
			pid, err := strconv.Atoi(field)
			if err != nil {
				return m, fmt.Errorf("%s lists %q as a process", dirs[0], field)
			}
			switch p, alive := inspect(pid); {
			case !alive:
			case pid == os.Getpid() || isNomadHelper(pid, allocID):
				m.shared = true
			default:
				m.task[pid] = p
			}
		}
		children, err := childGroups(dirs[0])
		if err != nil {
			return m, err
		}
		for _, child := range children {
			dirs = append(dirs, filepath.Join(dirs[0], child))
		}
	}
	return m, nil
}

// control writes to a file that only some versions of cgroups have.
func (g taskGroup) control(name, value string) {
	for _, dir := range g {
		if file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0); err == nil {
			_, _ = file.WriteString(value)
			file.Close()
		}
	}
}

func childGroups(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !vanished(err) {
		return nil, unreadable(err)
	}
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

func exists(path string) (bool, error) {
	_, err := os.Stat(path)
	if err != nil && !vanished(err) {
		return false, unreadable(err)
	}
	return err == nil, nil
}

func vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func unreadable(err error) error { return fmt.Errorf("cannot read Nomad's cgroups: %w", err) }
