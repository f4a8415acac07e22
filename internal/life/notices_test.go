package life_test

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

func (h *host) want(t *testing.T, holds bool, what string) {
	t.Helper()
	if !holds {
		t.Fatalf("at %s: want %s", h.now, what)
	}
}

func (h *host) empty() bool {
	return !h.node.Eligible && h.wanted(drain.Service)+h.wanted(drain.System) == -2
}

func (h *host) drains() int { return len(h.agent.journal.Records) }

func TestEachKindOfNoticeGivesItsActionAndIsUndone(t *testing.T) {
	for kind, response := range cloudSettings().Responses {
		t.Run(string(kind), func(t *testing.T) {
			h := calmHost(t)
			notice := h.give(kind, time.Minute, false)
			h.run(30 * time.Second)
			h.want(t, h.node.Eligible == (response == life.Report) && h.empty() == (response == life.Drain), string(response))
			h.withdraw(notice)
			h.wantInServiceWithoutSlot(t)
		})
	}
}

func TestANoticeIsActedOnOnceThroughRestartsAndSilence(t *testing.T) {
	h := calmHost(t)
	h.give(life.ScaleIn, 0, true)
	for range 4 {
		h.run(20 * time.Second)
		h.stopAgent()
		h.startAgent()
	}
	h.blind = true
	h.run(5 * time.Minute)
	h.want(t, h.empty() && h.drains() == 1 && len(h.released) == 1 && h.seen["cloud_notice"] == 1, "one drain, and one word to the cloud")
	h.wantInServiceWithoutSlot(t)
}

func TestAFarNoticeWaitsForItsTimeAndThenForASlot(t *testing.T) {
	h := calmHost(t)
	other := h.addHost("b")
	h.run(10 * time.Second)
	other.drainOnItsTurn(false)
	h.give(life.Retirement, 48*time.Hour, false)
	h.run(48*time.Hour - drainAhead/2 - 10*time.Second)
	h.want(t, h.node.Eligible && h.agent.Phase() == life.AtGate, "a wait for the slot")
	h.run(time.Minute)
	h.want(t, h.empty() && !h.hasSlot(), "a drain without the slot, after half of the time")
}

func TestASlotIsKeptOnlyForAHostThatComesBack(t *testing.T) {
	for kind, kept := range map[life.NoticeKind]bool{life.HostReboot: true, life.Retirement: false} {
		h := calmHost(t)
		h.give(kind, drainAhead, false)
		h.run(time.Minute)
		h.want(t, h.empty() && h.seen["slot_taken"] == 1 && h.hasSlot() == kept, "a slot that fits "+string(kind))
	}
}

func TestAPreemptionFreesTheSlotOfARebootAtOnce(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.command(5)
	h.run(5 * time.Second)
	h.want(t, h.hasSlot(), "the reboot's slot")
	h.give(life.Preemption, 30*time.Second, false)
	h.run(10 * time.Second)
	h.want(t, !h.hasSlot(), "a free slot")
	h.run(20 * time.Second)
	h.want(t, h.empty() && h.seen["reboot"] == 0, "an empty node, and no reboot")
}

func TestWorkWithNowhereToGoStaysOnlyIfTheHostComesBack(t *testing.T) {
	for kind, stays := range map[life.NoticeKind]bool{life.HostReboot: true, life.Preemption: false} {
		h := calmHost(t)
		h.keeps, h.cramped = true, true
		h.stopAgent()
		h.startAgent()
		h.give(kind, time.Minute, true)
		h.run(55 * time.Second)
		h.want(t, !h.node.Eligible && h.empty() != stays && (len(h.released) == 0) == stays, "the fate that fits "+string(kind))
	}
}

func TestHeartbeatsEndAtTheTimeoutAndNothingIsCompleted(t *testing.T) {
	h := calmHost(t)
	h.dropsDrains = true
	start := h.now
	h.give(life.ScaleIn, 0, true)
	h.run(10 * time.Minute)
	n := len(h.heartbeats)
	h.want(t, n >= 10 && h.heartbeats[n-1] < start+noticeTimeout+5*time.Second && len(h.released) == 0, "heartbeats until the timeout alone")
}

func TestAnOperatorsDrainOutlastsANotice(t *testing.T) {
	for _, operatorFirst := range []bool{true, false} {
		h := calmHost(t)
		h.pinned = true
		operator := func() {
			h.do(func(a *agent) {
				a.Drain(life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{Deadline: time.Hour, IgnoreSystem: true}})
			})
		}
		if operatorFirst {
			operator()
		}
		notice := h.give(life.ScaleIn, 0, true)
		if h.run(10 * time.Second); !operatorFirst {
			operator()
		}
		state, _ := h.currentDrain()
		h.want(t, state.Request.Notice && !state.Request.IgnoreSystem, "the notice's terms")
		h.withdraw(notice)
		h.run(10 * time.Minute)
		state, running := h.currentDrain()
		h.want(t, running && state.Request.Deadline == time.Hour && h.wanted(drain.Service) >= 0, "the operator's terms again")
		h.run(2 * time.Hour)
		h.want(t, !h.node.Eligible, "the node to stay out")
	}
}

