package life

import (
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// metaLag is well past the 10 s within which Nomad's client passes a change of metadata on.
	metaLag = 15 * time.Second
	// viewAge is how old the time to someone else's deadline can be.
	viewAge = time.Minute
)

// EvaluationRisk says what would go wrong if the servers evaluated the node's jobs in the
// next seconds, as they do after a change of its metadata. If nothing is known to, it
// returns the system allocations that an evaluation would stop if their job has changed.
func (m *Machine) EvaluationRisk() (risk string, systemJobs []drain.Ref) {
	node, known := m.rules.Node()
	if !known || m.rules.Freshness().Read == 0 {
		return "the node's allocations are not known yet", nil
	}
	terms, soon := node.Terms, m.now.At.Add(metaLag)
	forced := node.Draining && terms.Deadline != 0 && terms.Left < metaLag+viewAge
	state, draining := m.rules.Current()
	if draining {
		forced = !state.Planned || state.ForceAt < soon
	}
	for _, alloc := range m.rules.Present() {
		switch {
		case alloc.Status.Final():
		case alloc.Type == drain.Batch && alloc.Next == "" && (forced || alloc.Marked || alloc.Unwanted):
			// The scheduler takes a stopped one for done only once all its tasks are dead.
			return alloc.Ref().String() + " would be started again while it stops", nil
		case alloc.Type == drain.System && !alloc.Unwanted && (draining || !node.Eligible):
			systemJobs = append(systemJobs, alloc.Ref())
		}
	}
	return "", systemJobs
}
