package life_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

const allSteps = "before_drain-1 before_drain-2 before_reboot-1 before_reboot-2 after_return-1 after_return-2"

func steppingHost(t *testing.T, script map[string][]fate) *host {
	t.Helper()
	h := calmHost(t)
	h.stepping, h.script = true, script
	h.restartAgent()
	h.run(10 * time.Second)
	return h
}

func (h *host) restartAgent() {
	h.stopAgent()
	h.run(time.Second)
	h.startAgent()
}

func (h *host) askForReboot(detach bool) *life.Errand {
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Detach: detach}
	h.turnID, h.turnReboots = ask.ID, true
	h.do(func(a *agent) { h.turn = a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
	return h.turn
}

func (h *host) runUntilStep(t *testing.T, name string) {
	t.Helper()
	for end := h.now + time.Hour; len(h.runsOf(name)) == 0; h.run(100 * time.Millisecond) {
		if h.now > end {
			t.Fatalf("step %s never starts", name)
		}
	}
}

// wantSteps lets all come to rest, and then compares the steps that ran, and how often the host booted again.
func (h *host) wantSteps(t *testing.T, want string, reboots int) {
	t.Helper()
	h.wantInServiceWithoutSlot(t)
	var names []string
	for _, r := range h.runs {
		names = append(names, r.Name)
	}
	if got := strings.Join(names, " "); got != want || h.boots-1 != reboots {
		t.Errorf("%d reboot(s) and the steps %q; want %d and %q", h.boots-1, got, reboots, want)
	}
}

func TestARebootsStoryHasItsStepsAndItsFirstDrain(t *testing.T) {
	h := steppingHost(t, nil)
	h.askForReboot(false)
	h.wantSteps(t, allSteps, 1)
	stories := life.Stories(h.agent.journal.Records)
	if len(stories) != 1 || len(stories[0].Steps) != 6 || len(stories[0].Sequels) != 2 || stories[0].State.Verdict.Allocations == 0 {
		t.Errorf("the stories are %+v", stories)
	}
}

func TestWorkThatStaysDoesNotKeepTheStepsFromRunning(t *testing.T) {
	h := calmHost(t)
	h.stepping, h.keeps, h.cramped = true, true, true
	h.restartAgent()
	h.run(10 * time.Second)
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{AllowDowntime: true}}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
	if h.wantSteps(t, allSteps, 1); h.seen["stayed"] < 2 || h.seen["recheck"] != 1 {
		t.Errorf("saw %v", h.seen)
	}
}

func TestWhatAFailedStepLeavesOfAReboot(t *testing.T) {
	for failing, c := range map[string]struct {
		steps   string
		reboots int
	}{
		"before_drain-1":  {"before_drain-1", 0},
		"before_drain-2":  {"before_drain-1 before_drain-2 after_return-1 after_return-2", 0},
		"before_reboot-1": {"before_drain-1 before_drain-2 before_reboot-1 after_return-1 after_return-2", 0},
		"after_return-1":  {allSteps, 1},
	} {
		for how, end := range map[string]fate{"exits": {time.Second, 1}, "hangs": {time.Hour, 0}} {
			t.Run(failing+" "+how, func(t *testing.T) {
				h := steppingHost(t, map[string][]fate{failing: {end}})
				turn := h.askForReboot(false)
				if h.wantSteps(t, c.steps, c.reboots); c.reboots == 0 && (turn.Err == nil || !strings.Contains(turn.Err.Error(), failing)) {
					t.Errorf("the command got %v", turn.Err)
				}
				if drained := h.node.DrainStarted != 0; drained == strings.HasPrefix(failing, "before_drain") {
					t.Errorf("drained: %t", drained)
				}
			})
		}
	}
}

func TestARebootThatIsPutOffFreesItsSlotAndAsksOnlyThatStepAgain(t *testing.T) {
	later := fate{time.Second, life.PutOffStatus}
	h := steppingHost(t, map[string][]fate{"before_drain-2": {later, later, {}}})
	h.askForReboot(false)
	h.runUntilStep(t, "before_drain-2")
	if h.run(4 * time.Second); h.hasSlot() {
		t.Error("the slot is kept meanwhile")
	}
	h.wantSteps(t, strings.Replace(allSteps, "before_drain-2", "before_drain-2 before_drain-2 before_drain-2", 1), 1)
}

func TestARebootIsNotPutOffForEver(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_drain-1": {{time.Second, life.PutOffStatus}}})
	turn := h.askForReboot(false)
	if h.wantInServiceWithoutSlot(t); !turn.Done || turn.Err == nil || h.boots != 1 {
		t.Errorf("done: %t, with %v", turn.Done, turn.Err)
	}
}

func TestNoStepStopsAShutdownOrTakesMoreThanItCanSpare(t *testing.T) {
	for name, end := range map[string]fate{"veto": {time.Second, 1}, "later": {time.Second, life.PutOffStatus}, "hang": {time.Hour, 0}} {
		t.Run(name, func(t *testing.T) {
			h := steppingHost(t, map[string][]fate{"before_drain-1": {end}})
			h.shutDown()
			if h.run(900 * time.Millisecond); !h.node.Eligible {
				t.Error("the drain did not wait for the step")
			}
			if h.run(shutdownTimeout / 4); h.node.Eligible {
				t.Error("the drain has not begun")
			}
			if h.wantInServiceWithoutSlot(t); h.boots != 2 || len(h.runsOf("before_reboot")) > 0 || len(h.runsOf("after_return")) != 2 {
				t.Errorf("%d boots, %d steps", h.boots, len(h.runs))
			}
		})
	}
}

