package wiring

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/procs"
)

// serversOf returns a function that lists, by system, the servers among which this host has one.
func serversOf(node *allocwatch.Node, catalog *consul.Witness, settings consul.Config, asksConsul func() bool) func(context.Context) ([]port.Servers, error) {
	return func(ctx context.Context) (systems []port.Servers, err error) {
		add := func(name string, servers []port.Server, askedHere bool) {
			system := port.Servers{System: name}
			for _, server := range servers {
				if (server.Asked && askedHere) || procs.ListensHere(server.Address) {
					system.Own = append(system.Own, server)
				} else {
					system.Others = append(system.Others, server)
				}
			}
			if len(system.Own) > 0 {
				systems = append(systems, system)
			}
		}
		servers, err := node.Servers(ctx)
		if err != nil {
			return nil, err
		}
		if add("Nomad", servers, true); !asksConsul() {
			return systems, nil
		}
		if servers, err = catalog.Servers(ctx); err != nil {
			return nil, fmt.Errorf("this host is a Consul server, and its peers cannot be listed: %w", err)
		}
		add("Consul", servers, slices.ContainsFunc(servers, func(s port.Server) bool { return s.Asked }) && procs.ListensHere(cmp.Or(settings.Address, "127.0.0.1:8500")))
		return systems, nil
	}
}
