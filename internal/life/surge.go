package life

import (
	"strings"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/surge"
)

// keepSurges is the gate between a drain and each service that wants its replacement started
// first. The drain says what it needs, and whatever it no longer needs is undone.
func (m *Machine) keepSurges() {
	needs, known := m.rules.SurgeNeeds()
	// Until it is known what an open drain needs, its surges would be taken for leftovers.
	if _, linked := m.rules.Node(); !known || !linked || m.Interrupted() {
		return
	}
	state, _ := m.rules.Current()
	work := m.surges.Step(surge.Input{Now: m.now.At, Node: m.nodeID, Drain: state.ID, Needs: needs, Resident: m.resident})
	m.work.Surges = append(m.work.Surges, work.Actions...)
	m.dueOrWake(work.Wake)
	for _, event := range work.Events {
		m.Say(event)
	}
	if m.rules.TellSurges(work.Surges) {
		m.stepAgain()
	}
}

// FinishSurge takes the result of one of a surge's actions.
func (m *Machine) FinishSurge(result surge.Result) { m.surges.Finish(m.now.At, result) }

// UndoingSurge reports whether no drain is under way, and a count has yet to be put back.
func (m *Machine) UndoingSurge() bool {
	return !m.draining() && !m.Interrupted() && m.surges.Unfinished()
}

// surgeRefusal refuses a reboot that would stop a service whose owner wants its replacement started first.
func surgeRefusal(terms drain.Request, preview drain.Preview) error {
	if !terms.Reboot || terms.AllowDowntime {
		return nil
	}
	var reasons []string
	for _, w := range preview.Warnings {
		if w.Code == "surge_skipped" && len(reasons) < mostNamed {
			reasons = append(reasons, w.Alloc.String()+": "+w.Message)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return GaveUp(strings.Join(reasons, "; ") + "; nothing was stopped; mend that, or use -allow-downtime to move it without")
}
