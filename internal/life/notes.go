package life

import (
	"cmp"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// LeastTime is what a late step of a shutdown gets even if the clock has run out.
	LeastTime = 3 * time.Second
	// forcedAfter is well past when systemd ends a shutdown by force, so an older note is stale.
	forcedAfter = time.Hour
)

// Record is one drain.
type Record struct {
	State drain.State `json:"state"`
	// Boot is the boot to which the state's instants belong.
	Boot string `json:"boot"`
	// First is the sequence number of its first event.
	First     uint64    `json:"first"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// ShutdownNote is the one clock that the delay lock, the hold and the sweep share.
type ShutdownNote struct {
	Boot    string        `json:"boot"`
	EndsAt  drain.Instant `json:"ends_at"`
	DrainID string        `json:"drain_id,omitempty"`
	// HeldUntil is when the hold ended. What other units take after that is not
	// counted against the sweep.
	HeldUntil drain.Instant `json:"held_until,omitempty"`
}

// UnderWay reports whether the note tells of a shutdown that has yet to end.
func (n ShutdownNote) UnderWay(boot string, now drain.Instant) bool {
	return n.Boot == boot && now < n.EndsAt.Add(forcedAfter)
}

// Left is the time that the rest of the shutdown may take.
func (n ShutdownNote) Left(now drain.Instant) time.Duration {
	return max(n.EndsAt.Sub(cmp.Or(n.HeldUntil, now)), LeastTime)
}
