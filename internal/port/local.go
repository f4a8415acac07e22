package port

import (
	"context"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
)

// Local is what can stop a host's tasks without Nomad.
type Local struct {
	Runtimes  []LocalRuntime
	Processes witness.Witness
	// Deregister takes allocations' services out of the local Consul agents, and
	// gives its failures by allocation ID.
	Deregister func(context.Context, []drain.Alloc) map[string]error
}

// LocalRuntime is one of a host's container runtimes.
type LocalRuntime struct {
	Runtime
	// Name is stored with each container that a sweep signals. Driver is the task driver that uses it.
	Name, Driver string
}
