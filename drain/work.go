package drain

import (
	"errors"
	"time"
)

// Work is what one step asks of the caller.
type Work struct {
	// State is the drain's new state, if it changed.
	State *State
	// Remember and Forget are the changes to the allocations kept on disk.
	Remember []Alloc
	Forget   []string
	Events   []Event
	Actions  []Action
	// Wake is when to step again if nothing happens.
	Wake Instant
}

// Verb says what an action does.
type Verb string

// The verbs, with the fields of [Action] and [Result] that each uses.
const (
	Read       Verb = "read"        // Prove, NodeOnly, Scope; View, with the node read before the list or the part
	Watch      Verb = "watch"       // Alloc, Wait; View, whose part is empty if the servers do not show it
	Ask        Verb = "ask"         // Source, Query; Findings
	Clear      Verb = "clear"       // Source, Alloc, Leftover
	StartDrain Verb = "start-drain" // Order
	EndDrain   Verb = "end-drain"   // leaves the node ineligible
	Stop       Verb = "stop"        // Alloc, SkipDelay
	Kill       Verb = "kill"        // Alloc, Task; through Nomad's client
	Evaluate   Verb = "evaluate"    // Alloc
	Inquire    Verb = "inquire"     // Alloc; Group
	Foresee    Verb = "foresee"     // Alloc; Group, with its Room
)

// Action is one call to an outside system.
type Action struct {
	Verb Verb
	// At is when it was issued. After Timeout it counts as failed, though
	// the view of a Read that comes later is still of use.
	At      Instant
	Timeout time.Duration

	// Prove asks for List.Whole.
	Prove bool
	// NodeOnly leaves the list out of a Read.
	NodeOnly bool
	Scope    *Scope
	// Wait is how long a Watch may wait for the allocation to change.
	Wait time.Duration
	// SkipDelay has a Stop leave out the shutdown_delay, or what is left of it.
	SkipDelay bool
	Source    string
	Query     Query
	Alloc     Alloc
	Task      string
	Leftover  Leftover
	Order     Order

	key callKey
	// glance is set on a Read that only shows whether the servers answer.
	glance bool
}

// Order is a drain request to Nomad.
type Order struct {
	// Fence only makes the node ineligible, and starts no drain.
	Fence bool
	// Deadline is Nomad's: negative to force now, and zero for none.
	Deadline     time.Duration
	IgnoreSystem bool
	// Mark, when empty, means that no metadata is sent at all.
	Mark    string
	Message string
	Meta    map[string]string
}

// Result is the outcome of an action.
type Result struct {
	Action   Action
	Err      error
	View     View
	Findings Findings
	Group    Group
}

// ErrRefused is matched by an error that means "this token may not do that".
// The call changed nothing.
var ErrRefused = errors.New("permission denied")
