// Package consul is the witness of the services and checks that Nomad registers
// in Consul. With Consul's ACLs on, its token needs:
//
//	agent "NODE"      { policy = "read" }
//	node "NODE"       { policy = "read" }
//	service_prefix "" { policy = "write" }
//
// With "read" on the services it confirms, but cannot clear.
package consul

import (
	"context"
	"slices"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
)

// Config says how to reach the local Consul agent. The environment plays no part.
type Config struct {
	// Address is host:port, a URL or unix://PATH. Empty means 127.0.0.1:8500.
	Address string
	// TokenFile wins over Token. Like the certificates, it may be rotated.
	Token, TokenFile                                 string
	CAFile, CAPath, CertFile, KeyFile, TLSServerName string
	// TLS asks for HTTPS whatever the address says.
	TLS bool
	// Insecure leaves the agent's certificate unverified.
	Insecure bool
	// InUse reports whether the Nomad client has a Consul, where a stranger
	// could have left something. It must be quick.
	InUse func() bool
}

// Witness lists and clears registrations in the local agent and on its node in the catalog.
type Witness struct {
	inUse func() bool
	link  *link
}

// New does no I/O. A bad configuration is the error of each later call.
func New(config Config) *Witness {
	return &Witness{inUse: config.InUse, link: newLink(config)}
}

// Source implements [witness.Witness].
func (w *Witness) Source() witness.Source {
	return witness.Source{
		Name:     "consul",
		Confirms: []drain.Confirmation{drain.Deregistered},
		Covers: func(alloc witness.Alloc) bool {
			return alloc.ConsulServices || alloc.Stranger() && w.inUse != nil && w.inUse()
		},
	}
}

// List implements [witness.Witness]. A service and its checks are one leftover.
func (w *Witness) List(ctx context.Context, query witness.Query) (witness.Findings, error) {
	found, err := w.survey(ctx, query.Allocs)
	if err != nil {
		return witness.Findings{}, err
	}
	asked := make(map[string]bool, len(query.Allocs))
	for _, alloc := range query.Allocs {
		asked[alloc.ID] = true
	}
	var findings witness.Findings
	for _, r := range found.sorted() {
		if asked[r.allocID] {
			findings.Leftovers = append(findings.Leftovers, r.leftover())
		}
	}
	return findings, nil
}

// Check reports why List or Clear would fail. A token that can only confirm
// gives [ErrCannotClear]. It also keeps the token in the agent's cache, without
// which the agent refuses [Witness.Deregister] while it has no servers.
func (w *Witness) Check(ctx context.Context) error {
	if _, err := w.survey(ctx, nil); err != nil {
		return err
	}
	return w.link.proveWrite(ctx)
}

// survey reads the agent before the catalog, which is the order in which a
// registration leaves them.
func (w *Witness) survey(ctx context.Context, allocs []witness.Alloc) (registrations, error) {
	agent, found, err := w.link.readWholeAgent(ctx, allocs)
	if err != nil {
		return nil, err
	}
	for _, namespace := range agent.namespaces(allocs) {
		if err := w.link.readCatalog(ctx, agent.Config.NodeName, namespace, found); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// The empty namespace is the token's own.
const anyNamespace = "*"

// namespaces gives those in which the allocations can have registered.
func (a agentInfo) namespaces(allocs []witness.Alloc) []string {
	names := []string{""}
	if !a.enterprise() {
		return names
	}
	for _, alloc := range allocs {
		names = append(names, alloc.ConsulNamespaces...)
		if alloc.Stranger() {
			names = append(names, anyNamespace)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
