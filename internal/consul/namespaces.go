package consul

import (
	"context"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/witness"
)

// defaultTenancy names both the default namespace and the default partition.
const defaultTenancy = "default"

// scope is where in Consul Enterprise a question's services can be.
type scope struct {
	named []string
	// everywhere is set if there is no job to name the namespaces.
	everywhere bool
}

func (w *Witness) scopeOf(allocs []witness.Alloc, census bool) scope {
	where := scope{everywhere: census}
	if w.config.Namespace != "" {
		where.named = append(where.named, w.config.Namespace)
	}
	for _, alloc := range allocs {
		where.named = append(where.named, alloc.ConsulNamespaces...)
		where.everywhere = where.everywhere || alloc.Stranger()
	}
	return where
}

// namespaces gives those to ask; the empty one is the token's own. Consul refuses
// the wildcard where it would be needed, so they are listed. With an error it
// still gives those that need no list.
func (l *link) namespaces(ctx context.Context, agent agentInfo, where scope) (names []string, err error) {
	if !agent.enterprise() {
		return []string{""}, nil
	}
	if where.everywhere {
		names, err = l.listNamespaces(ctx)
	}
	if len(names) == 0 {
		names = []string{""}
	}
	names = append(names, where.named...)
	slices.Sort(names)
	return slices.Compact(names), err
}

func (l *link) listNamespaces(ctx context.Context) (names []string, err error) {
	const needs = `service:read in every namespace (namespace_prefix "")`
	ctx, filtered := watchFiltering(ctx)
	listed, err := get[[]struct{ Name string }](ctx, l, "/v1/namespaces", needs, api.QueryOptions{})
	for _, namespace := range listed {
		names = append(names, namespace.Name)
	}
	// The default namespace cannot be deleted.
	if err == nil && (filtered.Load() || !slices.Contains(names, defaultTenancy)) {
		err = lacks(needs)
	}
	return names, err
}
