// Package observer checks what drainhold says against the programs themselves.
// It shares no code with drainhold's witnesses.
package observer

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Source is one place to look for leftovers.
type Source string

// The sources.
const (
	Tasks  Source = "tasks"
	Nomad  Source = "nomad"
	Docker Source = "docker"
	Consul Source = "consul"
)

// Sources lists them all.
var Sources = []Source{Tasks, Nomad, Docker, Consul}

// Observer watches one client.
type Observer struct {
	Lab  *lab.Lab
	Node *lab.Client
	// Foreign names the Consul services beside the client that are not Nomad's.
	Foreign []string
}

// WantClear fails the scenario unless all sources agree that the node has been clear since a moment.
func (o Observer) WantClear(since time.Time) {
	o.Lab.Helper()
	for _, leftover := range o.Leftovers(since, Sources...) {
		o.Lab.Errorf("false clear: %s", leftover)
	}
}

// Leftovers lists what shows that the node has not been clear since a moment.
func (o Observer) Leftovers(since time.Time, sources ...Source) (found []string) {
	o.Lab.Helper()
	for _, source := range sources {
		switch source {
		case Tasks:
			found = append(found, o.ofTasks(since)...)
		case Nomad:
			found = append(found, o.inNomad()...)
		case Docker:
			found = append(found, o.inDocker()...)
		case Consul:
			found = append(found, o.inConsul()...)
		}
	}
	return found
}

func (o Observer) ofTasks(since time.Time) (found []string) {
	for _, event := range o.Lab.Events().Node(o.Node.Name) {
		if event.Time.After(since) {
			found = append(found, fmt.Sprintf("a task of %s %s %s after the verdict", event.Job, event.Kind, event.Time.Sub(since)))
		}
	}
	environs, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environs {
		environ, _ := os.ReadFile(path)
		// Without a process namespace, other labs' tasks have the same node names.
		command, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
		if bytes.Contains(environ, []byte("LAB_NODE="+o.Node.Name+"\x00")) && bytes.Contains(command, []byte(o.Lab.Path())) {
			found = append(found, fmt.Sprintf("the process %q runs", command))
		}
	}
	return found
}

func (o Observer) inNomad() (found []string) {
	l := o.Lab
	l.Helper()
	api, everywhere := l.Leader().API, &nomad.QueryOptions{Namespace: "*"}
	if node := o.Node.Info(); node.DrainStrategy != nil || node.SchedulingEligibility != nomad.NodeSchedulingIneligible {
		found = append(found, "the node is eligible, or its drain is open")
	}
	allocs := o.Node.Allocs()
	for _, alloc := range allocs {
		if !alloc.ClientTerminalStatus() {
			found = append(found, fmt.Sprintf("the servers say that %s is %s", alloc.Name, alloc.ClientStatus))
		}
		for _, request := range alloc.GetTaskGroup().Volumes {
			volume, _, err := api.CSIVolumes().Info(request.Source, &nomad.QueryOptions{Namespace: alloc.Namespace})
			l.Must(err)
			if _, claimed := volume.WriteAllocs[alloc.ID]; claimed {
				found = append(found, alloc.Name+" claims the volume "+volume.ID)
			}
		}
	}
	namespaces, _, err := api.Services().List(everywhere)
	l.Must(err)
	for _, namespace := range namespaces {
		for _, service := range namespace.Services {
			entries, _, err := api.Services().Get(service.ServiceName, &nomad.QueryOptions{Namespace: namespace.Namespace})
			l.Must(err)
			if slices.ContainsFunc(entries, func(entry *nomad.ServiceRegistration) bool { return entry.NodeID == o.Node.ID }) {
				found = append(found, service.ServiceName+" is in Nomad's registry")
			}
		}
	}
	return found
}

func (o Observer) inDocker() (found []string) {
	o.Lab.Helper()
	for _, container := range o.Node.Containers() {
		found = append(found, fmt.Sprintf("the container %s is %s", container.Names, container.State))
	}
	return found
}

func (o Observer) inConsul() (found []string) {
	l, agent := o.Lab, o.Node.Consul
	l.Helper()
	if agent == nil {
		return nil
	}
	local, err := agent.API.Agent().Services()
	l.Must(err)
	catalog, _, err := l.Consul.Catalog().Node(agent.NodeName, &consul.QueryOptions{RequireConsistent: true})
	l.Must(err)
	places := map[string]map[string]*consul.AgentService{"agent": local}
	if catalog != nil {
		places["catalog"] = catalog.Services
	}
	for place, services := range places {
		for _, service := range services {
			if !slices.Contains(o.Foreign, service.Service) {
				found = append(found, service.Service+" is in Consul's "+place)
			}
		}
	}
	return found
}
