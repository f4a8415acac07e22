package wiring

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"sync"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/port"
)

// nomadsDocker names the daemon that Nomad uses, where the settings name another.
const nomadsDocker = "nomad-docker"

// Local returns what can stop a host's tasks without Nomad.
func Local(c config.Config, host port.Host) port.Local {
	runtimes := []port.LocalRuntime{
		{Runtime: Docker(c, host, nil), Name: port.DockerDriver, Driver: port.DockerDriver},
		{Runtime: newPodman(host, nil), Name: port.PodmanDriver, Driver: port.PodmanDriver},
	}
	if otherDocker(c, host) != "" {
		runtimes = append(runtimes, port.LocalRuntime{Runtime: Docker(config.Config{}, host, nil), Name: nomadsDocker, Driver: port.DockerDriver})
	}
	return port.Local{Runtimes: runtimes, Processes: Processes(host, true), Deregister: deregisterFrom(consuls(c, host))}
}

// otherDocker gives the socket of Nomad's daemon, if the settings name another.
func otherDocker(c config.Config, host port.Host) string {
	if theirs := socketOf(host.DockerEndpoint); c.Docker.Host != "" && theirs != socketOf(c.Docker.Host) {
		return theirs
	}
	return ""
}

// consuls gives the settings for each of a host's clusters, the default one first.
func consuls(c config.Config, host port.Host) []consul.Config {
	others, _ := url.ParseQuery(host.OtherConsuls)
	main := Consul(c, host)
	main.OtherClusters = slices.Sorted(maps.Keys(others))
	clusters := []consul.Config{main}
	for _, name := range main.OtherClusters {
		other := Consul(c, port.Host{})
		other.Cluster, other.Address, other.Namespace, other.TLS = name, others[name][0], others[name][1], false
		clusters = append(clusters, other)
	}
	return clusters
}

func deregisterFrom(clusters []consul.Config) func(context.Context, []drain.Alloc) map[string]error {
	var agents []*consul.Witness
	for _, cluster := range clusters {
		agents = append(agents, consul.New(cluster))
	}
	return func(ctx context.Context, allocs []drain.Alloc) map[string]error {
		each := make([]map[string]error, len(agents))
		var calls sync.WaitGroup
		for i, agent := range agents {
			calls.Go(func() { each[i] = agent.Deregister(ctx, allocs) })
		}
		calls.Wait()
		all := map[string]error{}
		for _, failures := range each {
			for id, err := range failures {
				all[id] = errors.Join(all[id], err)
			}
		}
		return all
	}
}
