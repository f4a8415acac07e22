package doctor

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/port"
)

// Podman is what a drain would ask about the tasks of Nomad's podman driver.
type Podman struct {
	port.Runtime
	Endpoints []string
	InUse     bool
}

// PodmanFacts is zero where Nomad does not use Podman.
type PodmanFacts struct {
	// Err is why it cannot be asked.
	Err error
	// NoContainers is set if it has none of the running allocations.
	NoContainers bool
	// Services are the units that answer at its sockets, and Slices those that hold, or will hold, its containers.
	Services []string
	Slices   []port.Placement
}

func usesPodman(a drain.Alloc) bool { return a.UsesDriver(port.PodmanDriver) }

func (e *examination) podman() {
	switch p := e.Podman; {
	case p.Err != nil:
		e.fail(api.PodmanUnreachable, e.criticalIf(usesPodman), p.Err, "see `journalctl -u podman.service`")
	case p.NoContainers:
		e.find(api.PodmanNotNomads, api.Critical, "Nomad runs tasks in Podman here, but the socket that its driver names leads to none of their containers",
			"if Nomad runs in a container, mount Podman's socket at the same path as on the host")
	}
	if e.System.Err != nil {
		return
	}
	for _, unit := range e.Podman.Services {
		e.orderAgainst(unit, api.Critical, false)
	}
	severity := e.unlessLocked(api.Critical)
	for _, slice := range e.Podman.Slices {
		if slice.StopsAtShutdown {
			e.find(api.SliceStopsEarly, severity, "Podman puts containers in "+slice.Name+", which systemd stops, with all of them, as soon as a shutdown is past the delay lock",
				"put DefaultDependencies=no under [Unit] in /etc/systemd/system/"+slice.Name+".d/drainhold.conf, then run `systemctl daemon-reload`")
		}
	}
}

func probePodman(ctx context.Context, systemd port.Units, client *Client, allocs []drain.Alloc) (facts PodmanFacts) {
	if client == nil || (!client.Podman.InUse && !slices.ContainsFunc(allocs, usesPodman)) {
		return facts
	}
	running := runningInPodman(allocs)
	containers, err := client.Podman.Containers(ctx, running)
	// A task that has just ended looks like the wrong service for a moment.
	if facts.Err = err; err == nil && len(running) > 0 && len(containers) == 0 && bootclock.Sleep(ctx, 2*time.Second) == nil {
		if view, err := client.Node.Read(ctx, 0, false); err == nil {
			for id := range runningInPodman(view.List.Allocs) {
				facts.NoContainers = facts.NoContainers || running[id]
			}
		}
	}

	// A service that hangs must not use up systemd's time.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), DockerProbe)
	defer cancel()
	for _, endpoint := range client.Podman.Endpoints {
		if unit := podmanUnit(ctx, systemd, endpoint); unit != "" && !slices.Contains(facts.Services, unit) {
			facts.Services = append(facts.Services, unit)
		}
	}
	names := podmanSlices(containers, facts.Services)
	placements, _ := systemd.Placements(ctx, names...)
	for _, name := range names {
		facts.Slices = append(facts.Slices, placements[name])
	}
	return facts
}

func runningInPodman(allocs []drain.Alloc) map[string]bool {
	running := map[string]bool{}
	for _, alloc := range allocs {
		if !alloc.Unwanted && slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Driver == port.PodmanDriver && t.State == drain.TaskRunning }) {
			running[alloc.ID] = true
		}
	}
	return running
}

// podmanUnit names the unit behind a socket. For a user's Podman that is the
// user's manager, whose stop also ends the containers.
func podmanUnit(ctx context.Context, systemd port.Units, endpoint string) string {
	switch pid := listenerOf(ctx, endpoint); pid {
	case 0:
		return ""
	case 1:
		// systemd made the socket, and has handed it to the service.
		unit, _ := unitOf(ctx, systemd, podmanServices())
		return unit
	default:
		unit, _ := systemd.UnitOf(ctx, pid)
		return unit
	}
}

// listenerOf gives the process that made a Unix socket, or zero.
func listenerOf(ctx context.Context, endpoint string) (pid int) {
	path, isUnix := strings.CutPrefix(endpoint, "unix://")
	if !isUnix {
		return 0
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return 0
	}
	defer conn.Close()
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

func podmanServices() (found []daemon) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if comm, _ := p.Comm(); comm == "podman" {
			if args, _ := p.CmdLine(); slices.Contains(args, "system") && slices.Contains(args, "service") {
				found = append(found, daemon{p.PID, args})
			}
		}
	}
	return found
}

// podmanSlices goes by where the containers are, and by where the driver will
// put the next one: in nomad.slice on cgroup v2, and else Podman puts it in machine.slice.
func podmanSlices(containers []port.Container, services []string) (names []string) {
	const cgroups = "/sys/fs/cgroup"
	if slices.ContainsFunc(services, func(unit string) bool { return !strings.HasPrefix(unit, "user@") }) {
		names = []string{"nomad.slice"}
		if _, err := os.Stat(cgroups + "/cgroup.controllers"); err != nil {
			names = []string{"machine.slice"}
		}
	}
	for _, pattern := range []string{"*.slice", "*.slice/*.slice", "systemd/*.slice"} {
		scopes, _ := filepath.Glob(filepath.Join(cgroups, pattern, "libpod-*.scope"))
		for _, scope := range scopes {
			if slices.ContainsFunc(containers, func(c port.Container) bool { return filepath.Base(scope) == "libpod-"+c.ID+".scope" }) {
				parents := strings.Split(filepath.Dir(scope), "/")
				names = append(names, slices.DeleteFunc(parents, func(name string) bool { return !strings.HasSuffix(name, ".slice") })...)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
