package allocwatch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
)

// Newer servers delete an allocation's entries when it ends, and again when they collect it. What
// is left for a search of the registry is an entry from before their upgrade. In a large registry
// that search is made in idle time. A drain reads only the services that it has found, and a purged job's.

const (
	// smallRegistry is how many services a drain still reads in full.
	smallRegistry = 48
	// searchPace keeps an idle agent under six requests a minute.
	searchPace  = 20 * time.Second
	searchEvery = 24 * time.Hour
	// firstSearchWithin keeps the nodes of a fleet that restarts from searching in step.
	firstSearchWithin = 10 * time.Minute
)

// suspects are the services in which this node has an entry of an allocation that its client no longer holds.
type suspects struct {
	mu    sync.Mutex
	names map[serviceName]bool
}

func (s *suspects) set(service serviceName, suspect bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.names, service); suspect {
		s.names[service] = true
	}
}

func (s *suspects) has(service serviceName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.names[service]
}

// mayKeepEntryOf is for an allocation that the servers have dropped. If that was before its end,
// it may have been a purge, which deletes no entry.
func (s serviceName) mayKeepEntryOf(alloc drain.Alloc) bool {
	if alloc.Status.Final() {
		return false
	}
	return len(alloc.NomadServiceNames) == 0 || (s.namespace == alloc.Namespace && slices.ContainsFunc(alloc.NomadServiceNames, func(name string) bool {
		start, _, varies := strings.Cut(name, "${")
		return s.name == name || (varies && strings.HasPrefix(s.name, start))
	}))
}

// leavesToIdleTime is false if the servers' versions cannot be read.
func (w *registryWitness) leavesToIdleTime(ctx context.Context, services []serviceName) bool {
	if len(services) <= smallRegistry {
		return false
	}
	gossip, _, err := getLocal[struct {
		ServerRegion string
		Members      []struct {
			Status string
			Tags   struct{ Build, Region string }
		}
	}](ctx, w.node.client, need{"list the servers", "node:read"}, "/v1/agent/members", api.QueryOptions{})
	servers := 0
	for _, member := range gossip.Members {
		if member.Tags.Region != gossip.ServerRegion || member.Status == "left" {
			continue
		} else if servers++; !deletesEntries(member.Tags.Build) {
			return false
		}
	}
	return err == nil && servers > 0
}

// deletesEntries reports whether a server is 1.6.11, 1.7.8, 1.8.0 or later in its line.
func deletesEntries(build string) bool {
	var major, minor, patch int
	if _, err := fmt.Sscanf(build, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return false
	}
	// A release candidate comes before its release.
	if strings.Contains(build, "-") {
		patch--
	}
	atLeast := func(version ...int) bool { return slices.Compare([]int{major, minor, patch}, version) >= 0 }
	return atLeast(1, 8, 0) || (minor == 7 && atLeast(1, 7, 8)) || (minor == 6 && atLeast(1, 6, 11))
}

func (n *Node) keepSearchingRegistry(ctx context.Context) {
	pause := firstSearchWithin/2 + rand.N(firstSearchWithin/2) //nolint:gosec // Jitter needs no secrecy.
	for bootclock.Sleep(ctx, pause) == nil {
		if pause = searchEvery; (&registryWitness{node: n}).search(ctx, searchPace) != nil {
			pause = searchEvery / 24
		}
	}
}

// search goes on past a service that cannot be read, and gives the last error.
func (w *registryWitness) search(ctx context.Context, pace time.Duration) (failure error) {
	listCtx, cancel := context.WithTimeout(ctx, blockSlack)
	defer cancel()
	services, err := w.listServices(listCtx)
	if err != nil || !w.leavesToIdleTime(listCtx, services) {
		return err
	}
	// An agent that restarts often would never reach the last ones.
	rand.Shuffle(len(services), func(i, j int) { services[i], services[j] = services[j], services[i] })
	for _, service := range services {
		if err := bootclock.Sleep(ctx, pace); err != nil {
			return err
		}
		readCtx, cancel := context.WithTimeout(ctx, blockSlack)
		reading, err := w.readService(readCtx, service, true)
		if cancel(); err != nil {
			failure = err
			continue
		}
		w.node.suspects.set(service, slices.ContainsFunc(reading.leftovers, func(entry drain.Leftover) bool {
			gone, err := w.node.directoryGone(entry.AllocID)
			return gone || err != nil
		}))
	}
	return failure
}
