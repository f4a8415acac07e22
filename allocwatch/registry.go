package allocwatch

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// registryWitness lists this node's entries in Nomad's own service registry.
type registryWitness struct {
	node     *Node
	progress censusProgress
}

type wireRegistration struct{ ID, ServiceName, Namespace, NodeID, AllocID string }

func (*registryWitness) Source() drain.Source {
	return drain.Source{
		Name: "registry", Confirms: []drain.Confirmation{drain.Deregistered}, Census: true, Required: true,
		Covers: func(a drain.Alloc) bool { return a.NomadServices || a.Stranger() },
	}
}

func (w *registryWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	// Those that the servers have dropped come last, so that a slow census keeps no other from its answer.
	var mu sync.Mutex
	var dropped []drain.Alloc
	findings := askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		if !alloc.Stranger() {
			leftovers, err := w.read(ctx, "/v1/allocation/"+segment(alloc.ID)+"/services", api.QueryOptions{Namespace: alloc.Namespace})
			if !notFound(err) {
				return leftovers, err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		dropped = append(dropped, alloc)
		return nil, nil
	})
	if !query.Census && len(dropped) == 0 {
		return findings, nil
	}
	all, err := w.census(ctx)
	for _, alloc := range dropped {
		w.answerDropped(ctx, alloc, all, err, &findings)
	}
	if !query.Census {
		return findings, nil
	}
	asked := idsOf(query.Allocs)
	findings.Leftovers = append(findings.Leftovers, slices.DeleteFunc(all.leftovers, func(l drain.Leftover) bool { return asked[l.AllocID] })...)
	return findings, err
}

// answerDropped takes an allocation's entries from the census, or from its job if
// the census had to skip a service.
func (w *registryWitness) answerDropped(ctx context.Context, alloc drain.Alloc, all serviceReading, err error, findings *drain.Findings) {
	leftovers, partial := all.leftovers, all.unaddressable
	if err == nil && partial && alloc.Job != "" {
		switch ofJob, jobErr := w.read(ctx, jobPath(alloc.Job, "/services"), api.QueryOptions{Namespace: alloc.Namespace}); {
		case jobErr == nil:
			leftovers, partial = slices.Concat(leftovers, ofJob), false
		case !misrouted(jobErr) && !w.node.reallyAbsent(ctx, jobErr):
			err = jobErr
		}
	}
	for _, leftover := range leftovers {
		if leftover.AllocID == alloc.ID && !slices.Contains(findings.Leftovers, leftover) {
			findings.Leftovers = append(findings.Leftovers, leftover)
		}
	}
	if err != nil {
		findings.Doubts[alloc.ID] = err.Error()
	} else if partial {
		if findings.Notes == nil {
			findings.Notes = map[string]string{}
		}
		findings.Notes[alloc.ID] = "Nomad's registry has a service whose name no request can carry, so that one was not searched"
	}
}

// read gives this node's entries in one of the registry's lists.
func (w *registryWitness) read(ctx context.Context, path string, options api.QueryOptions) ([]drain.Leftover, error) {
	entries, _, err := get[[]wireRegistration](ctx, w.node.client, needIn(options.Namespace, "read services", "read-job"), path, options)
	var leftovers []drain.Leftover
	for _, entry := range entries {
		if entry.NodeID != w.node.host.NodeID {
			continue
		}
		leftover := drain.Leftover{
			ID:      entry.Namespace + "/" + url.PathEscape(entry.ServiceName) + "/" + url.PathEscape(entry.ID),
			AllocID: entry.AllocID, Blocks: drain.Deregistered,
			What: "service " + entry.ServiceName + " is still in Nomad's registry", Clearable: !strings.Contains(entry.ID, "/"),
		}
		if !leftover.Clearable {
			leftover.What += `, and Nomad's API cannot delete an entry whose ID has a "/"; only its client or the servers can`
		}
		leftovers = append(leftovers, leftover)
	}
	return leftovers, err
}

func (w *registryWitness) Clear(ctx context.Context, _ drain.Alloc, leftover drain.Leftover) error {
	namespace, rest, _ := strings.Cut(leftover.ID, "/")
	_, id, _ := strings.Cut(rest, "/")
	capability := "submit-job"
	if w.node.host.AtLeast(1, 11) {
		capability = "delete-service-registration or submit-job"
	}
	// Nomad ignores the name here, and a path cannot carry every name.
	err := w.node.client.remove(ctx, needIn(namespace, "delete a service registration", capability), "/v1/service/-/"+id, namespace)
	if statusOf(err) != 0 && strings.Contains(err.Error(), "registration not found") {
		return nil
	}
	return err
}
