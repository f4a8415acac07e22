// Package haproxy is the witness behind drainhold-haproxy. It confirms that
// HAProxy sends no new traffic to an allocation's addresses, and has no
// connections in use there.
package haproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/drainhold/drainhold/witness"
)

// Witness asks one HAProxy through its runtime API.
type Witness struct {
	api      runtimeAPI
	mayDrain bool

	// mu keeps the changes to servers in order, and guards what follows.
	mu sync.Mutex
	// drained has the address of each server that this process drained.
	drained  map[string]netip.AddrPort
	watching bool
}

// Open checks the plugin's settings. It does no I/O.
func Open(settings map[string]string) (*Witness, error) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if name != "socket" && name != "drain" {
			return nil, fmt.Errorf("there is no setting %q, only socket and drain", name)
		}
	}
	w := &Witness{drained: map[string]netip.AddrPort{}}
	switch socket := settings["socket"]; {
	case filepath.IsAbs(socket):
		w.api, w.mayDrain = runtimeAPI{"unix", socket}, true
	case isHostPort(socket):
		// A remote HAProxy outlives this host, and nobody would undo a drain there.
		w.api = runtimeAPI{"tcp", socket}
	default:
		return nil, fmt.Errorf("socket must be the absolute path or the host:port of HAProxy's stats socket, not %q", socket)
	}
	if value, set := settings["drain"]; set {
		if value != "true" && value != "false" {
			return nil, fmt.Errorf(`drain must be "true" or "false", not %q`, value)
		}
		w.mayDrain = value == "true"
	}
	return w, nil
}

func isHostPort(address string) bool {
	_, port, splitErr := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return errors.Join(splitErr, portErr) == nil
}

// List reports each server at an allocation's address that takes new traffic,
// and each that has connections.
func (w *Witness) List(ctx context.Context, query witness.Query) (witness.Findings, error) {
	found := witness.Findings{Doubts: map[string]string{}}
	// An empty query is a check that HAProxy answers.
	if len(query.Allocs) > 0 && !slices.ContainsFunc(query.Allocs, func(a witness.Alloc) bool { return len(a.Addresses) > 0 }) {
		return found, nil
	}
	servers, err := w.api.servers(ctx)
	if err != nil {
		return found, err
	}
	for _, alloc := range query.Allocs {
		own, err := serversOf(alloc, servers)
		if err != nil {
			found.Doubts[alloc.ID] = err.Error()
		}
		for _, s := range own {
			if s.takesTraffic {
				found.Leftovers = append(found.Leftovers, witness.Leftover{
					ID: leftoverID("traffic", alloc, s), AllocID: alloc.ID, Clearable: w.canDrain(s),
					What: fmt.Sprintf("HAProxy server %s (%s) takes new traffic", s.name, s.address),
				})
			}
			if s.connections > 0 {
				found.Leftovers = append(found.Leftovers, witness.Leftover{
					ID: leftoverID("connections", alloc, s), AllocID: alloc.ID,
					What: fmt.Sprintf("HAProxy server %s (%s) has open connections: %d", s.name, s.address, s.connections),
				})
			}
		}
	}
	return found, nil
}

// Clear puts a server in drain state, if it is still the allocation's. It
// never cuts a connection.
func (w *Witness) Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	servers, err := w.api.servers(ctx)
	if err != nil {
		return err
	}
	own, err := serversOf(alloc, servers)
	if err != nil {
		return err
	}
	for _, s := range own {
		// To drain a server in maintenance would take it out of maintenance.
		if leftoverID("traffic", alloc, s) == leftover.ID && s.takesTraffic && w.canDrain(s) {
			return w.drain(ctx, s)
		}
	}
	return nil
}

// canDrain spares a slot that HAProxy empties itself, and then gives to another.
func (w *Witness) canDrain(s server) bool { return w.mayDrain && !s.discovered }

func leftoverID(kind string, alloc witness.Alloc, s server) string {
	return fmt.Sprint(kind, " ", alloc.ID, " ", s.name, " ", s.address)
}

func serversOf(alloc witness.Alloc, servers []server) ([]server, error) {
	var addresses []netip.AddrPort
	for _, text := range alloc.Addresses {
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, fmt.Errorf("its address %q is not an IP address and a port", text)
		}
		addresses = append(addresses, netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port()))
	}
	var own []server
	for _, s := range servers {
		if slices.Contains(addresses, s.address) {
			own = append(own, s)
		}
	}
	return own, nil
}
