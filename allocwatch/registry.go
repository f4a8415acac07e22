package allocwatch

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/drain"
)

// censusResumes is how long the progress of an unfinished census stays good.
const censusResumes = time.Minute

// registryWitness lists this node's entries in Nomad's own service registry.
type registryWitness struct {
	node *Node

	mu sync.Mutex
	// empty holds the services in which an unfinished census found nothing of
	// this node. In a large cluster it may need more than one call's time.
	empty map[serviceName]time.Time
}

type serviceName struct{ namespace, name string }

type wireRegistration struct{ ID, ServiceName, Namespace, NodeID, AllocID string }

func (*registryWitness) Source() drain.Source {
	return drain.Source{
		Name: "registry", Confirms: []drain.Confirmation{drain.Deregistered}, Census: true, Required: true,
		Covers: func(a drain.Alloc) bool { return a.NomadServices || a.Stranger() },
	}
}

func (w *registryWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	// Only a census finds the entries of an allocation that the servers have dropped.
	census := sync.OnceValues(func() ([]drain.Leftover, error) { return w.census(ctx) })
	findings := askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		if !alloc.Stranger() {
			entries, _, err := get[[]wireRegistration](ctx, w.node.client, needIn(alloc.Namespace, "read services", "read-job"),
				"/v1/allocation/"+url.PathEscape(alloc.ID)+"/services", api.QueryOptions{Namespace: alloc.Namespace})
			if !notFound(err) {
				return w.leftovers(entries), err
			}
		}
		all, err := census()
		return slices.DeleteFunc(slices.Clone(all), func(l drain.Leftover) bool { return l.AllocID != alloc.ID }), err
	})
	if !query.Census {
		return findings, nil
	}
	all, err := census()
	for _, leftover := range all {
		if !slices.ContainsFunc(query.Allocs, func(a drain.Alloc) bool { return a.ID == leftover.AllocID }) {
			findings.Leftovers = append(findings.Leftovers, leftover)
		}
	}
	return findings, err
}

// census reads every service, because Nomad has no list of them by node.
func (w *registryWitness) census(ctx context.Context) ([]drain.Leftover, error) {
	namespaces, _, err := get[[]struct {
		Namespace string
		Services  []struct{ ServiceName string }
	}](ctx, w.node.client, needIn("*", "list services", "read-job"), "/v1/services", api.QueryOptions{Namespace: "*"})
	if err != nil {
		return nil, err
	}
	var found []drain.Leftover
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(perWitness)
	for _, namespace := range namespaces {
		for _, service := range namespace.Services {
			group.Go(func() error {
				leftovers, err := w.readService(ctx, serviceName{namespace.Namespace, service.ServiceName})
				w.mu.Lock()
				defer w.mu.Unlock()
				found = append(found, leftovers...)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.empty = nil
	return found, nil
}

func (w *registryWitness) readService(ctx context.Context, service serviceName) ([]drain.Leftover, error) {
	w.mu.Lock()
	emptyAt, known := w.empty[service]
	w.mu.Unlock()
	if known && time.Since(emptyAt) < censusResumes {
		return nil, nil
	}
	options := api.QueryOptions{Namespace: service.namespace, Filter: fmt.Sprintf("NodeID == %q", w.node.host.NodeID)}
	entries, _, err := get[[]wireRegistration](ctx, w.node.client, needIn(service.namespace, "read services", "read-job"),
		"/v1/service/"+url.PathEscape(service.name), options)
	leftovers := w.leftovers(entries)
	if err == nil && len(leftovers) == 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.empty == nil {
			w.empty = map[serviceName]time.Time{}
		}
		w.empty[service] = time.Now()
	}
	return leftovers, err
}

func (w *registryWitness) leftovers(entries []wireRegistration) []drain.Leftover {
	var leftovers []drain.Leftover
	for _, entry := range entries {
		if entry.NodeID != w.node.host.NodeID {
			continue
		}
		leftovers = append(leftovers, drain.Leftover{
			ID:      entry.Namespace + "/" + url.PathEscape(entry.ServiceName) + "/" + url.PathEscape(entry.ID),
			AllocID: entry.AllocID, Blocks: drain.Deregistered,
			What: "service " + entry.ServiceName + " is still in Nomad's registry",
			// Nomad's route for a deletion cannot take an ID with a slash.
			Clearable: !strings.Contains(entry.ID, "/"),
		})
	}
	return leftovers
}

func (w *registryWitness) Clear(ctx context.Context, _ drain.Alloc, leftover drain.Leftover) error {
	namespace, path, _ := strings.Cut(leftover.ID, "/")
	capability := "submit-job"
	if w.node.host.AtLeast(1, 11) {
		capability = "delete-service-registration or submit-job"
	}
	err := w.node.client.remove(ctx, needIn(namespace, "delete a service registration", capability), "/v1/service/"+path, namespace)
	if statusOf(err) != 0 && strings.Contains(err.Error(), "registration not found") {
		return nil
	}
	return err
}
