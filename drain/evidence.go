package drain

import "time"

// Confirmation is one of the facts that make an allocation clear.
type Confirmation string

// The confirmations.
const (
	Stopped      Confirmation = "stopped"
	Removed      Confirmation = "removed"
	Deregistered Confirmation = "deregistered"
	Released     Confirmation = "released"
	Reported     Confirmation = "reported"
)

var confirmations = [...]Confirmation{Stopped, Removed, Deregistered, Released, Reported}

// Source describes a witness to the rules.
type Source struct {
	Name string
	// Confirms lists what its answers bear on.
	Confirms []Confirmation
	// Covers reports whether an allocation could have left something there. It
	// must be quick, and may be given a stranger. While the witness cannot
	// answer, each allocation that it covers is unknown.
	Covers func(Alloc) bool
	// Local is set if asking costs Nomad's servers nothing.
	Local bool
	// Census is set if it can find leftovers of allocations that it was not
	// asked about. It is then asked even when it covers none. A local one that
	// covers strangers is in use on this host, and must answer.
	Census bool
	// Required is set if the node cannot be clear until its census has worked.
	Required bool
	// Roll is set if its Findings.Present names every allocation that the
	// client holds, which exposes those that the token cannot read.
	Roll bool
	// Runner is set if it tells whether Nomad's client can still start a task. It
	// is asked when the servers are done with an allocation of which a task was
	// not seen to end, and each such task is a leftover.
	Runner bool
	// ServedBy is set if a job on this node could be what answers, as Consul's
	// agent can. It reports whether an allocation is known to, and must be quick.
	ServedBy func(Alloc) bool
	// Basis changes when the witness is pointed at another system, so that what
	// it confirmed before no longer counts. It is stored, so it holds no secret.
	Basis string
	// Advisory is set if it warns without holding the node.
	Advisory bool
	// OnRequest is set if it counts only under Request.WaitReplacements.
	OnRequest bool
	// Patience is how long Nomad gets to clear a leftover itself. Zero means
	// two seconds.
	Patience time.Duration
}

// Query is a question to a witness.
type Query struct {
	// Allocs are the allocations to report on. They need not have ended: a
	// running one's container is listed like any other.
	Allocs []Alloc
	// Known holds the ID of every allocation known to be this node's.
	Known map[string]bool
	// Census asks also for whatever else is certainly this node's. A witness
	// for which that is free may always include it.
	Census bool
}

// Findings is a witness's answer. An allocation of the query that has neither a
// leftover nor a doubt is gone.
type Findings struct {
	Leftovers []Leftover
	// Doubts gives, by allocation ID, why the witness cannot tell.
	Doubts map[string]string
	// Notes gives, by allocation ID, a limit of the evidence that holds nothing up.
	Notes map[string]string
	// Present lists allocations with a harmless trace, such as a directory.
	Present []string
	// Losses gives, by allocation ID, how its disk's data was or may have been lost.
	Losses map[string]string
	// Hazard, from a roll, says why the client deletes a directory as soon as
	// its allocation ends.
	Hazard string
}

// Leftover is something that an allocation still holds.
type Leftover struct {
	// ID is stable, and means something to the witness alone.
	ID string `json:"id"`
	// AllocID is empty for a leftover of the whole node, which only a census lists.
	AllocID string `json:"alloc_id"`
	// Task is set if it belongs to one task.
	Task string `json:"task,omitempty"`
	// Blocks is the confirmation that it stands in the way of.
	Blocks Confirmation `json:"blocks"`
	// What describes it to an operator: "container web-1234 is running".
	What string `json:"what"`
	// Clearable is set if the witness can safely clear it.
	Clearable bool `json:"clearable,omitempty"`
}

// Answer is the state of one confirmation.
type Answer string

// The answers, from best to worst. Unasked means that no witness of that
// confirmation covers the allocation.
const (
	Unasked Answer = "none"
	Gone    Answer = "gone"
	Unknown Answer = "unknown"
	Left    Answer = "left"
)

func (a Answer) confirmed() bool { return a == Unasked || a == Gone }

func (a Answer) or(b Answer) Answer {
	for _, worst := range [...]Answer{Left, Unknown, Gone} {
		if a == worst || b == worst {
			return worst
		}
	}
	return Unasked
}
