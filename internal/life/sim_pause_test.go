package life_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/fleet"
	"github.com/drainhold/drainhold/internal/life"
)

// pauseTruth is what a host has done to the roll, kept apart from the machine's notes.
type pauseTruth struct {
	// stubborn has its tasks killed, and harmed is the last reboot's drain that did so.
	stubborn bool
	harmed   string
	// owesPause is set from a harm until the servers have the node's pause.
	owesPause bool
}

func (variables) Holder(context.Context, string) (api.Holder, error) {
	return api.Holder{Status: "ready"}, nil
}

func (w *world) pauses() (all []api.Pause) {
	for _, name := range []string{api.WholeFleet, "default"} {
		group, _ := fleet.Read(context.Background(), w.slots, name)
		all = append(all, group.Pauses()...)
	}
	return all
}

func (w *world) pauseRoll(group string) {
	_, _ = fleet.Pause(context.Background(), w.slots, api.Pause{Group: group, By: "an operator"})
}

func (w *world) continueRoll() {
	for _, name := range []string{api.WholeFleet, "default"} {
		group, _ := fleet.Read(context.Background(), w.slots, name)
		_ = group.Continue(context.Background(), w.slots)
	}
}

// disturbRoll has operators pause and continue, and tasks turn deaf to their signal.
func (h *host) disturbRoll() {
	switch n := h.rand.IntN(6); {
	case n == 0:
		h.log("an operator pauses the roll")
		h.pauseRoll([]string{api.WholeFleet, "default"}[h.rand.IntN(2)])
	case n < 4:
		h.log("an operator continues the roll")
		h.continueRoll()
	default:
		h.stubborn = !h.stubborn
	}
}

func (h *host) noteHarm(event drain.Event) {
	if event.Code == "turn_given_up" {
		// What the drain does from here on is for whoever has joined it.
		h.harmed = h.turnID
	}
	if event.Code == "killed" && event.Drain == h.turnID && h.turnReboots && event.Drain != h.harmed {
		h.harmed, h.owesPause = event.Drain, true
	}
}

// performOnSlots holds each call to the rules of a pause.
func (h *host) performOnSlots(action life.Action) life.Result {
	had := h.hasSlot()
	result := fleet.Perform(context.Background(), h.slots, action, map[bool]int{false: 1, true: 3}[h.servers])
	byCommand := h.turn != nil && !h.turn.Done && h.turn.Err == nil && h.turnReboots == (action.Purpose == api.ForReboot) && !h.mayBeANotices(action)
	switch {
	case action.Verb == life.PauseRoll:
		h.owesPause = false
	case action.Verb == life.TakeSlot && result.Held && byCommand && (h.turnReboots || !action.Slot.Held()) && len(h.pauses()) > 0:
		h.breaks("a node took its turn in a paused roll")
	case had && !h.hasSlot() && h.owesPause && !h.lostNotes:
		h.breaks("a reboot that did harm gave its slot back without a pause")
	case result.Pause != "":
		h.seen["held by a pause"]++
	}
	return result
}

func (h *host) rebootOnItsTurn() {
	h.turnID, h.turnReboots = h.newID(), true
	ask := life.Ask{ID: h.turnID, At: h.moment().At, Node: *h.view().Node}
	h.do(func(a *agent) { h.turn = a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
}

func (h *host) wantPausedFor(t *testing.T, reason string) {
	t.Helper()
	if pauses := h.pauses(); len(pauses) != 1 || pauses[0].NodeID != h.node.ID || !strings.Contains(pauses[0].Message, reason) {
		t.Errorf("the pauses are %v, want this node's, for %q", pauses, reason)
	}
}

func TestAHarmfulRebootPausesTheRollOnceAndTheNextWaits(t *testing.T) {
	h := calmHost(t)
	h.stubborn = true
	h.rebootOnItsTurn()
	h.wantInServiceWithoutSlot(t)
	h.wantPausedFor(t, "was killed")

	boot := h.boot
	h.stubborn = false
	h.rebootOnItsTurn()
	if h.run(2 * time.Minute); h.boot != boot || h.hasSlot() || !strings.Contains(h.agent.GateWait(), "is paused by a") {
		t.Errorf("under the pause it has a slot: %t, and waits for %q", h.hasSlot(), h.agent.GateWait())
	}
	h.continueRoll()
	if h.wantInServiceWithoutSlot(t); h.boot == boot || len(h.pauses()) > 0 {
		t.Errorf("after the pause it is in %s, with the pauses %v", h.boot, h.pauses())
	}
}

func TestOnlyChecksThatKeepFailingPauseTheRoll(t *testing.T) {
	h := calmHost(t)
	for _, failFor := range []time.Duration{time.Minute, 3 * time.Minute} {
		boot := h.boot
		h.rebootOnItsTurn()
		for end := h.now + time.Hour; h.boot == boot && h.now < end; {
			h.run(time.Millisecond)
		}
		h.unfit = true
		if h.run(failFor); failFor == time.Minute && len(h.pauses()) > 0 {
			t.Errorf("a slow start paused the roll: %v", h.pauses())
		} else if failFor > time.Minute {
			h.wantPausedFor(t, "boot checks")
			h.continueRoll()
			if h.run(time.Hour); len(h.pauses()) > 0 || !h.hasSlot() {
				t.Errorf("after an operator went on, the pauses are %v, and it has its slot: %t", h.pauses(), h.hasSlot())
			}
		}
		h.unfit = false
		h.wantInServiceWithoutSlot(t)
	}
}

func TestAPauseThatCannotBeWrittenKeepsTheSlotButNotTheReboot(t *testing.T) {
	h := calmHost(t)
	boot := h.boot
	h.stubborn, h.dropsPauses = true, true
	h.rebootOnItsTurn()
	if h.run(time.Hour); h.boot == boot || !h.node.Eligible || !h.hasSlot() {
		t.Errorf("it is in %s; eligible: %t; slot: %t", h.boot, h.node.Eligible, h.hasSlot())
	}
	h.dropsPauses = false
	h.wantInServiceWithoutSlot(t)
	h.wantPausedFor(t, "was killed")
}

func TestAHarmPausesTheRollThoughAnOperatorTakesTheDrainOver(t *testing.T) {
	h := calmHost(t)
	h.stubborn = true
	h.rebootOnItsTurn()
	for end := h.now + time.Hour; h.seen["killed"] == 0 && h.now < end; {
		h.run(time.Millisecond)
	}
	terms := drain.Request{Deadline: time.Minute}
	h.asked(h.turnID, terms)
	h.do(func(a *agent) { a.Join(terms) })
	if h.run(time.Minute); h.seen["turn_given_up"] != 1 {
		t.Fatal("the reboot was not given up")
	}
	h.wantPausedFor(t, "was killed")
}

func TestARehearsalTellsOfAPause(t *testing.T) {
	h := calmHost(t)
	for _, group := range []string{api.WholeFleet, "default"} {
		h.pauseRoll(group)
		var r *life.Rehearsal
		h.do(func(a *agent) { r = a.RehearseReboot(life.Turn{Ask: life.Ask{Node: *h.view().Node}, Reboot: true}) })
		h.run(time.Minute)
		if len(r.Obstacles) != 1 || r.Obstacles[0].Refuses || !strings.Contains(r.Obstacles[0].Message, "is paused by an operator") {
			t.Errorf("under a pause of %s the obstacles are %+v", group, r.Obstacles)
		}
		h.continueRoll()
	}
}
