package allocwatch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// This file finds what is certain about room from the node list alone. Whatever it
// cannot judge, free memory above all, counts as no obstacle.

// mostNodeReads bounds the nodes that are read whole, for their attributes.
const mostNodeReads = 20

// wants is what a task group asks of a node.
type wants struct {
	datacenters []string
	pool        string
	drivers     []string
	volumes     []wireVolumeRequest
	constraints []wireConstraint
	// here names its allocations that have yet to leave this node, and hosts are the nodes that have one.
	here  []string
	hosts map[string]bool
}

func newWants(raw json.RawMessage, group string, members []wireAlloc, nodeID string) (wants, error) {
	var job struct {
		Datacenters []string
		NodePool    string
		Constraints []wireConstraint
		TaskGroups  []struct {
			Name        string
			Constraints []wireConstraint
			Volumes     map[string]wireVolumeRequest
			Tasks       []struct {
				Driver      string
				Constraints []wireConstraint
			}
		}
	}
	if json.Unmarshal(raw, &job) != nil {
		return wants{}, errNoAnswer
	}
	w := wants{datacenters: job.Datacenters, pool: job.NodePool, constraints: job.Constraints, hosts: map[string]bool{}}
	for _, spec := range job.TaskGroups {
		if spec.Name != group {
			continue
		}
		w.constraints, w.volumes = append(w.constraints, spec.Constraints...), slices.Collect(maps.Values(spec.Volumes))
		for _, task := range spec.Tasks {
			w.constraints, w.drivers = append(w.constraints, task.Constraints...), append(w.drivers, task.Driver)
		}
	}
	for _, member := range members {
		if member.live() && !member.DesiredTransition.Migrate {
			if w.hosts[member.NodeID] = true; member.NodeID == nodeID {
				w.here = append(w.here, member.Name)
			}
		}
	}
	return w, nil
}

// distinct reports whether its allocations differ in what they need.
func (w wants) distinct() bool {
	return slices.ContainsFunc(w.volumes, func(v wireVolumeRequest) bool { return v.PerAlloc || v.Sticky })
}

func (w wants) onePerHost() bool {
	return slices.ContainsFunc(w.constraints, func(c wireConstraint) bool { return c.Operand == api.ConstraintDistinctHosts && c.RTarget != "false" })
}

// listedNode is a node of the list. Only a read of the node itself has its attributes.
type listedNode struct {
	ID, Name, Datacenter, NodeClass, NodePool string
	Status, SchedulingEligibility             string
	Drivers                                   map[string]struct{ Detected, Healthy bool }
	HostVolumes                               map[string]struct{}
	Attributes, Meta                          map[string]string
}

func (n listedNode) inService() bool {
	return n.Status == api.NodeStatusReady && n.SchedulingEligibility == api.NodeSchedulingEligible
}

// obstacle says why a node cannot take the allocations, or is empty. The list of an
// older Nomad has no host volumes, which shows in this node's own entry.
func (w wants) obstacle(node, own listedNode) string {
	inDatacenter := slices.ContainsFunc(w.datacenters, func(pattern string) bool {
		matches, err := path.Match(pattern, node.Datacenter)
		return matches || err != nil || pattern == "*"
	})
	if !inDatacenter || (w.pool != "" && w.pool != api.NodePoolAll && w.pool != node.NodePool) {
		return outsidePool
	}
	for _, volume := range w.volumes {
		for _, alloc := range w.here {
			name := volume.nameFor(alloc)
			_, here := own.HostVolumes[name]
			switch _, there := node.HostVolumes[name]; {
			case volume.Type == "csi" || !here:
			case !there:
				return fmt.Sprintf("host volume %q is missing", name)
			case volume.Sticky:
				return fmt.Sprintf("host volume %q is sticky, and only has the same name", name)
			}
		}
	}
	for _, name := range w.drivers {
		if driver := node.Drivers[name]; node.inService() && len(node.Drivers) > 0 && (!driver.Detected || !driver.Healthy) {
			return "driver " + name + " is not healthy"
		}
	}
	for _, constraint := range w.constraints {
		if constraint.rulesOut(node) {
			return fmt.Sprintf("constraint %q is not met", constraint)
		}
	}
	if w.onePerHost() && w.hosts[node.ID] {
		return "distinct_hosts allows no second instance"
	}
	return ""
}

const outsidePool = "no other eligible node is in its job's datacenters and node pool"

func (n *Node) listNodes(ctx context.Context) ([]listedNode, error) {
	shared, err, _ := n.lists.Do("", func() (any, error) {
		var nodes []listedNode
		_, err := getEach(ctx, n.client, need{"list nodes", "node:read"}, "/v1/nodes", api.QueryOptions{}, func(node *listedNode) error {
			nodes = append(nodes, *node)
			return nil
		})
		return nodes, err
	})
	nodes, _ := shared.([]listedNode)
	return nodes, err
}

func (n *Node) roomByNodeList(ctx context.Context, w wants) (room drain.Room, err error) {
	nodes, err := n.listNodes(ctx)
	i := slices.IndexFunc(nodes, func(node listedNode) bool { return node.ID == n.host.NodeID })
	if err != nil || i < 0 {
		return room, cmp.Or(err, errNoAnswer)
	}
	reads, obstacles := 0, map[string]int{}
	judge := func(node listedNode) (string, error) {
		if why := w.obstacle(node, nodes[i]); why != "" || !slices.ContainsFunc(w.constraints, wireConstraint.needsAttributes) {
			return why, nil
		}
		if reads++; reads > mostNodeReads {
			if j := slices.IndexFunc(w.constraints, wireConstraint.namesOneNode); j >= 0 {
				return fmt.Sprintf("constraint %q is not met", w.constraints[j]), nil
			}
			return "", nil
		}
		whole, _, err := get[listedNode](ctx, n.client, need{"read a node", "node:read"}, "/v1/node/"+segment(node.ID), api.QueryOptions{})
		return w.obstacle(whole, nodes[i]), err
	}
	for _, node := range nodes {
		enough := room.Places > 0 && (room.Places >= len(w.here) || !w.onePerHost())
		if node.ID == n.host.NodeID || (node.inService() && enough) || (!node.inService() && room.MayCome) {
			continue
		}
		switch why, err := judge(node); {
		case err != nil:
			return room, err
		case !node.inService():
			room.MayCome = why == ""
		case why == "":
			room.Places++
		case why != outsidePool:
			obstacles[why]++
		}
	}
	if room.Places >= len(w.here) || (room.Places > 0 && !w.onePerHost()) {
		return drain.Room{MayCome: room.MayCome}, nil
	}
	var reasons []string
	for _, why := range slices.Sorted(maps.Keys(obstacles)) {
		reasons = append(reasons, fmt.Sprintf("%s on %d node(s)", why, obstacles[why]))
	}
	if room.Lack = cmp.Or(strings.Join(reasons, ", "), outsidePool); room.Places > 0 {
		room.Lack = "distinct_hosts allows one instance on each node, and too few are left"
	}
	return room, nil
}
