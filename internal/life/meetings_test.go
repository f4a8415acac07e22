package life_test

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

// These tests have two causes meet on one node, or two nodes at one slot.

func TestAPausedRebootLeavesANoticeItsSlot(t *testing.T) {
	for seed := range uint64(100) {
		h := seededCalmHost(t, seed)
		h.pauseRoll("default")
		h.askForReboot(true)
		h.run(10 * time.Second)
		h.give(life.HostReboot, drainAhead, false)
		h.run(40 * time.Second)
		h.want(t, h.hasSlot() && !h.node.Eligible, "a node that is out on its slot")
	}
}

func TestARebootThatWasPutOffLeavesNoSlotToSomeoneElsesDrain(t *testing.T) {
	h := calmHost(t)
	h.stepping, h.script = true, map[string][]fate{"before_drain-1": {{10 * time.Second, life.PutOffStatus}, {}}}
	h.restartAgent()
	h.run(10 * time.Second)
	h.askForReboot(true)
	h.runUntilStep(t, "before_drain-1")
	h.startDrain(drain.Order{Deadline: time.Minute, Message: "bad disk"})
	h.run(2 * time.Hour)
	h.want(t, !h.hasSlot(), "no slot")
}

func TestANoticeTakesNoSlotForANodeThatSomeoneElseHasDrained(t *testing.T) {
	h := calmHost(t)
	other := h.addHost("b")
	h.run(10 * time.Second)
	other.drainOnItsTurn(false)
	h.run(10 * time.Second)
	notice := h.give(life.HostReboot, drainAhead, false)
	h.run(15 * time.Second)
	h.startDrain(drain.Order{Deadline: time.Minute, Message: "bad disk"})
	h.run(15 * time.Second)
	other.resume()
	h.run(time.Minute)
	h.withdraw(notice)
	h.run(time.Hour)
	h.want(t, !h.hasSlot(), "no slot")
}

func TestTheCloudIsNotToldWhileAnotherServerIsOnItsTurn(t *testing.T) {
	h, other := serverHosts(t)
	other.pinned, h.pinned = false, true
	h.give(life.ScaleIn, 0, true)
	h.run(10 * time.Second)
	other.askForReboot(false)
	for end := h.now + time.Minute; h.seen["reboot"] == 0 && h.now < end; {
		h.run(10 * time.Millisecond)
	}
	h.pinned = false
	h.schedule()
	for end := h.now + time.Hour; other.holds(life.ServersGroup) && h.now < end; h.run(10 * time.Millisecond) {
		h.want(t, len(h.released) == 0, "no word to the cloud")
	}
	h.run(time.Minute)
	h.want(t, h.seen["reboot"] == 1 && len(h.released) == 1, "a reboot, and then a word to the cloud")
}

func TestAServersNoticeTakesTheServersSlotAfterAnOutage(t *testing.T) {
	h, _ := serverHosts(t)
	h.outage = true
	h.give(life.HostReboot, drainAhead, false)
	h.run(6 * time.Second)
	h.outage = false
	h.run(time.Minute)
	h.want(t, h.empty() && h.holds(life.ServersGroup), "the servers' slot")
}

func (h *host) callOffShutdown() {
	h.shutdown = nil
	h.do((*agent).doubt)
}

func TestANoticeWhoseTimeHasGoneByDoesNotForceTheDrainOfAShutdownThatIsCalledOff(t *testing.T) {
	h := calmHost(t)
	h.keeps, h.cramped = true, true
	h.restartAgent()
	h.give(life.HostReboot, time.Minute, false)
	h.run(5 * time.Minute)
	h.cramped, h.pinned = false, true
	h.stopSlowly(25 * time.Second)
	h.shutDown()
	h.run(time.Second)
	h.callOffShutdown()
	h.run(time.Second)
	state, running := h.currentDrain()
	h.want(t, running && !state.Request.CloudLimit, "a drain that may not kill")
}

