package control

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/life"
)

// Fleet is the part of the local API that takes turns with other nodes.
type Fleet interface {
	// TakeTurn waits for a slot, and then starts a drain or goes through with a
	// reboot. It calls see as Follow does. Ending the context gives the turn up.
	TakeTurn(ctx context.Context, request TurnRequest, see func(*drain.Event)) (Ticket, error)
	// RehearseReboot works out what TakeTurn would do for a reboot, and changes nothing.
	RehearseReboot(ctx context.Context, request TurnRequest) (api.RebootPreview, error)
	Slots(ctx context.Context, nomadAddress string) (FleetSlots, error)
	// ReleaseSlot frees any node's slot, and returns the event that records it.
	ReleaseSlot(ctx context.Context, node, nomadAddress string) (drain.Event, error)
}

// TurnRequest asks for a drain, or a reboot, within the fleet's limit.
type TurnRequest struct {
	DrainRequest
	Reboot bool
	// SlotWait, if set, replaces the agent's setting.
	SlotWait time.Duration
	// WaitWindow waits for the maintenance window instead of giving up outside it.
	WaitWindow bool
	// AllowDowntime lets a reboot go ahead although work has nowhere to go.
	AllowDowntime bool
	// RejoinReboot takes up the reboot that has outlived a restart of the agent, and repeats its events.
	RejoinReboot bool
}

// OtherNomad starts the error of an agent, of any release, that is asked about another Nomad than its own.
const OtherNomad = "the running drainhold agent uses Nomad at"

// GaveUp is the error of a turn that began but could not be completed.
type GaveUp = life.GaveUp
