package allocwatch

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/singleflight"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// markKey holds the drain's ID in Nomad's drain metadata.
	markKey = "drainhold"
	// exitMessage is what drain_on_shutdown puts there.
	exitMessage = "shutting down"
	// The node's events for a drain's start, and for a change of eligibility either way.
	drainEvent  = "Node drain strategy set"
	toggleEvent = "Node marked as "
)

// Node is the local node.
type Node struct {
	client *Client
	host   Host
	facts  atomic.Pointer[Facts]
	store  *clientStore
	// lists shares one read of a long list among those that need it at once.
	lists    *singleflight.Group
	users    *volumeUsers
	suspects *suspects
	began    time.Time
}

// Facts are what the node's fingerprint says.
type Facts = port.Facts

// On returns the node of a host that Identify found, now or earlier.
func (c *Client) On(host Host) *Node {
	return &Node{client: c, host: host, began: time.Now(), store: &clientStore{}, lists: new(singleflight.Group), users: new(volumeUsers), suspects: &suspects{names: map[serviceName]bool{}}}
}

// Facts returns those of the latest read.
func (n *Node) Facts() Facts {
	if facts := n.facts.Load(); facts != nil {
		return *facts
	}
	return Facts{}
}

type wireNode struct {
	ID, Name, Status, SchedulingEligibility string
	ModifyIndex                             uint64
	DrainStrategy                           *struct {
		Deadline         time.Duration
		IgnoreSystemJobs bool
		ForceDeadline    time.Time
	}
	LastDrain *struct {
		Status    string
		StartedAt time.Time
		Meta      map[string]string
	}
	Events []struct {
		Message     string
		CreateIndex uint64
	}
	Drivers    map[string]struct{ Detected, Healthy bool }
	Attributes struct {
		Hostname string `json:"unique.hostname"`
		Consul   string `json:"consul.version"`
	}
}

func (n *Node) path(tail string) string { return "/v1/node/" + n.host.NodeID + tail }

func (n *Node) readNode(ctx context.Context, options api.QueryOptions) (wireNode, uint64, error) {
	node, index, err := get[wireNode](ctx, n.client, need{"read the node", "node:read"}, n.path(""), options)
	switch {
	case notFound(err):
		err = explainf(ErrNoNode, "Nomad's servers do not know node %s", drain.ShortID(n.host.NodeID)).WithCure("check that its client has registered")
	case err == nil && (node.ID != n.host.NodeID || node.SchedulingEligibility == ""):
		err = errNoAnswer
	}
	return node, index, err
}

// ReadNode reads the node from the leader.
func (n *Node) ReadNode(ctx context.Context) (drain.Node, error) {
	node, _, err := n.queryNode(ctx, api.QueryOptions{})
	return node, err
}

func (n *Node) queryNode(ctx context.Context, options api.QueryOptions) (drain.Node, uint64, error) {
	wire, index, err := n.readNode(ctx, options)
	if err != nil {
		return drain.Node{}, 0, err
	}
	node := drain.Node{
		ID: wire.ID, Name: wire.Name, Index: index,
		Ready:    wire.Status == api.NodeStatusReady,
		Eligible: wire.SchedulingEligibility != api.NodeSchedulingIneligible,
		Draining: wire.DrainStrategy != nil,
	}
	if s := wire.DrainStrategy; s != nil {
		node.Terms = drain.Terms{Deadline: s.Deadline, IgnoreSystem: s.IgnoreSystemJobs}
		if s.Deadline > 0 {
			node.Terms.Left = time.Until(s.ForceDeadline)
		}
	}
	for _, event := range wire.Events {
		if event.Message == drainEvent {
			node.Toggles = 0
		} else if strings.HasPrefix(event.Message, toggleEvent) {
			node.Toggles, node.ToggledAt = node.Toggles+1, append(node.ToggledAt, event.CreateIndex)
		}
	}
	if last := wire.LastDrain; last != nil {
		node.Mark, node.DrainStarted = last.Meta[markKey], last.StartedAt.Unix()
		node.Cancelled = last.Status == string(api.DrainStatusCanceled)
		node.ExitDrain = node.Mark == "" && last.Meta["message"] == exitMessage
		if !node.Eligible && node.Toggles == 0 && !node.ExitDrain {
			node.Message, node.Meta = last.Meta["message"], last.Meta
			delete(node.Meta, "message")
			delete(node.Meta, markKey)
		}
	}
	facts := Facts{Consul: wire.Attributes.Consul != "", Loaded: slices.Sorted(maps.Keys(wire.Drivers))}
	for _, name := range facts.Loaded {
		if driver := wire.Drivers[name]; driver.Detected && driver.Healthy {
			facts.Drivers = append(facts.Drivers, name)
		} else if driver.Detected {
			node.UnhealthyDrivers = append(node.UnhealthyDrivers, name)
		}
	}
	facts.Detected = slices.Concat(facts.Drivers, node.UnhealthyDrivers)
	n.facts.Store(&facts)
	return node, index, nil
}

var needDrain = need{"drain the node", "node:write"}

// StartDrain starts Nomad's drain, or changes the one under way.
func (n *Node) StartDrain(ctx context.Context, order drain.Order) error {
	if order.Fence {
		return n.MakeIneligible(ctx)
	}
	request := api.NodeUpdateDrainRequest{
		NodeID:    n.host.NodeID,
		DrainSpec: &api.DrainSpec{Deadline: order.Deadline, IgnoreSystemJobs: order.IgnoreSystem},
	}
	if order.Mark != "" {
		request.Meta = map[string]string{}
		maps.Copy(request.Meta, order.Meta)
		request.Meta[markKey] = order.Mark
		if order.Message != "" {
			request.Meta["message"] = order.Message
		}
	}
	return put(ctx, n.client, needDrain, n.path("/drain"), "", request)
}

// EndDrain cancels Nomad's drain, if there is one, and makes the node eligible
// if asked. Metadata, if given, replaces the drain's.
func (n *Node) EndDrain(ctx context.Context, eligible bool, meta map[string]string) error {
	request := api.NodeUpdateDrainRequest{NodeID: n.host.NodeID, MarkEligible: eligible, Meta: meta}
	return put(ctx, n.client, need{"end the node's drain", "node:write"}, n.path("/drain"), "", request)
}

// MakeEligible puts a node that is not draining back into service. Nomad refuses
// it during a drain, so it cannot undo one that someone has just started.
func (n *Node) MakeEligible(ctx context.Context) error {
	return n.setEligibility(ctx, api.NodeSchedulingEligible)
}

// MakeIneligible keeps new work off the node, and stops none.
func (n *Node) MakeIneligible(ctx context.Context) error {
	return n.setEligibility(ctx, api.NodeSchedulingIneligible)
}

func (n *Node) setEligibility(ctx context.Context, to string) error {
	request := api.NodeUpdateEligibilityRequest{NodeID: n.host.NodeID, Eligibility: to}
	return put(ctx, n.client, need{"make the node " + to, "node:write"}, n.path("/eligibility"), "", request)
}
