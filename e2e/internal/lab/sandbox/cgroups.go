package sandbox

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	cgroupsVar  = "SANDBOX_CGROUPS"
)

// cgroup is the sandbox's place in one hierarchy. Inside, it looks like the hierarchy's root, so
// Nomad and Docker can use their usual paths without meeting those of another sandbox.
type cgroup struct {
	Mount       string
	Controllers string // empty for version 2
	Dir         string
}

func (g cgroup) isOnlyHierarchy() bool { return g.Mount == cgroupMount }

// createCgroups makes a cgroup below our own in each hierarchy. It also returns those that it
// made before an error.
func createCgroups() ([]cgroup, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	name := "drainhold-lab-" + rand.Text()[:8]
	var groups []cgroup
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		group := cgroup{Controllers: fields[1], Mount: mountOf(fields[1])}
		if group.Mount == "" {
			continue
		}
		parent := filepath.Join(group.Mount, fields[2])
		if !exists(parent) { // a container that is shown only its own part
			parent = group.Mount
		}
		if group.isOnlyHierarchy() {
			parent = parentWithControllers(parent)
		}
		group.Dir = filepath.Join(parent, name)
		if err := os.Mkdir(group.Dir, 0o755); err != nil {
			return groups, err
		}
		groups = append(groups, group)
		if slices.Contains(strings.Split(group.Controllers, ","), "cpuset") {
			for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
				if err := write(group.Dir, file, read(parent, file)); err != nil {
					return groups, err
				}
			}
		}
	}
	return groups, nil
}

// nomadControllers are those without which Nomad uses no cgroups of version 2 at all.
var nomadControllers = []string{"cpuset", "cpu", "io", "memory", "pids"}

func lackedControllers(dir, file string) []string {
	listed := strings.Fields(read(dir, file))
	return slices.DeleteFunc(slices.Clone(nomadControllers), func(name string) bool { return slices.Contains(listed, name) })
}

// MissingControllers names those that keep Nomad in this sandbox from using cgroups.
func MissingControllers() []string {
	if !exists(filepath.Join(cgroupMount, "cgroup.controllers")) {
		return nil
	}
	return lackedControllers(cgroupMount, "cgroup.controllers")
}

// parentWithControllers returns the nearest cgroup that hands them down. systemd hands down only
// those that its units use, so the rest are turned on at the root, as a Nomad client does.
func parentWithControllers(dir string) string {
	for ; dir != cgroupMount; dir = filepath.Dir(dir) {
		if len(lackedControllers(dir, "cgroup.subtree_control")) == 0 {
			return dir
		}
	}
	for _, name := range lackedControllers(dir, "cgroup.subtree_control") {
		// A container may refuse. See MissingControllers.
		_ = write(dir, "cgroup.subtree_control", "+"+name)
	}
	return dir
}

func mountOf(controllers string) string {
	candidates := []string{cgroupMount, filepath.Join(cgroupMount, "unified")}
	if controllers != "" {
		candidates = []string{filepath.Join(cgroupMount, strings.TrimPrefix(controllers, "name="))}
	}
	for _, dir := range candidates {
		if exists(filepath.Join(dir, "cgroup.procs")) {
			return dir
		}
	}
	return ""
}

func encodeCgroups(groups []cgroup) string {
	text, _ := json.Marshal(groups)
	return string(text)
}

// enterCgroups moves init into the sandbox's cgroups, and replaces /sys with one that shows only
// those and the sandbox's network devices.
func enterCgroups() error {
	var groups []cgroup
	if err := json.Unmarshal([]byte(os.Getenv(cgroupsVar)), &groups); err != nil {
		return err
	}
	for _, group := range groups {
		if err := write(group.Dir, "cgroup.procs", "0"); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("cgroup namespace: %w", err)
	}
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount /sys: %w", err)
	}
	if err := mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	if i := slices.IndexFunc(groups, cgroup.isOnlyHierarchy); i >= 0 {
		return errors.Join(groups[i].mount(), handDownControllers())
	}
	if err := mount("tmpfs", cgroupMount, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, group := range groups {
		if err := group.mount(); err != nil {
			return err
		}
	}
	return nil
}

func (g cgroup) mount() error {
	if err := os.MkdirAll(g.Mount, 0o755); err != nil {
		return err
	}
	if g.Controllers == "" {
		return mount("cgroup2", g.Mount, "cgroup2", 0, "")
	}
	if names := strings.Split(g.Controllers, ","); len(names) > 1 {
		for _, name := range names {
			if err := os.Symlink(g.Controllers, filepath.Join(cgroupMount, name)); err != nil {
				return err
			}
		}
	}
	return mount("cgroup", g.Mount, "cgroup", 0, g.Controllers)
}

// handDownControllers empties the version 2 root, which lets its children have controllers.
func handDownControllers() error {
	leaf := filepath.Join(cgroupMount, "init")
	if err := errors.Join(os.Mkdir(leaf, 0o755), write(leaf, "cgroup.procs", "0")); err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(read(cgroupMount, "cgroup.controllers")) {
		if err := write(cgroupMount, "cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	return nil
}

func thaw(groups []cgroup) {
	for _, group := range groups {
		if strings.Contains(group.Controllers, "freezer") {
			for _, dir := range group.tree() {
				_ = write(dir, "freezer.state", "THAWED")
			}
		}
	}
}

func removeCgroups(groups []cgroup) error {
	limit := time.Now().Add(cleanUpTime)
	for _, group := range groups {
		for _, dir := range slices.Backward(group.tree()) {
			// A cgroup stays busy for a moment after its last process has died.
			for err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT); err = unix.Rmdir(dir) {
				if time.Now().After(limit) {
					return fmt.Errorf("remove %s: %w", dir, err)
				}
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
	return nil
}

// tree lists the cgroup and its descendants, parents first.
func (g cgroup) tree() []string {
	var dirs []string
	_ = filepath.WalkDir(g.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func read(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}

func write(dir, file, text string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
