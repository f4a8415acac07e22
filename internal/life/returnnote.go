package life

import (
	"cmp"
	"time"

	"github.com/drainhold/drainhold/drain"
)

const (
	// exitDrainSkew allows for the servers' clock when a drain's start is compared with ours.
	exitDrainSkew = time.Minute
	// lateRequest outlasts the retries of Nomad's client on a request's way to the leader.
	lateRequest = 30 * time.Second
)

// noteReturn keeps the return's note in step with the newest drain.
func (m *Machine) noteReturn() {
	state, note := m.record.State, &m.mem.Return
	node, known := m.rules.Node()
	// Nomad's drain_on_shutdown may succeed where this drain never got a plan.
	unplanned := state.Request.Shutdown && state.Request.ResumeAfterBoot && !state.Planned && !state.Sent && !note.exists() && known && node.Eligible
	if !state.Returns() && !unplanned {
		own := note.DrainID == state.ID
		// A drain that a notice has made stop sparing gives up its mark if nothing was left to drain.
		stillOurs := state.WasEligible && (!known || state.Fence.Holds(node) || (node.Mark == state.ID && node.Toggles == 0))
		notOurs := own && state.Planned && (!state.Owned || !state.WasEligible) && !stillOurs
		// Only a request that has had no effect leaves an earlier return standing.
		outForGood := !state.Request.ResumeAfterBoot && !state.Request.Monitor && (own || state.Begun || (state.Sent && state.Verdict != nil))
		if notOurs || outForGood {
			*note = ReturnNote{}
		} else if note.exists() && state.Begun && m.mem.UntilBoot == state.ID {
			// The node was out already, so the earlier return now waits for the boot.
			note.Unchecked, note.Boot, note.UntilBoot, note.DoubtUntil = m.owesChecks(), m.boot, true, 0
		}
		return
	}
	if note.DrainID != state.ID {
		next := ReturnNote{
			DrainID: state.ID, Follows: state.Request.Follows, Boot: m.boot, StartedAt: m.record.StartedAt,
			Shutdown: state.Request.Shutdown || state.Request.Notice, Drivers: note.Drivers, ByCauses: true,
		}
		if note.exists() && next.Follows != "" {
			// Whatever the earlier return was waiting for still stands.
			next.UntilBoot, next.Unchecked = note.UntilBoot && note.Boot == m.boot, m.owesChecks()
			next.Fence = note.Fence
			next.Shutdown, next.Begun, next.Ended, next.Fenced = next.Shutdown && note.Shutdown, note.Begun, note.Ended, note.Fenced
		}
		*note = next
	}
	note.Fence = cmp.Or(state.Fence, note.Fence)
	note.UntilBoot = note.UntilBoot || m.mem.UntilBoot == state.ID
	note.Begun, note.Ended = note.Begun || state.Begun, note.Ended || state.Closing
	if state.Sent && state.Verdict != nil {
		note.DoubtUntil = m.now.At.Add(lateRequest)
	}
	if len(note.Drivers) == 0 {
		note.Drivers = m.drivers
	}
}

// owesChecks reports whether the host has booted since the node was last in service.
func (m *Machine) owesChecks() bool { return m.mem.Return.Boot != m.boot || m.mem.Return.Unchecked }

// drainToFollow names the drain from which the node has yet to return, if any.
func (m *Machine) drainToFollow() string {
	node, known := m.rules.Node()
	switch {
	case !known || !m.mem.Return.exists(), node.Eligible && m.now.At < m.mem.Return.DoubtUntil:
	case node.Eligible && !m.forgotten(node), !node.Eligible && !m.owns(node):
		return ""
	case node.Mark != "":
		return node.Mark
	}
	return m.mem.Return.DrainID
}

// dropOvertakenReturn forgets a return that waits for a boot, once the node is no longer
// out because of its drain: whatever takes it out later is not drainhold's to undo.
func (m *Machine) dropOvertakenReturn(node drain.Node) {
	note := m.mem.Return
	if !note.exists() || note.Boot != m.boot || m.Phase() != Out {
		return
	}
	back := node.Eligible && (node.Mark == note.DrainID || m.dueOrWake(note.DoubtUntil))
	if replaced := note.Begun && !node.Eligible && node.Mark == "" && node.DrainStarted != 0 && !node.ExitDrain && !note.Fence.Holds(node); back || replaced {
		m.mem.Return = ReturnNote{}
	}
}

// forgotten reports whether the servers dropped the node while it was out, and
// nobody but drainhold has touched it since it registered anew.
func (m *Machine) forgotten(node drain.Node) bool {
	note, ours := m.mem.Return, 0
	if note.Fenced && !node.Eligible {
		ours = 1
	}
	return note.Begun && node.DrainStarted == 0 && node.Toggles <= ours
}

// owns reports whether the node is out of service because of the return's drain.
func (m *Machine) owns(node drain.Node) bool {
	note := m.mem.Return
	switch {
	case note.Fence.Holds(node):
		return true
	case m.forgotten(node), node.DrainStarted == 0 && node.Toggles == 0:
		// Nothing else explains it: with default_ineligible, a node registers anew as ineligible.
		return true
	case node.Toggles > 0, node.Cancelled && !note.Ended:
		return false
	case !node.ExitDrain:
		return node.Mark != "" && (node.Mark == note.DrainID || node.Mark == note.Follows)
	}
	started, booted := time.Unix(node.DrainStarted, 0), m.now.Wall.Add(-time.Duration(m.now.At))
	if note.Boot == m.boot || started.Before(note.StartedAt.Add(-exitDrainSkew)) {
		return false
	}
	// In a container the boot clock is the host's, and says nothing of this boot.
	return booted.Before(note.StartedAt) || started.Before(booted.Add(exitDrainSkew))
}