func TestAnOperatorMayHurryANoticesDrain(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.give(life.ScaleIn, 0, false)
	h.run(10 * time.Second)
	h.do(func(a *agent) { a.Join(drain.Request{Force: true}) })
	h.run(15 * time.Second)
	h.want(t, h.empty(), "an empty node")
}

func TestAResumeOverrulesANoticeForGood(t *testing.T) {
	h := calmHost(t)
	h.give(life.Retirement, time.Minute, false)
	h.run(30 * time.Second)
	h.resume()
	h.wantInServiceWithoutSlot(t)
	h.want(t, h.drains() == 1 && h.seen["cloud_overruled"] == 1, "one drain, and one warning")
}

func TestANoticeThatTheHostOutlivesReturnsTheNode(t *testing.T) {
	h := calmHost(t)
	h.give(life.Preemption, time.Minute, false)
	h.give(life.Rebalance, 0, false)
	h.run(30 * time.Minute)
	h.want(t, h.empty(), "the recommendation to keep the node out")
	h.wantInServiceWithoutSlot(t)
}

func TestAnEventThatIsStillListedAfterItsBootDrainsNothing(t *testing.T) {
	h := calmHost(t)
	h.give(life.HostReboot, time.Minute, false)
	h.run(time.Minute)
	h.powerOff()
	h.wantInServiceWithoutSlot(t)
	h.want(t, h.drains() == 1, "one drain")
}

func TestAPreemptionBindsAShutdownThatCameFirst(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.shutDown()
	h.give(life.Preemption, 20*time.Second, false)
	limit := h.moment().At.Add(20 * time.Second)
	h.run(6 * time.Second)
	state, _ := h.currentDrain()
	h.want(t, state.Request.CloudLimit && state.Request.Empty && state.EndsAt <= limit, "a drain under the cloud's limit")
	h.want(t, h.clockCopy.Left(limit.Add(-5*time.Second)) == 5*time.Second, "the hooks' clock to end then too")
}

func TestTheSweepGetsNoTimeThatTheCloudDoesNotGive(t *testing.T) {
	second := drain.Instant(time.Second)
	note := life.ShutdownNote{EndsAt: 90 * second, CloudLimit: 90 * second, HeldUntil: 10 * second}
	if left := note.Left(70 * second); left != 20*time.Second {
		t.Errorf("%s is left, want 20s", left)
	}
}

func TestATimeThatIsCenturiesOffDrainsNothing(t *testing.T) {
	h := calmHost(t)
	for _, year := range []int{1970, 1000, 9999} {
		h.listed = append(h.listed, life.Notice{ID: h.newID(), Kind: life.Retirement, At: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)})
	}
	h.run(time.Hour)
	h.want(t, h.drains() == 0 && h.seen["cloud_notice"] == 3, "no drain, and one event for each")
}

func TestADrainThatCouldBeginOnlyLateIsNotForced(t *testing.T) {
	h := calmHost(t)
	h.pinned, h.dropsDrains = true, true
	h.give(life.Retirement, time.Minute, false)
	for h.run(time.Minute); h.agent.Phase() == life.Draining; {
		h.run(time.Second)
	}
	h.dropsDrains = false
	h.run(15 * time.Second)
	state, _ := h.currentDrain()
	h.want(t, state.Begun && !state.Request.CloudLimit && h.wanted(drain.Service) >= 0, "a drain that leaves the service its time")
}

func TestAWithdrawnNoticeLeavesTheWorkOnANodeThatWasIneligible(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	_ = h.setEligible(false)
	notice := h.give(life.ScaleIn, 0, false)
	h.run(20 * time.Second)
	h.want(t, h.node.Draining, "a drain")
	h.withdraw(notice)
	h.run(time.Hour)
	h.want(t, !h.node.Eligible && !h.node.Draining && h.wanted(drain.Service) >= 0, "the node as it was")
}

func TestTheCloudIsNotToldInTheMiddleOfAStep(t *testing.T) {
	h := steppingHost(t, map[string][]fate{"before_drain-1": {{takes: stepTimeout - time.Second}}})
	h.give(life.ScaleIn, time.Minute, true)
	h.run(time.Minute)
	h.want(t, len(h.released) == 1, "one word to the cloud")
}

func (h *host) awaitWindowForReboot() {
	h.windowIn = 24 * time.Hour
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Detach: true}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask, Reboot: true, WaitWindow: true}) })
	h.run(10 * time.Second)
}

func TestARebootThatWaitsForItsWindowDoesNotKeepTheCloudWaiting(t *testing.T) {
	h := calmHost(t)
	h.awaitWindowForReboot()
	h.give(life.ScaleIn, 0, true)
	h.run(time.Minute)
	h.want(t, len(h.released) == 1, "one word to the cloud")
}

