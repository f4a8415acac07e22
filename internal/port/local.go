package port

import (
	"context"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
)

// Local is what can stop a host's tasks without Nomad.
type Local struct {
	Runtime   Runtime
	Processes witness.Witness
	// Deregister takes an allocation's services out of the local Consul agent.
	Deregister func(context.Context, drain.Alloc) error
}
