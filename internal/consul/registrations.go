package consul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
)

// Nomad's service IDs, those of sidecar proxies too, begin with this and the allocation's ID.
const (
	nomadPrefix   = "_nomad-task-"
	allocIDLength = 36
)

var uuid = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func allocOf(serviceID string) (string, bool) {
	rest, ok := strings.CutPrefix(serviceID, nomadPrefix)
	if !ok || len(rest) <= allocIDLength || rest[allocIDLength] != '-' {
		return "", false
	}
	return rest[:allocIDLength], true
}

// key names a registration, and is its leftover's ID.
type key struct{ namespace, serviceID string }

func (k key) String() string { return k.namespace + "/" + k.serviceID }

func parseKey(id string) key {
	namespace, serviceID, _ := strings.Cut(id, "/")
	return key{namespace, serviceID}
}

// trace is what the agent, or the catalog, has of a registration.
type trace struct {
	service bool
	checks  []string
}

func (t trace) exists() bool { return t.service || len(t.checks) > 0 }

// registration is one of Nomad's services, with its checks.
type registration struct {
	key
	allocID, name  string
	proxy          bool
	agent, catalog trace
}

func inAgent(r *registration) *trace   { return &r.agent }
func inCatalog(r *registration) *trace { return &r.catalog }

func (r *registration) leftover() witness.Leftover {
	what := fmt.Sprintf("service %q", r.name)
	if r.proxy {
		what = fmt.Sprintf("proxy %q", r.name)
	}
	switch checks := max(len(r.agent.checks), len(r.catalog.checks)); {
	case !r.agent.service && !r.catalog.service:
		what = "a check of " + what
	case checks == 1:
		what += " with 1 check"
	case checks > 1:
		what += fmt.Sprintf(" with %d checks", checks)
	}
	where := "agent and catalog"
	if !r.agent.exists() {
		where = "catalog"
	} else if !r.catalog.exists() {
		where = "agent"
	}
	return witness.Leftover{
		ID: r.String(), AllocID: r.allocID, Blocks: drain.Deregistered, Clearable: true,
		What: what + " is registered in Consul's " + where,
	}
}

type registrations map[key]*registration

// at gives the registration of a service, or nil if the service is not an allocation's.
func (found registrations) at(k key, name string) *registration {
	allocID, ok := allocOf(k.serviceID)
	if ok && found[k] == nil {
		found[k] = &registration{key: k, allocID: allocID, name: name}
	}
	return found[k]
}

func (found registrations) addServices(services map[string]api.AgentService, place func(*registration) *trace) {
	for _, service := range services {
		if r := found.at(key{service.Namespace, service.ID}, service.Service); r != nil {
			place(r).service = true
			r.proxy = service.Kind == api.ServiceKindConnectProxy
		}
	}
}

// check has the fields that the agent's and the catalog's checks share.
type check struct{ CheckID, ServiceID, ServiceName, Namespace string }

func (found registrations) addChecks(checks []check, place func(*registration) *trace) {
	for _, c := range checks {
		if r := found.at(key{c.Namespace, c.ServiceID}, c.ServiceName); r != nil && c.CheckID != "" && !slices.Contains(place(r).checks, c.CheckID) {
			place(r).checks = append(place(r).checks, c.CheckID)
		}
	}
}

func (found registrations) sorted() []*registration {
	return slices.SortedFunc(maps.Values(found), func(a, b *registration) int { return cmp.Compare(a.String(), b.String()) })
}

// readAgent adds what the agent shows of a namespace, and returns how many
// services that was, Nomad's or not. It adds them even if it returns errFiltered.
func (l *link) readAgent(ctx context.Context, namespace string, found registrations) (int, error) {
	ctx, filtered := watchFiltering(ctx)
	options := api.QueryOptions{Namespace: namespace}
	services, err := get[map[string]api.AgentService](ctx, l, "/v1/agent/services", readServices(namespace).String(), options)
	if err != nil {
		return 0, err
	}
	found.addServices(services, inAgent)
	checks, err := get[map[string]check](ctx, l, "/v1/agent/checks", readServices(namespace).String(), options)
	if err != nil {
		return 0, err
	}
	found.addChecks(slices.Collect(maps.Values(checks)), inAgent)
	if filtered.Load() {
		return 0, errFiltered
	}
	return len(services), nil
}

// readCatalog adds what the servers' leader shows of a namespace on the node,
// and reports whether it showed the node at all.
func (l *link) readCatalog(ctx context.Context, node, namespace string, found registrations) (listed bool, err error) {
	ctx, filtered := watchFiltering(ctx)
	options := api.QueryOptions{Namespace: namespace, RequireConsistent: true}
	type catalogNode struct{ Services map[string]api.AgentService }
	entry, err := get[*catalogNode](ctx, l, "/v1/catalog/node/"+node, readNode(node).String(), options)
	if err != nil {
		return false, err
	}
	if entry != nil {
		found.addServices(entry.Services, inCatalog)
	}
	checks, err := get[[]check](ctx, l, "/v1/health/node/"+node, readNode(node).String(), options)
	if err != nil {
		return false, err
	}
	found.addChecks(checks, inCatalog)
	if filtered.Load() {
		return false, errFiltered
	}
	return entry != nil, nil
}
