// Package discovery finds this host's Nomad client among its processes: where it listens, and
// which systemd unit it is. It reads /proc and asks systemd, and connects to nothing that it finds.
package discovery

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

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
}

// Client is a Nomad client's process.
type Client struct {
	PID int
	// Unit is the service whose process it is, or empty.
	Unit string
	// DockerHost is the variable in its environment, which its Docker driver falls back on.
	DockerHost string
	Sockets    []port.Socket
}

// clients leaves out those that any user of the host could have started.
func (f Finder) clients(ctx context.Context) (found []Client, hidden []int) {
	processes, hidden := f.processes()
	for _, p := range processes {
		unit := f.serviceOf(ctx, p)
		if (f.Only && unit != f.Unit) || (unit == "" && p.uid != 0 && p.uid != f.UID) {
			continue
		}
		// Another user's service may be anything that has been made to run a program of that name.
		trusted := unit != "" && (p.uid == 0 || unit == f.Unit)
		for i := range p.sockets {
			p.sockets[i].Trusted = trusted
		}
		found = append(found, Client{PID: p.pid, Unit: unit, DockerHost: p.dockerHost, Sockets: p.sockets})
	}
	return found, hidden
}

// serviceOf names the service that was started to run a process, be it through a wrapper
// script. A task in Nomad's own cgroup is further from the main process than that.
func (f Finder) serviceOf(ctx context.Context, p process) string {
	name, err := f.Units.UnitOf(ctx, p.pid)
	if err != nil || !strings.HasSuffix(name, ".service") || strings.HasPrefix(name, "user@") {
		return ""
	}
	if unit, err := f.Units.Inspect(ctx, name); err != nil || !slices.Contains([]int{p.pid, p.parent}, int(unit.MainPID)) || unit.MainPID == 0 {
		return ""
	}
	return name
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
