package allocwatch

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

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
	together := w.readTogether(ctx, query.Allocs)
	findings := askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		if leftovers, read := together[alloc.ID]; read {
			return leftovers, nil
		} else if !alloc.Stranger() {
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
	all, err := w.census(ctx, dropped)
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

const (
	// From manyOfAJob allocations on, it may pay to ask about their job, unless that has
	// over mostForEach instances for each of them. From manyAllocs on, it may pay to read each service.
	manyOfAJob  = 4
	mostForEach = 50
	manyAllocs  = 16
)

// readTogether gives, by allocation, the entries of those that fewer requests could cover.
func (w *registryWitness) readTogether(ctx context.Context, allocs []drain.Alloc) map[string][]drain.Leftover {
	entries := map[string][]drain.Leftover{}
	share := func(allocs []drain.Alloc, leftovers []drain.Leftover) {
		for _, alloc := range allocs {
			entries[alloc.ID] = slices.DeleteFunc(slices.Clone(leftovers), func(l drain.Leftover) bool { return l.AllocID != alloc.ID })
		}
	}
	byJob := map[drain.Ref][]drain.Alloc{}
	for _, alloc := range allocs {
		if job := (drain.Ref{Namespace: alloc.Namespace, Job: alloc.Job}); !alloc.Stranger() {
			byJob[job] = append(byJob[job], alloc)
		}
	}
	maps.DeleteFunc(byJob, func(_ drain.Ref, own []drain.Alloc) bool {
		return len(own) < manyOfAJob || own[0].Count > mostForEach*len(own)
	})
	requests := len(allocs)
	for _, own := range byJob {
		requests -= len(own) - 1
	}
	if requests >= manyAllocs {
		// The list of services silently omits a namespace that the token cannot read.
		if services, err := w.listServices(ctx); err == nil && 2*len(services) < requests && w.node.client.namespaceGap(ctx) == "" {
			if all, err := w.readServices(ctx, services, map[serviceName]serviceReading{}); err == nil && !all.unaddressable {
				share(allocs, all.leftovers)
				return entries
			}
		}
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(perWitness)
	for job, own := range byJob {
		group.Go(func() error {
			// A job that is gone, or that no path can name, has its allocations asked about singly.
			if leftovers, err := w.read(ctx, jobPath(job.Job, "/services"), api.QueryOptions{Namespace: job.Namespace}); err == nil {
				mu.Lock()
				defer mu.Unlock()
				share(own, leftovers)
			}
			return nil
		})
	}
	_ = group.Wait()
	return entries
}

// answerDropped takes an allocation's entries from the census, or from its job if
// the census had to skip a service.
func (w *registryWitness) answerDropped(ctx context.Context, alloc drain.Alloc, all serviceReading, err error, findings *drain.Findings) {
	leftovers, partial := all.leftovers, all.unaddressable
	if err == nil && (partial || all.narrowed) && alloc.Job != "" {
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
