package consul

import (
	"context"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/internal/port"
)

// memberAlive is a member's status while the others hear from it.
const memberAlive = 1

// Servers lists the servers of the agent's datacenter. If Consul cannot be asked it
// lists none, unless the agent has said that it is a server itself.
func (w *Witness) Servers(ctx context.Context) ([]port.Server, error) {
	self, _ := get[struct {
		Config struct{ Server bool }
		Member consulapi.AgentMember
		Stats  map[string]map[string]string
	}](ctx, w.link, "/v1/agent/self", "agent:read", consulapi.QueryOptions{})
	peers, err := get[[]string](ctx, w.link, "/v1/status/peers", "nothing", consulapi.QueryOptions{})
	if err != nil && self.Config.Server {
		return nil, err
	}
	// A token that reads only its own node sees no other member, so a missing one proves nothing.
	members, _ := get[[]consulapi.AgentMember](ctx, w.link, "/v1/agent/members", "node:read", consulapi.QueryOptions{})
	servers := port.Voters(peers, self.Stats["raft"])
	for i := range servers {
		servers[i].Asked = self.Config.Server && servers[i].At(self.Member.Addr, self.Member.Tags["port"])
		for _, m := range members {
			if servers[i].At(m.Addr, m.Tags["port"]) && (servers[i].Failed || servers[i].Name == servers[i].Address) {
				servers[i].Name, servers[i].Failed = m.Name, m.Status != memberAlive
			}
		}
	}
	return servers, nil
}
