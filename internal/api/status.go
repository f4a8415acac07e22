package api

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// Status is what `drainhold status -json` prints.
type Status struct {
	Version string `json:"version"`
	// Agent is set if `drainhold agent` gave this answer.
	Agent bool `json:"agent"`
	// Summary is one line on what the node is doing or waiting for.
	Summary string `json:"summary"`
	// Problems are faults of drainhold's own set-up, each with its cure.
	Problems []string `json:"problems"`
	drain.Snapshot
	LastDrain *PastDrain `json:"last_drain,omitempty"`
	// Fleet is set while the node holds a slot or waits for one.
	Fleet *Turn `json:"fleet,omitempty"`
	// Notices are those that the cloud lists.
	Notices []Notice `json:"notices,omitempty"`
}

// PastDrain is a drain on record.
type PastDrain struct {
	ID        string    `json:"id"`
	Shutdown  bool      `json:"shutdown"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// Verdict is nil if the drain has not ended.
	Verdict *drain.Verdict `json:"verdict"`
}

// FleetPrefix is the path of the Nomad Variables that hold the slots.
const FleetPrefix = "drainhold/fleet/"

// Slot is one node's turn.
type Slot struct {
	Group    string `json:"group"`
	NodeID   string `json:"node_id"`
	NodeName string `json:"node_name"`
	// Purpose is "reboot" or "drain".
	Purpose string    `json:"purpose"`
	Since   time.Time `json:"since"`
	// Limit is its holder's max_concurrent. The lowest one in a group counts.
	Limit int `json:"max_concurrent"`
	// Node is not stored, and is zero if Nomad was not asked or did not say.
	Node Holder `json:"node,omitzero"`
}

// FleetSlots is what `drainhold fleet status -json` prints.
type FleetSlots struct {
	// Group and MaxConcurrent are this node's, and zero away from a node.
	Group         string  `json:"group"`
	MaxConcurrent int     `json:"max_concurrent"`
	Slots         []Slot  `json:"slots"`
	Pauses        []Pause `json:"pauses"`
}

// Turn is this node's place in the fleet.
type Turn struct {
	Group string `json:"group"`
	// Held is false while it waits for a slot.
	Held bool `json:"held"`
	// Since is when it began to wait, or got the slot.
	Since time.Time `json:"since"`
	// Waited is how long it has waited, or had to, in seconds.
	Waited float64 `json:"waited_seconds"`
}
