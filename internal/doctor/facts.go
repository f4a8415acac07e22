package doctor

import (
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

// Facts are all that Examine judges.
type Facts struct {
	Now      time.Time
	Settings port.Settings
	Faults

	// Host is nil until the local client has answered.
	Host *port.Host
	Node
	Token        Token
	Certificates []Certificate
	Witnesses    Witnesses
	Podman       PodmanFacts
	// LoneServer is the system of which this host is the only server, while the reboot timer is on.
	LoneServer string
	System     System
	InForce    port.InForce
}

// Faults are what the agent knows at every moment, without asking anyone.
type Faults struct {
	// Service is set if the agent is `drainhold agent`.
	Service bool
	// Problems are the agent's own faults, by the name of the part.
	Problems map[string]error
	// NomadErr is why Nomad cannot be asked, and LockErr why no delay lock is held.
	NomadErr, LockErr error
	// Roll is the fleet's slots and pauses, as last read.
	Roll api.FleetSlots
}

// Node is what is on the node now.
type Node struct {
	Allocs []drain.Alloc
	// Shortfall is nil if the shutdown's timeout is long enough.
	Shortfall *drain.Shortfall
}

// Token is Nomad's token, as last read.
type Token struct {
	// Grants is nil if the policies could not be read, and Err says why.
	Grants port.Grants
	Err    error
	Life   Life
}

// Life is the time for which a token or a certificate is valid. To is zero if
// there is no end.
type Life struct{ From, To time.Time }

// Certificate is a file of certificates that the settings name.
type Certificate struct {
	Path string
	// Nomad is set if it is needed to reach Nomad.
	Nomad bool
	Life  Life
}

// Witnesses holds the faults of the witnesses in use.
type Witnesses struct {
	Docker error
	// NoContainers is set if that daemon has none of the running allocations.
	NoContainers error
	// TwoDockers is set if the settings name another daemon than Nomad's do.
	TwoDockers bool
	Consul     error
	Plugins    []port.PluginState
}

// System is systemd's side of the host.
type System struct {
	// Err is why systemd cannot be asked.
	Err error
	// Units holds drainhold's, those below, and the one that nomad.unit names.
	Units map[string]port.Placement
	// The units in which the daemons really run. Each is empty if not known.
	Nomad, Docker, Consul string
	// Podman are the units that answer at its sockets.
	Podman []string
	// Wrapper names the program that Nomad's unit runs in its place, if that may not pass a signal on.
	Wrapper string
	// Containerd is the unit of Docker's containerd, if that is not Docker's own.
	Containerd string
	// Slices are those that hold, or will hold, Nomad's containers.
	Slices []string
	// DelayCap is zero if logind cannot be asked.
	DelayCap time.Duration
}
