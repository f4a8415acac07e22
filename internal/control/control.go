// Package control is what commands can ask of an agent, whether it runs in their
// own process or behind its socket.
package control

import (
	"context"
	"errors"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/life"
)

// ErrGone is matched when the agent is not there, or went away during a call.
var ErrGone = errors.New("the drainhold agent is not running")

// ErrUnconfirmed is matched when a change was sent to Nomad, and its fate is not known.
var ErrUnconfirmed = life.ErrUnconfirmed

// Agent is the local API. Any error but those above or the context's means that
// the call changed nothing.
type Agent interface {
	Monitored
	// Drain starts a drain, or joins the one under way.
	Drain(ctx context.Context, request DrainRequest) (Ticket, error)
	// Follow calls see with each event after a sequence number, and with nil
	// about once a second while the agent's loop runs, until see returns false.
	Follow(ctx context.Context, after uint64, see func(*drain.Event) bool) error
	// Resume ends a drain, and returns the event that records it.
	Resume(ctx context.Context, request ResumeRequest) (drain.Event, error)
	Status(ctx context.Context, request StatusRequest) (Status, error)
	Views
	Fleet
}

// DrainRequest asks for a drain.
type DrainRequest struct {
	Terms drain.Request
	// NomadAddress, if set, must be the agent's.
	NomadAddress string
	// Rejoin names a drain to which the caller lost its connection.
	Rejoin string
	// Detach waits until Nomad has accepted the drain.
	Detach bool
	// RequireRoom refuses the drain if any work has nowhere to go.
	RequireRoom bool
	// ReadOnly is set for a caller who may follow a drain but not cause one.
	ReadOnly bool
}

// Ticket says where a drain's events are.
type Ticket struct {
	// DrainID is empty if a shutdown has nothing to hold for.
	DrainID string
	After   uint64
}

// ResumeRequest asks for a drain's end.
type ResumeRequest struct {
	KeepIneligible bool
	NomadAddress   string
	Message        string
	Meta           map[string]string
}

// StatusRequest asks for the node's state.
type StatusRequest struct {
	// Refresh has the servers and every witness asked again first.
	Refresh      bool
	NomadAddress string
}

// The documents that the calls answer with.
type (
	Status        = api.Status
	PastDrain     = api.PastDrain
	Report        = api.Report
	ReportedDrain = api.ReportedDrain
	Timeline      = api.Timeline
	StageSpan     = api.StageSpan
	AllocSpan     = api.AllocSpan
	Wait          = api.Wait
	FleetSlots    = api.FleetSlots
	Turn          = api.Turn
)

// The phases of a Wait.
const Waiting, Stopping, Confirming = api.Waiting, api.Stopping, api.Confirming
