package port

import (
	"net"
	"strings"
)

// Server is a voter among the servers of Nomad or Consul.
type Server struct {
	// Address is its Raft address, and Name is that too if no other is known.
	Name, Address string
	// Failed is set if the others have noticed that it is gone, and Asked if it is the agent that answered.
	Failed, Asked bool
}

// At reports whether the server has this address.
func (s Server) At(host, port string) bool { return s.Address == net.JoinHostPort(host, port) }

// Voters leaves out the peers that have no vote, as one that has just come back has not.
// Only a server's own Raft statistics tell those apart.
func Voters(peers []string, raft map[string]string) (voters []Server) {
	// Each entry reads "{Suffrage:Voter ID:... Address:10.0.0.1:4647}".
	entries := strings.Split(raft["latest_configuration"], "{")
	for _, address := range peers {
		votes := true
		for _, entry := range entries {
			votes = votes && (!strings.Contains(entry, " Address:"+address+"}") || strings.HasPrefix(entry, "Suffrage:Voter "))
		}
		if votes {
			voters = append(voters, Server{Name: address, Address: address})
		}
	}
	return voters
}

// Servers are the voters of a system in which this host has a vote.
type Servers struct {
	// System is "Nomad" or "Consul".
	System      string
	Own, Others []Server
}
