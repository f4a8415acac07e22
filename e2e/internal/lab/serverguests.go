package lab

import "fmt"

// AddServerGuests boots guests that are Nomad servers too, and waits until each has a vote.
func (l *Lab) AddServerGuests(count int) []*Guest {
	l.Helper()
	members, err := l.Nomad.Agent().Members()
	l.Must(err)
	guests := l.AddGuests(count, GuestOptions{ClientHCL: fmt.Sprintf(`server {
		  enabled = true
		  server_join { retry_join = [%q] }
		}`, members.Members[0].Addr)})
	l.Eventually("every server to have a vote", func() bool {
		raft, err := l.Nomad.Operator().RaftGetConfiguration(nil)
		voters := 0
		for i := 0; err == nil && i < len(raft.Servers); i++ {
			if raft.Servers[i].Voter {
				voters++
			}
		}
		return voters == len(l.Servers)+count
	})
	return guests
}
