package allocwatch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/drain"
)

// censusResumes is how long an unfinished census may lie idle and still go on.
const censusResumes = time.Minute

type serviceName struct{ namespace, name string }

// serviceReading is what one service has on this node.
type serviceReading struct {
	leftovers []drain.Leftover
	// unaddressable is set if no request can name the service.
	unaddressable bool
	// narrowed is set on a census that left most services to the servers' own deletion.
	narrowed bool
}

// censusProgress holds the readings of an unfinished census. In a large cluster
// it needs more than one call's time.
type censusProgress struct {
	mu       sync.Mutex
	readings map[serviceName]serviceReading
	pausedAt time.Time
}

func (p *censusProgress) resume() map[serviceName]serviceReading {
	p.mu.Lock()
	defer p.mu.Unlock()
	readings := map[serviceName]serviceReading{}
	if time.Since(p.pausedAt) < censusResumes {
		maps.Copy(readings, p.readings)
	}
	return readings
}

func (p *censusProgress) pause(readings map[serviceName]serviceReading, finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readings, p.pausedAt = readings, time.Now()
	if finished {
		p.readings = nil
	}
}

// census reads every service that may have an entry of this node, because Nomad has no list
// of them by node. With an error it still gives what it has found.
func (w *registryWitness) census(ctx context.Context, dropped []drain.Alloc) (all serviceReading, failure error) {
	readings := w.progress.resume()
	defer func() { w.progress.pause(readings, failure == nil) }()
	services, err := w.listServices(ctx)
	if err != nil {
		return all, err
	}
	narrowed := w.leavesToIdleTime(ctx, services)
	if narrowed {
		services = slices.DeleteFunc(services, func(service serviceName) bool {
			return !w.node.suspects.has(service) && !slices.ContainsFunc(dropped, service.mayKeepEntryOf)
		})
	}
	all, failure = w.readServices(ctx, services, readings)
	all.narrowed = narrowed
	return all, failure
}

// readServices adds to the readings, and sums them up.
func (w *registryWitness) readServices(ctx context.Context, services []serviceName, readings map[serviceName]serviceReading) (all serviceReading, failure error) {
	// What an earlier call found may have gone since, but new ground comes first.
	var unread, again []serviceName
	for _, service := range services {
		if reading, read := readings[service]; !read {
			unread = append(unread, service)
		} else if len(reading.leftovers) > 0 {
			again = append(again, service)
		}
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(perWitness)
	for _, service := range slices.Concat(unread, again) {
		group.Go(func() error {
			reading, err := w.readService(ctx, service, false)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				readings[service] = reading
			} else if _, read := readings[service]; !read {
				failure = cmp.Or(failure, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	for _, service := range services {
		all.leftovers = append(all.leftovers, readings[service].leftovers...)
		all.unaddressable = all.unaddressable || readings[service].unaddressable
	}
	return all, failure
}

func (w *registryWitness) listServices(ctx context.Context) (services []serviceName, err error) {
	namespaces, _, err := get[[]struct {
		Namespace string
		Services  []struct{ ServiceName string }
	}](ctx, w.node.client, needIn("*", "list services", "read-job"), "/v1/services", api.QueryOptions{Namespace: "*"})
	for _, namespace := range namespaces {
		for _, service := range namespace.Services {
			services = append(services, serviceName{namespace.Namespace, service.ServiceName})
		}
	}
	return services, err
}

func (w *registryWitness) readService(ctx context.Context, service serviceName, stale bool) (serviceReading, error) {
	// Nomad checks a name before it fills in its variables, and splits this path at each slash.
	if service.name == "" || strings.Contains(service.name, "/") {
		return serviceReading{unaddressable: true}, nil
	}
	options := api.QueryOptions{Namespace: service.namespace, Filter: `NodeID == "` + w.node.host.NodeID + `"`, AllowStale: stale}
	leftovers, err := w.read(ctx, "/v1/service/"+segment(service.name), options)
	if misrouted(err) {
		return serviceReading{unaddressable: true}, nil
	}
	return serviceReading{leftovers: leftovers}, err
}
