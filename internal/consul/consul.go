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
	"fmt"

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
	// Namespace is the one in the Nomad agent's consul block (Consul Enterprise).
	Namespace string
	// Cluster is Nomad's name for this Consul, and empty for the default one.
	// Token and TokenFile are the default cluster's, so no other is sent them.
	Cluster string
	// OtherClusters tells the default cluster's witness which have their own.
	OtherClusters []string
	// Elsewhere reports whether an allocation is another node's. Without it a
	// census lists only the allocations that are known to be this node's.
	Elsewhere func(ctx context.Context, allocID string) (bool, error)
}

// Witness lists and clears registrations in the local agent and on its node in the catalog.
type Witness struct {
	config Config
	link   *link
}

// New does no I/O. A bad configuration is the error of each later call.
func New(config Config) *Witness {
	if config.Cluster == defaultCluster {
		config.Cluster = ""
	}
	if config.Cluster != "" {
		config.Token, config.TokenFile = "", ""
	}
	return &Witness{config: config, link: newLink(config)}
}

func (w *Witness) inUse() bool { return w.config.InUse != nil && w.config.InUse() }

// Source implements [witness.Witness].
func (w *Witness) Source() witness.Source {
	name := "consul"
	if w.config.Cluster != "" {
		name += "/" + w.config.Cluster
	}
	return witness.Source{Name: name, Confirms: []drain.Confirmation{drain.Deregistered}, Covers: w.covers, Census: w.config.InUse != nil}
}

// List implements [witness.Witness]. A service and its checks are one leftover.
func (w *Witness) List(ctx context.Context, query witness.Query) (witness.Findings, error) {
	census := query.Census && w.inUse()
	if query.Census && !census && len(query.Allocs) == 0 {
		return witness.Findings{}, nil
	}
	found, err := w.survey(ctx, w.scopeOf(query.Allocs, census))
	if err != nil {
		return witness.Findings{}, err
	}
	listed := make(map[string]bool, len(query.Allocs))
	for _, alloc := range query.Allocs {
		listed[alloc.ID] = true
	}
	if census {
		err = w.addOwners(ctx, found, query.Known, listed)
	}
	findings := witness.Findings{Doubts: w.clusterDoubts(query.Allocs)}
	for _, r := range found.sorted() {
		if listed[r.allocID] {
			findings.Leftovers = append(findings.Leftovers, r.leftover())
		}
	}
	return findings, err
}

// addOwners records, for each further allocation that has a registration,
// whether it is this node's. Two Nomad clients may share one Consul agent.
func (w *Witness) addOwners(ctx context.Context, found registrations, known, ours map[string]bool) (failure error) {
	for _, r := range found {
		switch _, settled := ours[r.allocID]; {
		case settled:
		case known[r.allocID]:
			ours[r.allocID] = true
		case w.config.Elsewhere != nil && uuid.MatchString(r.allocID):
			elsewhere, err := w.config.Elsewhere(ctx, r.allocID)
			ours[r.allocID] = err == nil && !elsewhere
			if err != nil {
				failure = fmt.Errorf("cannot tell whether service %q is this node's: %w", r.name, err)
			}
		}
	}
	return failure
}

// Check reports why List or Clear would fail. A token that can only confirm
// gives [ErrCannotClear]. It also keeps the token in the agent's cache, without
// which the agent refuses [Witness.Deregister] while it has no servers.
func (w *Witness) Check(ctx context.Context) error {
	if _, err := w.survey(ctx, w.scopeOf(nil, false)); err != nil {
		return err
	}
	return w.link.proveWrite(ctx)
}

// survey reads the agent before the catalog, which is the order in which a
// registration leaves them.
func (w *Witness) survey(ctx context.Context, where scope) (registrations, error) {
	view, err := w.link.readWholeAgent(ctx, where)
	if err != nil {
		return nil, err
	}
	for _, namespace := range view.namespaces {
		listed, err := w.link.readCatalog(ctx, view.agent.Config.NodeName, namespace, view.found)
		if err != nil {
			return nil, err
		}
		if !listed && !view.enforced {
			return nil, w.link.blindCatalog("does not show this node")
		}
	}
	if !view.enforced {
		err = w.link.proveCatalog(ctx, view.agent)
	}
	return view.found, err
}
