package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// inUse says which daemons matter on this node.
type inUse struct {
	// NomadUnit is the unit that the settings name.
	NomadUnit      string
	Docker, Consul bool
	// Containers are the IDs of the node's containers.
	Containers []string
}

// readSystem finds the units in which the daemons really run, and reads them
// and drainhold's own.
func readSystem(ctx context.Context, systemd port.Units, use inUse) (s System) {
	s.DelayCap, _ = systemd.DelayCap(ctx)
	found := findDaemons()
	var client daemon
	s.Nomad, client = unitOf(ctx, systemd, nomadClients(found["nomad"]))
	s.Wrapper = wrapperOf(ctx, systemd, client, s.Nomad)
	if use.Consul {
		s.Consul, _ = unitOf(ctx, systemd, found["consul"])
	}
	if use.Docker {
		var dockerd daemon
		s.Docker, dockerd = unitOf(ctx, systemd, found["dockerd"])
		s.Slices = containerSlices(dockerd, use.Containers)
		s.Containerd = containerdUnit(ctx, systemd, dockerd, found["containerd"])
	}
	s.Units, s.Err = systemd.Placements(ctx, slices.Concat(OwnUnits(), s.Slices, []string{use.NomadUnit})...)
	return s
}

// unchanged reports cheaply whether drainhold's units are in the same states.
func (s System) unchanged(ctx context.Context, systemd port.Units) bool {
	states, err := systemd.States(ctx, OwnUnits()...)
	if err != nil || s.Err != nil {
		return err != nil && s.Err != nil
	}
	return !slices.ContainsFunc(OwnUnits(), func(name string) bool { return states[name] != s.Units[name].State })
}

type daemon struct {
	pid  int
	args []string
}

func procFile(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

// findDaemons lists the processes of Nomad's and Consul's agents and of Docker.
func findDaemons() map[string][]daemon {
	found := map[string][]daemon{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// Unlike the command line, the name can be read of a process that hangs.
		comm, _ := os.ReadFile(procFile(pid, "comm"))
		if string(comm) == "containerd\n" {
			found["containerd"] = append(found["containerd"], daemon{pid: pid})
		}
		for _, program := range []string{"nomad", "consul", "dockerd"} {
			if !strings.HasPrefix(string(comm), program) {
				continue
			}
			line, _ := os.ReadFile(procFile(pid, "cmdline"))
			if args := strings.Split(string(line), "\x00"); program == "dockerd" || (len(args) > 1 && args[1] == "agent") {
				found[program] = append(found[program], daemon{pid, args})
			}
		}
	}
	return found
}

// nomadClients tells a client from a server on the same host by its open state file.
func nomadClients(agents []daemon) []daemon {
	if len(agents) < 2 {
		return agents
	}
	return slices.DeleteFunc(agents, func(d daemon) bool {
		files, _ := filepath.Glob(procFile(d.pid, "fd/*"))
		return !slices.ContainsFunc(files, func(file string) bool {
			target, _ := os.Readlink(file)
			return filepath.Base(target) == "state.db"
		})
	})
}

// unitOf prefers a service to a scope: tasks may run the same programs.
func unitOf(ctx context.Context, systemd port.Units, candidates []daemon) (unit string, chosen daemon) {
	for _, d := range candidates {
		name, err := systemd.UnitOf(ctx, d.pid)
		if err == nil && systemService(name) {
			return name, d
		} else if err == nil && len(candidates) == 1 {
			unit, chosen = name, d
		}
	}
	return unit, chosen
}

func wrapperOf(ctx context.Context, systemd port.Units, client daemon, unit string) string {
	process, err := procfs.NewProc(client.pid)
	if err != nil {
		return ""
	}
	stat, _ := process.Stat()
	if theirs, _ := systemd.UnitOf(ctx, stat.PPID); theirs != unit {
		return ""
	}
	comm, _ := os.ReadFile(procFile(stat.PPID, "comm"))
	if name := strings.TrimSpace(string(comm)); !slices.Contains([]string{"tini", "dumb-init", "catatonit", "sudo"}, name) {
		return name
	}
	return ""
}

// containerdUnit is empty if Docker runs its own, or if there are several to choose from.
func containerdUnit(ctx context.Context, systemd port.Units, dockerd daemon, candidates []daemon) string {
	if dockerd.pid == 0 || len(candidates) != 1 {
		return ""
	}
	unit, _ := unitOf(ctx, systemd, candidates)
	if docker, _ := systemd.UnitOf(ctx, dockerd.pid); docker == unit {
		return ""
	}
	return unit
}

// flag returns the value of a long option.
func (d daemon) flag(name string) string {
	for i, arg := range d.args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		} else if arg == name && i+1 < len(d.args) {
			return d.args[i+1]
		}
	}
	return ""
}

// containerSlices goes by Docker's settings, and by where the containers are:
// Nomad before 1.7 chooses their parent itself.
func containerSlices(dockerd daemon, containers []string) []string {
	var settings struct {
		Parent string `json:"cgroup-parent"`
	}
	if data, err := textfile.Read(cmp.Or(dockerd.flag("--config-file"), "/etc/docker/daemon.json")); err == nil && dockerd.pid != 0 {
		_ = json.Unmarshal(data, &settings)
	}
	parents := []string{cmp.Or(dockerd.flag("--cgroup-parent"), settings.Parent)}
	for _, pattern := range []string{"*.slice", "*.slice/*.slice", "systemd/*.slice"} {
		scopes, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", pattern, "docker-*.scope"))
		for _, scope := range scopes {
			if slices.Contains(containers, strings.TrimSuffix(strings.TrimPrefix(filepath.Base(scope), "docker-"), ".scope")) {
				parents = append(parents, filepath.Dir(scope))
			}
		}
	}
	names := map[string]bool{}
	for _, parent := range parents {
		// A slice stops with those above it: a-b.slice is inside a.slice.
		stem, isSlice := strings.CutSuffix(filepath.Base(parent), ".slice")
		for ; isSlice && stem != ""; stem = stem[:max(0, strings.LastIndex(stem, "-"))] {
			names[stem+".slice"] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}
