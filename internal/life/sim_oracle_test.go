package life_test

import (
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

const (
	// lateBy allows for a restart of the agent at a shutdown's very end.
	lateBy = life.LeastTime + 3*time.Second
	// race is how old a read may be when it is acted on. Nomad has no check-and-set for a node.
	race = 4 * time.Second
)

// wish is whether an operator wants the node out. It is maybe until Nomad has
// taken the node out for it, and after a resume that another request has crossed.
type wish int

const (
	no wish = iota
	maybe
	yes
)

// truth is what the people and the host want, kept apart from the machine's own notes.
type truth struct {
	operator, untilBoot  wish
	operatorAt, resumeAt time.Duration
	pending              []request
	// owesChecks is set if the host has booted since the node was last in service.
	owesChecks bool
	// tookTurn is set while the node is out of service under a slot.
	tookTurn, turnReboots, turnCounted bool
	// admittedAt is when the node last became eligible.
	admittedAt time.Duration
	// lostNotes excuses the return: what a hung disk never got is lost with the agent.
	lostNotes bool
}

// request is an operator's, with the drain that serves it.
type request struct {
	wish  *wish
	drain string
}

// asked notes a request that is about to start the drain with this ID, or to join another.
func (h *host) asked(id string, terms drain.Request) {
	wish := &h.operator
	if terms.ResumeAfterBoot {
		wish = &h.untilBoot
	}
	if state, running := h.agent.Rules().Current(); running {
		id = state.ID
	}
	// A resume that is still on its way may be taken for the later one.
	if *wish = max(*wish, maybe); h.now-h.resumeAt > race {
		h.pending = append(h.pending, request{wish, id})
	}
}

// resumed is called when Nomad has carried out a resume.
func (h *host) resumed() {
	state, _ := h.currentDrain()
	crossed := len(h.pending) > 0 || h.shutdown != nil || (state.Request.Notice && !state.Begun)
	h.operator, h.untilBoot, h.owesChecks, h.pending = no, no, false, nil
	// A drain that the resume has crossed may be ended with it, or not.
	if crossed || h.agent == nil || slices.Contains(h.agent.Causes(), life.Operator) {
		h.operator = maybe
	}
}

// crossesOperator allows for a request that was decided on before an operator's came between.
func (h *host) crossesOperator() {
	if h.operatorAt != 0 && h.now-h.operatorAt < race {
		h.operator = min(h.operator, maybe)
	}
}

// collected: with the node's record, Nomad has dropped an operator's drain too.
func (h *host) collected() {
	h.tookTurn, h.operator, h.owesChecks = false, min(h.operator, maybe), h.operator == no
}

// judgeWork holds one step to the rules.
func (h *host) judgeWork(work life.Work) {
	a := h.agent
	if t := h.turn; t == nil || t.Ticket.DrainID == "" {
		h.turnCounted = false
	} else if !h.turnCounted {
		if h.turnCounted = true; !h.hasSlot() {
			h.breaks("a turn's drain began without a slot")
		} else if !h.turnReboots {
			h.asked(t.Ticket.DrainID, drain.Request{})
		}
	}
	for _, event := range work.Rules.Events {
		h.log("%s %s: %s", event.Kind, event.Code, event.Message)
		h.seen[event.Code]++
		h.noteHarm(event)
		switch {
		case event.Code == "shutdown_cancelled" && h.shutdown != nil && h.shutdown.told:
			h.breaks("a real shutdown was taken for called off")
		case event.Code == "returned":
			h.owesChecks = false
		case event.Code == "in_service" && work.Memory.Return.DrainID != "" && !work.Memory.Return.Begun:
			// A drain that the servers forgot before it was seen looks like one that never reached them.
			h.owesChecks = false
		case event.Verdict != nil && event.Verdict.Clear && !event.Verdict.IgnoredSystem && !h.node.Eligible && slices.ContainsFunc(h.allocs, func(a drain.Alloc) bool { return !a.Status.Final() }):
			h.breaks("false clear")
		}
	}
	state, running := a.Rules().Current()
	// A request has been granted once the drain that it started or joined has the node out.
	if h.pending = slices.DeleteFunc(h.pending, func(p request) bool { return !running || p.drain != state.ID }); state.Begun && !h.node.Eligible {
		for _, p := range h.pending {
			*p.wish = yes
		}
		h.pending = nil
	}
	for _, action := range work.Actions {
		h.log("%s", action.Verb)
		if action.Verb == life.FreeSlot && slices.ContainsFunc(a.Notices(), takesForGood) {
			h.tookTurn, h.turnID = false, ""
		}
		h.judgeAction(action, running)
	}
}

func (h *host) judgeAction(action life.Action, draining bool) {
	switch admits := action.Verb == life.MakeEligible; {
	case action.Verb == life.HoldCloud || action.Verb == life.ReleaseCloud:
		h.judgeCloud(action)
	case admits && slices.Contains(h.agent.Causes(), life.Cloud):
		h.breaks("the node was made eligible under a notice")
	case admits && draining:
		h.breaks("the node was made eligible during a drain")
	case admits && h.shutdown != nil && h.shutdown.told:
		h.breaks("the node was made eligible during a shutdown")
	case h.lostNotes:
	case admits && (h.untilBoot == yes || (h.operator == yes && h.now-h.operatorAt > race)):
		h.breaks("the node was made eligible against an operator's wish")
	case admits && h.owesChecks && h.unfit:
		h.breaks("the node was made eligible although its checks fail")
	case admits && h.operator == yes:
		h.operator = maybe
	case action.Verb == life.Reboot && !h.hasSlot():
		h.breaks("the host was rebooted without a slot")
	case action.Verb == life.Reboot && h.servers && (!h.holds("~servers") || slices.ContainsFunc(h.hosts, (*host).longDown)):
		h.breaks("a reboot cost the servers their quorum")
	}
}

// longDown leaves time for the gates that follow the last look at the quorum.
func (h *host) longDown() bool { return !h.on && h.now-h.offAt > 25*time.Second }

// judgeSlots holds at every moment.
func (w *world) judgeSlots() {
	for _, h := range w.hosts {
		if h.tookTurn && !h.hasSlot() && !h.lostNotes {
			h.breaks("a node is out on its turn, but another may take its slot")
		}
	}
}

// judgeReturn holds once all has been calm for long.
func (h *host) judgeReturn() {
	switch wish := max(h.operator, h.untilBoot); {
	case h.lostNotes:
	case wish == no && !h.node.Eligible:
		h.breaks("nothing wants the node out, but it has not returned")
	case wish == yes && h.node.Eligible:
		h.breaks("the node is in service against an operator's wish")
	case wish != maybe:
		h.seen["judged"]++
	}
}

// judgeEnd holds once an operator has resumed every node.
func (h *host) judgeEnd() {
	switch {
	case !h.node.Eligible:
		h.breaks("a resume left the node out")
	case h.hasSlot() || h.holds("~servers"):
		h.breaks("a slot has leaked")
	}
}
