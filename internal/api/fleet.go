package api

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

// NodesPrefix is the path of the Nomad Variables in which the nodes publish their news.
const NodesPrefix = "drainhold/nodes/"

// WholeFleet is the group whose pause stops every group. No setting and no node pool can have this name.
const WholeFleet = "~all"

// Pause keeps a group's nodes from taking a slot.
type Pause struct {
	// Group may be [WholeFleet].
	Group   string    `json:"group"`
	Since   time.Time `json:"since"`
	Message string    `json:"message"`
	// By is USER@HOST, or with NodeID the name of the node that paused the roll.
	By     string `json:"by"`
	NodeID string `json:"node_id,omitempty"`
}

// Roll names what is paused.
func (p Pause) Roll() string {
	if p.Group == WholeFleet {
		return "the roll of every group"
	}
	return "the roll of group " + p.Group
}

// Reason says who paused it, when and why.
func (p Pause) Reason() string {
	reason := "by " + p.By + " since " + p.Since.Format(time.RFC3339)
	if p.By == "" {
		reason = "by an entry that cannot be read"
	}
	if p.Message != "" {
		reason += ": " + p.Message
	}
	return reason
}

func (p Pause) String() string { return p.Roll() + " is paused " + p.Reason() }

// Holder is what Nomad's servers say of the node that holds a slot.
type Holder struct {
	// Status is Nomad's, or [Purged].
	Status string `json:"status"`
	// Since is when the node's status or eligibility last changed.
	Since time.Time `json:"since,omitzero"`
	// Gone is set if it is purged, or has been down for longer than a reboot takes.
	Gone bool `json:"gone"`
}

// Purged is the status of a node that the servers do not know.
const Purged = "purged"

// Trouble says what has become of a slot whose node is gone, and what to do about it.
func (s Slot) Trouble() Problem {
	p := Problem{
		Code: SlotOfGoneNode, Cause: "the slot of " + s.Name() + " in group " + s.Group + " is held by a node that ",
		Cure: "if it will not return, run `drainhold fleet release " + s.NodeID + "`",
	}
	if s.Node.Status != Purged {
		p.Cause += "has been " + s.Node.Status + " since " + s.Node.Since.Format(time.RFC3339)
		return p
	}
	if p.Cause += "Nomad no longer knows"; s.Purpose == ForDrain {
		p.Cure = "the agents free it within 5 minutes, or run `drainhold fleet release " + s.NodeID + "`"
	}
	return p
}

// The purposes of a slot.
const (
	ForDrain  = "drain"
	ForReboot = "reboot"
)

// Name is the holder's, or else the start of its ID.
func (s Slot) Name() string {
	if s.NodeName == "" {
		return drain.ShortID(s.NodeID)
	}
	return s.NodeName
}

// Gone reports whether the slot's node is known to be gone.
func (s Slot) Gone() bool { return s.Node.Gone }

// News is what a node's agent publishes of itself.
type News struct {
	Version string `json:"version"`
	Group   string `json:"group"`
	// Armed is the level of that check, and Findings the codes that keep it from passing.
	Armed    Level  `json:"armed"`
	Findings []Code `json:"findings,omitempty"`
	// State is the phase of the node's life, or [AgentStopped].
	State    string `json:"state"`
	WaitsFor string `json:"waits_for,omitempty"`
	// LastVerdict is nil if no drain has ended.
	LastVerdict *BriefVerdict `json:"last_verdict,omitempty"`
}

// The states that are told apart outside the node's life.
const (
	InService    = "in service"
	AgentStopped = "agent stopped"
)

// BriefVerdict is how a node's last drain ended.
type BriefVerdict struct {
	Drain   string        `json:"drain"`
	Outcome drain.Outcome `json:"outcome"`
	At      time.Time     `json:"at"`
	// Harms counts them by their code.
	Harms map[string]int `json:"harms,omitempty"`
}

// FleetNode is a node as Nomad lists it, with its agent's news.
type FleetNode struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	Pool       string `json:"pool"`
	Datacenter string `json:"datacenter"`
	Class      string `json:"class"`
	Status     string `json:"status"`
	Eligible   bool   `json:"eligible"`
	Draining   bool   `json:"draining"`
	// HoldsSlot is the purpose of its slot, if it has one.
	HoldsSlot string `json:"holds_slot,omitempty"`
	// News is nil if the node has published none.
	News   *News     `json:"drainhold"`
	NewsAt time.Time `json:"news_at,omitzero"`
	// Old is set if the hourly news is overdue, or Nomad has lost touch with the node.
	Old bool `json:"old"`
}

// FleetNodes is what `drainhold fleet nodes -json` prints.
type FleetNodes struct {
	At     time.Time   `json:"at"`
	Nodes  []FleetNode `json:"nodes"`
	Slots  []Slot      `json:"slots"`
	Pauses []Pause     `json:"pauses"`
	// Problem is set while a watch gets no answer. The rest is then as last read.
	Problem string `json:"problem,omitempty"`
}