func TestSomeoneElsesDrainGetsItsTermsBack(t *testing.T) {
	for name, comesAndGoes := range map[string]func(*host){
		"notice": func(h *host) {
			notice := h.give(life.HostReboot, 3*time.Minute, false)
			h.run(20 * time.Second)
			h.withdraw(notice)
		},
		"shutdown": func(h *host) {
			h.shutDown()
			h.run(time.Second)
			h.callOffShutdown()
		},
	} {
		for _, deadline := range []time.Duration{0, time.Hour} {
			t.Run(name+" "+deadline.String(), func(t *testing.T) {
				h := calmHost(t)
				h.pinned = true
				h.startDrain(drain.Order{Deadline: deadline, Message: "bad disk"})
				forceAt := h.forceAt
				h.run(5 * time.Second)
				comesAndGoes(h)
				h.run(10 * time.Minute)
				h.want(t, h.wanted(drain.Service) >= 0 && h.seen["terms_restored"] == 1, "a service that still runs")
				h.want(t, h.node.Draining && h.node.Mark == "" && h.node.Message == "bad disk" && !h.node.Terms.IgnoreSystem, "the owner's drain")
				h.want(t, h.forceAt >= forceAt && h.forceAt-forceAt <= 31*time.Second, "the owner's deadline, or as much later as the clocks may differ")
			})
		}
	}
}

func TestASlotKeptForMissingWorkOutlastsATurnThatIsGivenUp(t *testing.T) {
	reboot := func(h *host) (errand *life.Errand) {
		ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{AllowDowntime: true}}
		h.do(func(a *agent) { errand = a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
		return errand
	}
	for name, giveUp := range map[string]func(*host){
		"a notice": func(h *host) {
			notice := h.give(life.HostReboot, drainAhead, false)
			h.run(20 * time.Second)
			h.withdraw(notice)
		},
		"a reboot at a pause": func(h *host) {
			h.pauseRoll("default")
			reboot(h)
		},
		"a reboot after its drain": func(h *host) {
			drains, errand := h.drains(), reboot(h)
			for end := h.now + time.Minute; h.drains() == drains && h.now < end; {
				h.run(10 * time.Millisecond)
			}
			h.blockedBy = "apt"
			h.run(20 * time.Second)
			h.do(func(a *agent) { a.Withdraw(errand) })
		},
	} {
		// The servers go on showing its run from before the boot, or it has started once and waits for its next restart.
		for status, later := range map[drain.Status]int64{drain.Running: 0, drain.Pending: 60} {
			t.Run(name+", "+string(status), func(t *testing.T) {
				h := calmHost(t)
				h.keeps, h.cramped = true, true
				h.restartAgent()
				h.run(10 * time.Second)
				reboot(h)
				for end := h.now + time.Hour; h.on && h.now < end; {
					h.run(10 * time.Millisecond)
				}
				stayer := h.disk.Memory.Stayed[0]
				alloc := &h.allocs[h.find(stayer.Alloc.ID)]
				alloc.Unwanted, alloc.Status, alloc.Started, alloc.Tasks[0].State = false, status, stayer.Started+later, drain.TaskRunning
				h.run(10 * time.Minute)
				h.want(t, h.hasSlot() && h.seen["stayed_missing"] == 1, "a slot that is kept")

				giveUp(h)

				h.run(time.Hour)
				h.want(t, h.hasSlot(), "the slot still")
			})
		}
	}
}

func TestTermsThatAreGivenBackDoNotCrossTheNodesReturn(t *testing.T) {
	for seed := range uint64(100) {
		h := seededCalmHost(t, seed)
		h.pinned, h.slowest = true, time.Second
		notice := h.give(life.HostReboot, 3*time.Minute, false)
		h.run(20 * time.Second)
		h.startDrain(drain.Order{Deadline: time.Hour})
		h.run(10 * time.Second)
		h.withdraw(notice)
		h.run(time.Minute)
		h.want(t, h.node.Eligible, "a node that is back")
	}
}

func TestACommandThatFollowsADrainTakesUpTheTermsThatAreGivenBack(t *testing.T) {
	for seed := range uint64(50) {
		h := seededCalmHost(t, seed)
		h.pinned, h.slowest = true, time.Second
		h.startDrain(drain.Order{Message: "bad disk"})
		h.run(3 * time.Second)
		ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node}
		h.do(func(a *agent) { a.Drain(ask) })
		h.run(5 * time.Second)
		h.shutDown()
		h.run(h.within(1500 * time.Millisecond))
		h.callOffShutdown()
		h.run(3 * time.Minute)
		_, running := h.currentDrain()
		h.want(t, running && h.wanted(drain.Service) >= 0, "a drain that still waits for the service")
	}
}
