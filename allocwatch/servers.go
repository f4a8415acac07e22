package allocwatch

import (
	"context"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/internal/port"
)

// Servers lists the servers of the node's region. It needs only agent:read and node:read.
func (n *Node) Servers(ctx context.Context) ([]port.Server, error) {
	type member struct {
		Name, Addr, Status string
		Tags               map[string]string
	}
	self, _, err := getLocal[struct {
		Member member
		Stats  map[string]map[string]string
	}](ctx, n.client, need{"read the agent's settings", "agent:read"}, "/v1/agent/self", api.QueryOptions{})
	if err != nil {
		return nil, err
	}
	peers, _, err := getLocal[[]string](ctx, n.client, need{what: "list the servers"}, "/v1/status/peers", api.QueryOptions{})
	if err != nil {
		return nil, err
	}
	gossip, _, err := getLocal[struct{ Members []member }](ctx, n.client, need{"list the servers", "node:read"}, "/v1/agent/members", api.QueryOptions{})
	if err != nil {
		return nil, err
	} else if len(peers) == 0 || len(gossip.Members) == 0 {
		return nil, errNoAnswer
	}
	servers := port.Voters(peers, self.Stats["raft"])
	for i := range servers {
		// Every server is a member, unless it has been gone for long.
		servers[i].Failed = true
		for _, m := range gossip.Members {
			if servers[i].At(m.Addr, m.Tags["port"]) && servers[i].Failed {
				servers[i].Name, servers[i].Failed, servers[i].Asked = m.Name, m.Status != "alive", m.Name == self.Member.Name
			}
		}
	}
	return servers, nil
}