func TestAnOperatorsDrainGoesOnPastAFailedStep(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_drain-1": {{time.Second, 1}}})
	h.drainOnItsTurn(false)
	if h.run(5 * time.Minute); h.node.Eligible || h.seen["clear"] == 0 || len(h.runs) != 2 {
		t.Errorf("eligible: %t, after %d steps", h.node.Eligible, len(h.runs))
	}
	h.resume()
	h.wantSteps(t, "before_drain-1 before_drain-2 after_return-1 after_return-2", 0)
}

func TestARebootOutlivesARestartDuringAStepOnlyWithItsCommand(t *testing.T) {
	for _, step := range []string{"before_drain-1", "before_reboot-2"} {
		for name, reboots := range map[string]int{"rejoined": 1, "abandoned": 0} {
			t.Run(step+" "+name, func(t *testing.T) {
				h := steppingHost(t, map[string][]fate{step: {{takes: 20 * time.Second}}})
				h.askForReboot(false)
				h.runUntilStep(t, step)
				h.restartAgent()
				want := allSteps
				if reboots == 1 {
					h.do(func(a *agent) { a.RejoinReboot() })
				} else if step == "before_drain-1" {
					want = "before_drain-1 after_return-1 after_return-2"
				}
				h.wantSteps(t, want, reboots)
			})
		}
	}
}

func TestAnInterruptedRebootLetsItsStepEndBeforeTheNodeReturns(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_reboot-1": {{takes: 25 * time.Second}}})
	turn := h.askForReboot(false)
	h.runUntilStep(t, "before_reboot-1")
	h.do(func(a *agent) { a.Withdraw(turn) })
	if h.run(20 * time.Second); h.node.Eligible || !h.hasSlot() {
		t.Errorf("eligible: %t; slot: %t", h.node.Eligible, h.hasSlot())
	}
	h.wantSteps(t, "before_drain-1 before_drain-2 before_reboot-1 after_return-1 after_return-2", 0)
}

func TestADetachedRebootOutlivesItsCommandAndTheAgent(t *testing.T) {
	for delay := time.Duration(0); delay < 6*time.Second; delay += 500 * time.Millisecond {
		h := calmHost(t)
		turn := h.askForReboot(true)
		for !turn.Detached && !turn.Done {
			h.run(10 * time.Millisecond)
		}
		h.do(func(a *agent) { a.Withdraw(turn) })
		if h.run(delay); h.shutdown == nil && h.on {
			h.restartAgent()
		}
		h.wantSteps(t, "", 1)
	}
}

func TestADetachedRebootIsGivenUpOnceTheAgentWasAwayForLong(t *testing.T) {
	for away, reboots := range map[time.Duration]int{9 * time.Minute: 1, 20 * time.Minute: 0} {
		h := calmHost(t)
		h.pinned = true
		h.askForReboot(true)
		h.run(24 * time.Minute)
		h.stopAgent()
		h.run(away)
		h.pinned = false
		h.schedule()
		h.startAgent()
		h.wantSteps(t, "", reboots)
	}
}

func TestResumeCallsADetachedRebootOff(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.askForReboot(true)
	h.run(10 * time.Second)
	h.do(func(a *agent) { a.CallOffDetached() })
	h.resume()
	h.pinned = false
	h.wantSteps(t, "", 0)
}

func TestARehearsalNamesEveryObstacleAndChangesNothing(t *testing.T) {
	h := steppingHost(t, nil)
	h.cramped = true
	_ = h.setEligible(false)
	var rehearsal *life.Rehearsal
	h.do(func(a *agent) {
		rehearsal = a.RehearseReboot(life.Turn{Ask: life.Ask{Node: *h.view().Node}, Reboot: true})
	})
	h.run(time.Minute)
	var gates []string
	for _, obstacle := range rehearsal.Obstacles {
		gates = append(gates, obstacle.Gate)
	}
	if !rehearsal.Errand.Done || !slices.Equal(gates, []string{"node", "room"}) || len(h.runs)+len(h.slots) > 0 || h.node.DrainStarted != 0 {
		t.Errorf("the obstacles are %+v, with %d steps and the slots %v", rehearsal.Obstacles, len(h.runs), h.slots)
	}
}

func TestARebootThatIsPutOffPastItsWindowUndoesItsSteps(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_drain-2": {{time.Second, life.PutOffStatus}}})
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask, Reboot: true, WaitWindow: true}) })
	h.runUntilStep(t, "before_drain-2")
	h.windowIn = 6 * 24 * time.Hour
	h.wantSteps(t, "before_drain-1 before_drain-2 after_return-1 after_return-2", 0)
}

func TestAnOperatorsDrainInARebootsStepInheritsNoSlot(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_drain-1": {{10 * time.Second, 0}}})
	h.askForReboot(false)
	h.runUntilStep(t, "before_drain-1")
	h.drainByHand()
	h.run(5 * time.Second)
	h.want(t, h.hasSlot(), "the slot while the step runs")
	h.run(5 * time.Minute)
	h.want(t, !h.hasSlot() && !h.node.Eligible, "a node that is out without a slot")
}
