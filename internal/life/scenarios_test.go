package life_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

// calmHost is in service, and nothing happens to it but what the test does.
func calmHost(t *testing.T) *host {
	t.Helper()
	return seededCalmHost(t, 1)
}

// seededCalmHost is for a race, which the order of the answers decides.
func seededCalmHost(t *testing.T, seed uint64) *host {
	t.Helper()
	w := &world{slots: variables{}, rand: rand.New(rand.NewPCG(seed, 0)), seen: map[string]int{}, slowest: 50 * time.Millisecond, calm: true}
	h := w.addHost("a")
	h.pinned = false
	w.run(10 * time.Second)
	t.Cleanup(func() {
		if w.broken != "" || t.Failed() {
			t.Errorf("%s\n%s", w.broken, strings.Join(w.lines, "\n"))
		}
	})
	return h
}

func (h *host) drainOnItsTurn(untilBoot bool) {
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{Deadline: time.Minute, ResumeAfterBoot: untilBoot}}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask}) })
}

func (h *host) wantInServiceWithoutSlot(t *testing.T) {
	t.Helper()
	h.run(time.Hour)
	if note, _ := h.agent.Slot(); !h.node.Eligible || h.hasSlot() || note.Exists() || h.agent.Phase() != life.InService {
		t.Errorf("the node is %s; eligible: %t; slot: %t; its note: %t", h.agent.Phase(), h.node.Eligible, h.hasSlot(), note.Exists())
	}
}

func TestADrainThatNeverReachesNomadKeepsNoSlot(t *testing.T) {
	h := calmHost(t)
	h.dropsDrains = true
	h.drainOnItsTurn(true)
	h.wantInServiceWithoutSlot(t)
}

func TestANodeThatTheServersForgetBeforeItsBootIsToldOf(t *testing.T) {
	h := calmHost(t)
	h.drainOnItsTurn(true)
	h.run(time.Minute)
	h.node, h.forgetful = drain.Node{ID: "a", Name: "a", Ready: true, Eligible: true}, false
	h.changed()
	if h.wantInServiceWithoutSlot(t); h.seen["node_forgotten"] != 1 {
		t.Errorf("%d warnings, want one", h.seen["node_forgotten"])
	}
}

func TestASlotIsKeptForAMissingSystemJobUntilSomeoneReleasesIt(t *testing.T) {
	h := calmHost(t)
	h.drainOnItsTurn(false)
	h.run(time.Minute)
	h.noSystemJob = true
	h.resume()
	if h.run(time.Hour); !h.hasSlot() || h.seen["system_jobs_missing"] != 1 {
		t.Errorf("slot kept: %t; warnings: %d", h.hasSlot(), h.seen["system_jobs_missing"])
	}
	clear(h.slots)
	h.wantInServiceWithoutSlot(t)
	before := len(h.lines)
	if h.run(time.Hour); len(h.lines) > before {
		t.Error("the agent has not come to rest")
	}
}

func TestFollowingARebootsDrainDoesNotKeepTheNodeOut(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.command(5)
	h.run(5 * time.Second)
	h.do(func(a *agent) { a.Join(drain.Request{Monitor: true, ResumeAfterBoot: true}) })
	h.do(func(a *agent) { a.Withdraw(h.turn) })
	h.wantInServiceWithoutSlot(t)
}

func TestAnInterruptedResumeIsUnconfirmed(t *testing.T) {
	h := calmHost(t)
	var resume *life.Errand
	h.do(func(a *agent) { resume = a.Resume(*h.view().Node, true, nil) })
	if h.do(func(a *agent) { a.Withdraw(resume) }); !resume.Done || !errors.Is(resume.Err, life.ErrUnconfirmed) {
		t.Errorf("done: %t, with %v", resume.Done, resume.Err)
	}
}

func (h *host) drainByHand() {
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{Deadline: time.Minute, Message: "bad disk"}}
	h.do(func(a *agent) { a.Drain(ask) })
}

func TestAWaitingRebootKeepsNoSlotForANodeThatAnOperatorHasDrained(t *testing.T) {
	h := calmHost(t)
	h.awaitWindowForReboot()
	h.drainByHand()
	h.run(10 * time.Minute)
	h.windowIn = 0
	h.run(time.Minute)
	h.want(t, h.seen["turn_given_up"] == 1 && !h.hasSlot() && !h.node.Eligible, "a reboot that is given up, and a node that is out without a slot")
}

func (h *host) stopSlowly(takes time.Duration) {
	stopping := &h.allocs[h.wanted(drain.Service)]
	id := stopping.ID
	stopping.Unwanted, stopping.Tasks[0].KillTimeout = true, 2*takes
	h.changed()
	h.after(takes, func() { h.end(id) })
	h.run(time.Second)
}

func TestAResumeThatIsCutOffLeavesTheReturnStanding(t *testing.T) {
	for name, cutOff := range map[string]func(*host, *life.Errand){
		"by a shutdown":   func(h *host, _ *life.Errand) { h.shutDown() },
		"by an interrupt": func(h *host, resume *life.Errand) { h.do(func(a *agent) { a.Withdraw(resume) }) },
	} {
		t.Run(name, func(t *testing.T) {
			h := calmHost(t)
			h.pinned = true
			h.askForReboot(true)
			h.run(10 * time.Second)
			h.stopSlowly(12 * time.Second)

			var resume *life.Errand
			h.do(func(a *agent) { a.CallOffDetached(); resume = a.Resume(*h.view().Node, true, nil) })
			h.run(5 * time.Second)
			h.want(t, !resume.Done, "a resume that waits for the stop")
			cutOff(h, resume)
			h.wantInServiceWithoutSlot(t)
		})
	}
}

func TestAResumeThatWaitsForAStopCallsTheRebootOff(t *testing.T) {
	h := calmHost(t)
	h.keeps, h.cramped = true, true
	h.restartAgent()
	h.run(10 * time.Second)
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{AllowDowntime: true}}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
	for h.drains() == 0 {
		h.run(10 * time.Millisecond)
	}
	h.blockedBy = "apt"
	h.run(time.Minute)
	h.stopSlowly(12 * time.Second)
	h.resume()
	h.run(5 * time.Second)
	h.blockedBy = ""
	h.wantInServiceWithoutSlot(t)
	h.want(t, h.seen["block_wait"] == 1 && h.seen["reboot"] == 0, "a wait for the lock, and no reboot")
}

func TestASlotFromAnEarlierTurnLetsNoRebootSkipItsGatesAfterARestart(t *testing.T) {
	for name, wait := range map[string]func(*host){
		"the window": (*host).awaitWindowForReboot,
		"a pause":    func(h *host) { h.pauseRoll("default"); h.askForReboot(true); h.run(10 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			h := calmHost(t)
			h.drainOnItsTurn(false)
			h.run(time.Minute)
			h.noSystemJob = true
			h.resume()
			h.run(10 * time.Minute)
			wait(h)
			h.restartAgent()
			h.run(2 * time.Minute)
			h.want(t, h.hasSlot() && h.seen["carried_on"] == 1 && h.seen["reboot"] == 0, "a reboot that still waits")
		})
	}
}
