package consul

import (
	"context"
	"fmt"

	"github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/witness"
)

// Clear implements [witness.Witness]. The catalog is written only once the agent
// has let go, since the agent would otherwise restore the service.
func (w *Witness) Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	target := parseKey(leftover.ID)
	if owner, ok := allocOf(target.serviceID); !ok || owner != alloc.ID {
		return fmt.Errorf("%q is not a Consul service of allocation %s", leftover.ID, alloc.ID)
	}
	l := w.link
	err := remove(target,
		func(found registrations) error {
			_, err := l.readAgent(ctx, target.namespace, found)
			return err
		},
		func(r *registration) error { return l.removeFromAgent(ctx, r) })
	if err != nil {
		return err
	}
	// The agent passes a removal on with the token that registered the service,
	// which may be the very one that Consul no longer takes.
	agent, err := l.readSelf(ctx)
	if err != nil {
		return err
	}
	node := agent.Config.NodeName
	return remove(target,
		func(found registrations) error {
			_, err := l.readCatalog(ctx, node, target.namespace, found)
			return err
		},
		func(r *registration) error { return l.removeFromCatalog(ctx, node, r) })
}

// remove deletes the target if it can be found. Consul's versions differ in how
// they report one that has just gone, so a failure is followed by a second look.
func remove(target key, read func(registrations) error, del func(*registration) error) error {
	found := registrations{}
	if err := read(found); found[target] == nil {
		return err
	}
	failure := del(found[target])
	if failure == nil {
		return nil
	}
	clear(found)
	if read(found) == nil && found[target] == nil {
		return nil
	}
	return failure
}

func (r *registration) writePermission() string {
	return permission{Resource: "service", Access: "write", Segment: r.name, Namespace: r.namespace}.String()
}

// removeFromAgent relies on Consul to remove a service's checks with it.
func (l *link) removeFromAgent(ctx context.Context, r *registration) error {
	client, err := l.client()
	if err != nil {
		return err
	}
	options := (&api.QueryOptions{Namespace: r.namespace}).WithContext(ctx)
	if r.agent.service {
		return l.explain(client.Agent().ServiceDeregisterOpts(r.serviceID, options), r.writePermission())
	}
	for _, id := range r.agent.checks {
		if err := client.Agent().CheckDeregisterOpts(id, options); err != nil {
			return l.explain(err, r.writePermission())
		}
	}
	return nil
}

// removeFromCatalog always names a service or a check: naming neither would remove the node.
func (l *link) removeFromCatalog(ctx context.Context, node string, r *registration) error {
	client, err := l.client()
	if err != nil {
		return err
	}
	var removals []api.CatalogDeregistration
	if r.catalog.service {
		removals = append(removals, api.CatalogDeregistration{ServiceID: r.serviceID})
	} else {
		for _, id := range r.catalog.checks {
			removals = append(removals, api.CatalogDeregistration{CheckID: id})
		}
	}
	for _, removal := range removals {
		removal.Node, removal.Namespace = node, r.namespace
		if _, err := client.Catalog().Deregister(&removal, new(api.WriteOptions).WithContext(ctx)); err != nil {
			return l.explain(err, r.writePermission())
		}
	}
	return nil
}
