package port

import (
	"context"
	"net/netip"
)

// Finder looks for this host's Nomad client where no setting gives its address.
type Finder interface {
	// Find returns the sockets on which the one client listens, the likeliest for its
	// API first. There are none if no client runs, and several clients are an error.
	Find(context.Context) ([]Socket, error)
	// Open reports whether the same process still listens on the same socket.
	Open(Socket) bool
}

// Socket is one on which a Nomad client listens.
type Socket struct {
	Address netip.AddrPort
	// Trusted is set if its process is that of Nomad's systemd unit.
	Trusted bool
	// PID, Descriptor and Inode tell it from a later socket at the same address.
	PID        int
	Descriptor string
	Inode      uint64
}
