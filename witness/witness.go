// Package witness defines the contract for a source of evidence. A witness
// lists what allocations have left behind, and clears one leftover on request.
//
// Docker, the registries, CSI and processes are witnesses inside the agent.
// Plugins speak the same contract from outside it.
package witness

import (
	"context"

	"github.com/drainhold/drainhold/drain"
)

// The contract's types are the rules' own.
type (
	// Source describes a witness.
	Source = drain.Source
	// Alloc is what a witness is told of an allocation.
	Alloc = drain.Alloc
	// Query is a question to a witness.
	Query = drain.Query
	// Findings is its answer.
	Findings = drain.Findings
	// Leftover is something that an allocation still holds.
	Leftover = drain.Leftover
)

// Witness is a source of evidence. Its methods are called concurrently, and
// return promptly once their context ends.
type Witness interface {
	// Source describes the witness. It does no I/O.
	Source() Source
	// List reports what the query's allocations hold, and changes nothing. An
	// empty answer means gone, so whatever keeps the witness from seeing all of
	// it must be an error or a doubt. It never lists what is not this node's.
	List(ctx context.Context, query Query) (Findings, error)
	// Clear removes one leftover that List called clearable, and nothing else.
	// One that is already gone is no error. The agent lists again afterwards.
	Clear(ctx context.Context, alloc Alloc, leftover Leftover) error
}