func TestANoticeWaitsForASlotBesideACommandThatDoes(t *testing.T) {
	for name, wait := range map[string]func(*host){
		"window": (*host).awaitWindowForReboot,
		"slot":   func(h *host) { h.askForReboot(true) },
		"notice": func(h *host) { h.give(life.HostReboot, drainAhead, false) },
	} {
		t.Run(name, func(t *testing.T) {
			h := calmHost(t)
			other := h.addHost("b")
			h.run(10 * time.Second)
			other.drainOnItsTurn(false)
			h.run(10 * time.Second)
			wait(h)
			h.give(life.HostReboot, drainAhead, false)
			h.run(30 * time.Second)
			h.want(t, h.node.Eligible, "a wait for the slot")
			other.resume()
			h.run(time.Minute)
			h.want(t, h.empty() && h.hasSlot() && h.seen["reboot"] == 0, "a drain with the slot")
			h.listed = nil
			h.do(func(a *agent) { a.CallOffDetached() })
			h.wantInServiceWithoutSlot(t)
		})
	}
}

func TestSettingTheClockAfterBootRevivesNoEvent(t *testing.T) {
	h := calmHost(t)
	h.give(life.HostReboot, time.Minute, false)
	h.run(time.Minute)
	h.powerOff()
	h.run(3 * time.Minute)
	h.skew = 5 * time.Second
	h.run(time.Minute)
	h.want(t, h.node.Eligible && h.drains() == 1, "one drain")
}

func TestALaterWindowUnderTheSameIDIsNotLostOverABoot(t *testing.T) {
	h := calmHost(t)
	h.give(life.Maintenance, time.Minute, false)
	h.run(time.Minute)
	h.powerOff()
	h.run(3 * time.Minute)
	h.powerOff()
	h.listed[0].At = h.wall().Add(time.Hour)
	h.run(time.Hour - time.Minute)
	h.want(t, h.empty(), "a drain for the new window")
}

func TestANoticeWhoseTimeHasGoneByDoesNotForceTheNextOnesDrain(t *testing.T) {
	h := calmHost(t)
	h.keeps, h.cramped = true, true
	h.restartAgent()
	h.give(life.HostReboot, time.Minute, false)
	h.run(5 * time.Minute)
	h.pinned = true
	h.give(life.ScaleIn, 0, false)
	h.run(7 * time.Second)
	state := h.agent.journal.Records[h.drains()-1].State
	h.want(t, h.drains() == 2 && !state.Request.CloudLimit && state.Request.Timeout >= shutdownTimeout, "a second drain, with time and no kills")
}

func TestAnOverruledRetirementDoesNotMakeOurOwnRebootFinal(t *testing.T) {
	h := calmHost(t)
	h.keeps = true
	h.restartAgent()
	h.run(10 * time.Second)
	h.give(life.Retirement, drainAhead, false)
	h.run(25 * time.Second)
	h.resume()
	h.run(20 * time.Second)

	h.cramped = true
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{AllowDowntime: true}}
	h.do(func(a *agent) { a.TakeTurn(life.Turn{Ask: ask, Reboot: true}) })
	kept := false
	for end := h.now + time.Minute; h.on && h.now < end; h.run(50 * time.Millisecond) {
		kept = h.wanted(drain.Service) >= 0
	}
	h.want(t, !h.on && kept && h.hasSlot(), "a host that goes down with its work and its slot")
}

func TestARebootThatWaitsForALockGivesWayToANotice(t *testing.T) {
	h := calmHost(t)
	h.pinned = true
	h.askForReboot(false)
	h.run(5 * time.Second)
	h.blockedBy, h.pinned = "apt", false
	h.schedule()
	h.run(15 * time.Second)
	h.want(t, h.seen["block_wait"] == 1 && h.hasSlot(), "a wait for the lock")
	h.give(life.ScaleIn, 0, true)
	h.run(time.Minute)
	h.want(t, !h.hasSlot() && len(h.released) == 1, "a free slot, and one word to the cloud")
}

func serverHosts(t *testing.T) (h, other *host) {
	t.Helper()
	h = calmHost(t)
	other = h.addHost("b")
	h.addHost("c")
	h.servers, other.pinned = true, false
	h.run(10 * time.Second)
	return h, other
}

func TestTheCloudIsNotToldToTakeAServerThatTheQuorumNeeds(t *testing.T) {
	h, other := serverHosts(t)
	other.on = false
	h.give(life.ScaleIn, 0, true)
	h.run(time.Minute)
	h.want(t, h.empty() && len(h.released) == 0 && h.seen["quorum_wait"] == 1, "an empty node that says why it waits")
	other.on = true
	h.run(time.Minute)
	h.want(t, len(h.released) == 1, "one word to the cloud")
}

func TestAServersNoticeTakesTheServersSlot(t *testing.T) {
	h, _ := serverHosts(t)
	h.give(life.HostReboot, drainAhead, false)
	h.run(time.Minute)
	h.want(t, h.empty() && h.holds("~servers"), "the servers' slot")
}
