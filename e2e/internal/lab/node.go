package lab

import (
	"errors"
	"fmt"
	"slices"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"
)

// AllocLabel is the label by which Nomad ties a container to its allocation.
const AllocLabel = "com.hashicorp.nomad.alloc_id"

// Node is what clients and guests have in common. Its methods ask Nomad's servers and Docker.
type Node struct {
	Name, ID string
	// Addr is the URL of the client's own API, and API a client for it with the management token.
	Addr string
	API  *nomad.Client
	// DataDir is Nomad's data_dir, as the node's own host sees it.
	DataDir string
	// Docker is the daemon that the node uses, or nil.
	Docker *docker.Client

	lab *Lab
}

func (l *Lab) newNode(config *agentConfig) *Node {
	return &Node{Name: config.Name, Addr: l.nomadURL(config), DataDir: config.DataDir, lab: l}
}

// connect waits for the node's first registration.
func (n *Node) connect() {
	l := n.lab
	l.Helper()
	n.API = l.nomadClient(n.Addr)
	l.Retry(n.Name+" to register", func() error {
		nodes, _, err := l.anyServer().Nodes().List(nil)
		for _, node := range nodes {
			if node.Name == n.Name {
				n.ID = node.ID
				return nil
			}
		}
		return errors.Join(err, errors.New("the servers do not list it"))
	})
	n.WaitReady()
	l.nodes = append(l.nodes, n)
}

// WaitReady waits until the servers show the node ready, with healthy drivers. It need not be eligible.
func (n *Node) WaitReady() {
	n.lab.Helper()
	drivers := []Driver{RawExec}
	if n.Docker != nil {
		drivers = append(drivers, DockerDriver)
	}
	if n.lab.opts.Podman {
		drivers = append(drivers, PodmanDriver)
	}
	n.lab.Retry(n.Name+" to be ready", func() error {
		node, _, err := n.lab.anyServer().Nodes().Info(n.ID, nil)
		if err != nil {
			return err
		}
		if node.Status != nomad.NodeStatusReady {
			return fmt.Errorf("it is %s", node.Status)
		}
		for _, name := range drivers {
			if driver := node.Drivers[string(name)]; driver == nil || !driver.Healthy {
				return fmt.Errorf("driver %s is not healthy: %+v", name, driver)
			}
		}
		return nil
	})
}

// Info is the servers' view of the node.
func (n *Node) Info() *nomad.Node {
	n.lab.Helper()
	node, _, err := n.lab.anyServer().Nodes().Info(n.ID, nil)
	n.lab.Must(err)
	return node
}

// Standing sums up all that drainhold can change of the node. Its index will not do: a client
// registers again by itself.
func (n *Node) Standing() string {
	info := n.Info()
	return fmt.Sprintf("{%s, drain %+v, last drain %+v, state %q}",
		info.SchedulingEligibility, info.DrainStrategy, info.LastDrain, info.Meta["unique.drainhold.state"])
}

// Eligible reports whether the servers may place work on the node.
func (n *Node) Eligible() bool {
	n.lab.Helper()
	return n.Info().SchedulingEligibility == nomad.NodeSchedulingEligible
}

// Allocs is the servers' list of the node's allocations, in all namespaces, ended ones too.
func (n *Node) Allocs() []*nomad.Allocation {
	n.lab.Helper()
	allocs, _, err := n.lab.anyServer().Nodes().Allocations(n.ID, &nomad.QueryOptions{Namespace: "*"})
	n.lab.Must(err)
	return allocs
}

// LiveAllocs is those of Allocs that are pending, running or unknown.
func (n *Node) LiveAllocs() []*nomad.Allocation {
	n.lab.Helper()
	return slices.DeleteFunc(n.Allocs(), (*nomad.Allocation).ClientTerminalStatus)
}

// Containers lists the containers of the node's allocations, pause and exited containers too.
// It is empty for a node without Docker.
func (n *Node) Containers() []docker.APIContainers {
	n.lab.Helper()
	if n.Docker == nil {
		return nil
	}
	containers, err := n.Docker.ListContainers(docker.ListContainersOptions{All: true})
	n.lab.Must(err)
	allocs := n.Allocs()
	return slices.DeleteFunc(containers, func(c docker.APIContainers) bool {
		return !slices.ContainsFunc(allocs, func(alloc *nomad.Allocation) bool {
			// Older versions of Nomad put no label on a pause container.
			return c.Labels[AllocLabel] == alloc.ID || slices.Contains(c.Names, "/nomad_init_"+alloc.ID)
		})
	})
}

// Alloc reads an allocation from the servers.
func (l *Lab) Alloc(id string) *nomad.Allocation {
	l.Helper()
	alloc, _, err := l.anyServer().Allocations().Info(id, &nomad.QueryOptions{Namespace: "*"})
	l.Must(err)
	return alloc
}
