package drain

import (
	"slices"
	"time"
)

// OwnersTerms are those of someone else's drain, kept for a shutdown or a notice that is called off.
type OwnersTerms struct {
	DrainStarted int64         `json:"drain_started"`
	Deadline     time.Duration `json:"deadline,omitempty"`
	ForceAt      Instant       `json:"force_at"`
	IgnoreSystem bool          `json:"ignore_system,omitempty"`
}

// keepOwnersTerms notes them before the first request that replaces them.
func (r *run) keepOwnersTerms() {
	if n := r.node; r.Overridden == nil && r.owner().adopted() && r.policy().binding && n.Draining && !n.ExitDrain {
		r.Overridden = &OwnersTerms{n.DrainStarted, n.Terms.Deadline, r.theirDeadline(), n.Terms.IgnoreSystem}
	}
}

// OwedOrder returns the request that gives the owner's terms back, if the node's drain still has ours.
func (s State) OwedOrder(now Instant, n Node) (Order, bool) {
	theirs := s.Overridden
	if theirs == nil || !n.Draining || n.DrainStarted != theirs.DrainStarted ||
		n.Terms.Deadline == theirs.Deadline || !slices.Contains(s.KnownDeadlines, n.Terms.Deadline) {
		return Order{}, false
	}
	order := Order{IgnoreSystem: theirs.IgnoreSystem}
	if theirs.ForceAt != Never {
		order.Deadline = max(theirs.ForceAt.Sub(now), time.Millisecond)
	}
	return order, true
}
