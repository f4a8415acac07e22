package life

import (
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/surge"
)

// Work is what one step asks of the caller.
type Work struct {
	// Rules has the events, the changes to the allocations, the drain's actions
	// and the next step's time. Its State is in Records.
	Rules   drain.Work
	Records []Record
	Memory  Memory
	// Disowned is set if every stored allocation is another node's, and must be forgotten.
	Disowned bool
	Actions  []Action
	Surges   []surge.Action
}

// Verb says what an action does.
type Verb string

// The verbs, with the fields of [Action] and [Result] that each uses.
const (
	ReadNode       Verb = "read-node"       // Node
	EndDrain       Verb = "end-drain"       // Eligible, Meta
	AmendDrain     Verb = "amend-drain"     // Order
	MakeEligible   Verb = "make-eligible"   // Nomad refuses it during a drain
	MakeIneligible Verb = "make-ineligible" // stops nothing
	Inquire        Verb = "inquire"         // Job; Group
	Replace        Verb = "replace"         // Job, with the ID of its ended allocation, if known

	ReadSlots   Verb = "read-slots"   // Slot, HeedsPause; Held, the other Holders, and Pause
	TakeSlot    Verb = "take-slot"    // Slot, NodeName, Purpose, HeedsPause; Held, or Pause, PausedIn and Index, or Holders and, if they are of its own group, Index
	AwaitSlots  Verb = "await-slots"  // Slot, Index, PausedIn: returns once the group has changed, or in half the timeout
	FreeSlot    Verb = "free-slot"    // Slot; Held, if it was
	PauseRoll   Verb = "pause-roll"   // Slot, NodeName
	ReadQuorums Verb = "read-quorums" // Quorums

	AskHost     Verb = "ask-host"     // GoingDown
	AskBlockers Verb = "ask-blockers" // Holders
	FindNomad   Verb = "find-nomad"   // NomadGone
	RunChecks   Verb = "run-checks"   // Drivers; the error completes "waiting for"
	Reboot      Verb = "reboot"       // GoingDown, after an error

	VetStep     Verb = "vet-step"     // Step
	StartStep   Verb = "start-step"   // Unit, Step; an error is Final if it has certainly not started
	InspectStep Verb = "inspect-step" // Unit; Unit
	RemoveStep  Verb = "remove-step"  // Unit

	HoldCloud    Verb = "hold-cloud"    // Notice: a heartbeat
	ReleaseCloud Verb = "release-cloud" // Notice: the cloud may go ahead
)

// Action is one call to an outside system. Each must get a [Result].
type Action struct {
	Verb Verb
	// Timeout is zero for a call that bounds itself.
	Timeout time.Duration

	Eligible          bool
	Meta              map[string]string
	Order             drain.Order
	Job               drain.Ref
	Slot              SlotNote
	NodeName, Purpose string
	Index             uint64
	HeedsPause        bool
	PausedIn          string
	Drivers           []string
	Notice            Notice
	Step              Step
	Unit              string

	call *call
}

// Result is the outcome of an action.
type Result struct {
	Action Action
	Err    error
	// Final is set if asking again in a moment would give the same error.
	Final bool

	Node                 drain.Node
	Group                drain.Group
	Quorums              []Quorum
	Held                 bool
	Holders              string
	Index                uint64
	Pause, PausedIn      string
	GoingDown, NomadGone bool
	Unit                 UnitState
}

// callTimeout outlasts a leader election.
const callTimeout = 10 * time.Second

// A lane carries one write at a time, so that two cannot cross.
type lane int

const (
	noLane lane = iota
	nodeLane
	slotLane
)

var lanes = map[Verb]lane{
	EndDrain: nodeLane, AmendDrain: nodeLane, MakeEligible: nodeLane, MakeIneligible: nodeLane,
	TakeSlot: slotLane, FreeSlot: slotLane, PauseRoll: slotLane,
}

// call is one action, from its issue to its result.
type call struct{ result *Result }

// asker has one action under way at a time. Its zero value has none, and drops a late result.
type asker struct {
	call      *call
	notBefore drain.Instant
}

// ask issues an action unless it is under way, and returns its result once.
func (m *Machine) ask(a *asker, action Action) (Result, bool) {
	if c := a.call; c != nil && c.result != nil {
		a.call = nil
		return *c.result, true
	}
	if lane := lanes[action.Verb]; a.call == nil && m.dueOrWake(a.notBefore) && m.writes[lane] == 0 {
		if lane != noLane {
			m.writes[lane]++
		}
		if action.Timeout == 0 && action.Verb != RunChecks {
			action.Timeout = callTimeout
		}
		a.call = &call{}
		action.call = a.call
		m.work.Actions = append(m.work.Actions, action)
	}
	return Result{}, false
}

// pause puts the next action off.
func (m *Machine) pause(a *asker, d time.Duration) {
	a.notBefore = m.now.At.Add(d)
	m.dueOrWake(a.notBefore)
}

// Finish takes the result of an action.
func (m *Machine) Finish(result Result) {
	result.Action.call.result = &result
	if lane := lanes[result.Action.Verb]; m.writes[lane] > 0 {
		m.writes[lane]--
	}
}

// FinishRules takes the result of one of the drain's actions.
func (m *Machine) FinishRules(result drain.Result) {
	if ChangesNode(result.Action) && m.writes[nodeLane] > 0 {
		m.writes[nodeLane]--
	}
	m.rules.Finish(m.now.At, result)
}

// ChangesNode reports whether one of the drain's actions writes to the node's record.
func ChangesNode(action drain.Action) bool {
	return action.Verb == drain.StartDrain || action.Verb == drain.EndDrain
}

// ChangesNode reports whether the action writes to the node's record.
func (a Action) ChangesNode() bool { return lanes[a.Verb] == nodeLane }

// releaseOrder lets the drain's write to the node go once no other can cross it.
func (m *Machine) releaseOrder() {
	if m.order == nil || m.writes[nodeLane] > 0 || m.resuming() {
		return
	}
	order := *m.order
	// The rules have given up on one that is out of time.
	if m.order, order.Timeout = nil, order.Timeout-m.now.At.Sub(order.At); order.Timeout > 0 {
		m.writes[nodeLane]++
		m.work.Rules.Actions = append(m.work.Rules.Actions, order)
	}
}
