// Package witnesstest is the contract suite that every witness must pass,
// whether it is built into the agent or is a plugin.
package witnesstest

import (
	"time"

	"github.com/drainhold/drainhold/witness"
)

// T is the part of testing.T that the suite reports to.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Subject is a witness, with the means to put its source in each state that the
// contract speaks of. The hooks run one at a time on the goroutine that called
// [Run], so they may end the test. Each returns once its work is visible.
type Subject struct {
	Witness witness.Witness

	// Leave makes a new allocation with at least one real leftover, which stays
	// until it is cleared or ended. It is called twice. Required.
	Leave func() witness.Alloc
	// Empty makes an allocation that has left nothing. By default it is a copy
	// of one from Leave, with a new ID and no addresses.
	Empty func() witness.Alloc
	// Bystander makes something that resembles the leftovers of alloc but is not
	// this node's. It returns a check, made at the source itself, that the
	// bystander is intact. Required.
	Bystander func(alloc witness.Alloc) (intact func() error)
	// End ends the leftovers of alloc that the witness cannot clear. It is
	// called at most once, when only those remain, and is required if any do.
	End func(alloc witness.Alloc)
	// Gone checks at the source itself that alloc holds nothing, once the
	// witness has said so. Optional.
	Gone func(alloc witness.Alloc) error

	// Break makes the source unreachable until mend is called. Required.
	Break func() (mend func())
	// Hang makes the source take requests without answering, until mend is
	// called. Leave it out only if the source cannot hang.
	Hang func() (mend func())

	// Wait bounds each call and each wait for a change. Zero means a minute.
	Wait time.Duration
}
