// Package discovery finds this host's Nomad client among its processes: where it listens, and
// which systemd unit it is. It reads /proc and asks systemd, and connects to nothing that it finds.
package discovery

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/port"
)

const diskWait = time.Second

// Units is what the finder asks systemd.
type Units interface {
	UnitOf(ctx context.Context, pid int) (string, error)
	Inspect(ctx context.Context, unit string) (port.Unit, error)
}

// Finder implements port.Finder.
type Finder struct {
	// Proc is where the proc file system is, and UID the user that drainhold runs as.
	Proc  string
	UID   int
	Units Units
	// Unit is Nomad's, by the settings. With Only set, no other is looked at.
	Unit string
	Only bool
	// LastKnown, if set, gives the client that has been served. While its records exist, no other takes its place.
	LastKnown func() port.Host
}

// Client is a Nomad client's process.
type Client struct {
	PID int
	// Unit is the service whose process it is, or empty.
	Unit string
	// Wrapped is set if it is not that unit's main process.
	Wrapped bool
	// DockerHost is the variable in its environment, which its Docker driver falls back on.
	DockerHost string
	Sockets    []port.Socket
}

// clients leaves out those that any user of the host could have started.
func (f Finder) clients(ctx context.Context) (found []Client, hidden []int) {
	processes, hidden := f.processes()
	for _, p := range processes {
		unit, wrapped := f.serviceOf(ctx, p)
		if f.otherThanKnown(p) || (f.Only && unit != f.Unit) || (unit == "" && p.uid != 0 && p.uid != f.UID) {
			continue
		}
		// Another user's service may be anything that has been made to run a program of that name.
		trusted := unit != "" && (p.uid == 0 || unit == f.Unit)
		for i := range p.sockets {
			p.sockets[i].Trusted = trusted
		}
		found = append(found, Client{PID: p.pid, Unit: unit, Wrapped: wrapped, DockerHost: p.dockerHost, Sockets: p.sockets})
	}
	return found, hidden
}

// serviceOf names the service that was started to run a process, be it through a wrapper
// script. A task in Nomad's own cgroup is further from the main process than that.
func (f Finder) serviceOf(ctx context.Context, p process) (name string, wrapped bool) {
	name, err := f.Units.UnitOf(ctx, p.pid)
	if err != nil || !strings.HasSuffix(name, ".service") || strings.HasPrefix(name, "user@") {
		return "", false
	}
	unit, err := f.Units.Inspect(ctx, name)
	if err != nil || !slices.Contains([]int{p.pid, p.parent}, int(unit.MainPID)) || unit.MainPID == 0 {
		return "", false
	}
	return name, int(unit.MainPID) != p.pid
}

// otherThanKnown keeps a second client from standing in for ours while that restarts or has exited.
func (f Finder) otherThanKnown(p process) bool {
	if f.LastKnown == nil {
		return false
	}
	dir := f.LastKnown().StateDir
	path := filepath.Join(dir, stateFile)
	if dir == "" || p.state == path {
		return false
	}
	other, _ := bounded.Get(path, diskWait, func() (bool, error) {
		ours, err := os.Stat(path)
		theirs, _ := os.Stat(p.stateLink)
		return err == nil && !os.SameFile(ours, theirs), nil
	})
	return other
}

// Find implements port.Finder.
func (f Finder) Find(ctx context.Context) ([]port.Socket, error) {
	clients, hidden := f.clients(ctx)
	clients = slices.DeleteFunc(clients, func(c Client) bool { return len(c.Sockets) == 0 })
	switch {
	case len(clients) == 1:
		return clients[0].Sockets, nil
	case len(clients) > 1:
		var names []string
		for _, c := range clients {
			names = append(names, fmt.Sprintf("%s at %s", cmp.Or(c.Unit, fmt.Sprint("process ", c.PID)), c.Sockets[0].Address))
		}
		return nil, api.Problem{
			Cause: "several Nomad clients run on this host: " + strings.Join(names, " and "),
			Cure:  "choose one with nomad.address or NOMAD_ADDR", Err: port.ErrSetup,
		}
	case len(hidden) > 0:
		return nil, api.Problem{
			Cause: fmt.Sprintf("a Nomad agent runs as process %d, but this user may not see where it listens", hidden[0]),
			Cure:  "use sudo, or point NOMAD_ADDR at this host's client", Err: port.ErrNoAgent,
		}
	}
	return nil, nil
}

// At returns the one client that listens at an address. Where the address names no IP, or one that
// no client has, its port decides. The zero address matches any client, even one that is exiting.
func (f Finder) At(ctx context.Context, address netip.AddrPort) (Client, bool) {
	clients, _ := f.clients(ctx)
	keep := func(matches func(port.Socket) bool) {
		clients = slices.DeleteFunc(clients, func(c Client) bool { return !slices.ContainsFunc(c.Sockets, matches) })
	}
	if address.Port() != 0 {
		keep(func(s port.Socket) bool { return s.Address.Port() == address.Port() })
	}
	if len(clients) > 1 {
		keep(func(s port.Socket) bool { return s.Address == address })
	}
	if len(clients) != 1 {
		return Client{}, false
	}
	return clients[0], true
}
