package life_test

import (
	"fmt"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

// host is one machine, with its record on the servers and the truth about it.
type host struct {
	*world
	record
	truth
	pauseTruth
	cloud
	units

	on              bool
	boot            string
	bootedAt, offAt time.Duration
	// unfit is set while a boot check fails, mute while systemd does not answer, and hung while the disk does.
	unfit, mute, hung bool
	shutdown          *shutdown
	// blockedBy holds a block lock.
	blockedBy string

	disk      journal
	clockCopy life.ShutdownNote
	agent     *agent
	// turn is the command that takes one, and turnID its drain.
	turn   *life.Errand
	turnID string
}

type shutdown struct {
	began time.Duration
	// told is set once the agent has been, and released once its drain holds it no more.
	told, released bool
}

func (h *host) log(format string, args ...any) {
	h.lines = append(h.lines, fmt.Sprintf("%9.3f %s: ", h.now.Seconds(), h.node.ID)+fmt.Sprintf(format, args...))
}

func (h *host) powerOn() {
	h.boots++
	h.log("boots")
	h.on, h.boot, h.bootedAt, h.node.Ready, h.untilBoot = true, fmt.Sprint("boot-", h.boots), h.now, true, no
	if h.unfit = !h.calm && h.chance(0.4); h.unfit {
		boot := h.boot
		h.after(h.within(map[bool]time.Duration{false: 2 * time.Minute, true: 6 * time.Minute}[h.rolls]), func() { h.unfit = h.unfit && h.boot != boot })
	}
	h.owesChecks = h.owesChecks || !h.node.Eligible
	if !h.calm && !h.node.Eligible && h.chance(0.15) {
		h.log("the servers had collected it")
		h.node = drain.Node{ID: h.node.ID, Name: h.node.Name, Ready: true, Eligible: h.chance(0.7)}
		h.collected()
	}
	h.changed()
	h.after(h.within(3*time.Second), h.startAgent)
}

func (h *host) powerOff() {
	if !h.on {
		return
	}
	h.log("is off")
	h.stopAgent()
	h.on, h.hung, h.mute, h.shutdown, h.clockCopy, h.node.Ready = false, false, false, nil, life.ShutdownNote{}, false
	h.offAt = h.now
	// A short reboot starts again what Nomad still wants, and a long one loses it.
	short := h.keeps && h.chance(0.7)
	for i, a := range h.allocs {
		if h.allocs[i].Started++; a.Unwanted || !short {
			h.end(a.ID)
		}
	}
	h.after(5*time.Second+h.within(time.Minute), h.powerOn)
}

func (h *host) shutDown() {
	if !h.on || h.shutdown != nil {
		return
	}
	h.log("a shutdown begins")
	if state, running := h.currentDrain(); running && state.Adopted && h.resumeAt != 0 && h.now-h.resumeAt < race {
		// It may renew someone else's drain on a view from before the resume.
		h.operator = max(h.operator, maybe)
	}
	s := &shutdown{began: h.now}
	h.shutdown = s
	h.tellOfShutdown()
	h.after(shutdownTimeout+lateBy, func() {
		if h.shutdown == s && !s.released {
			h.breaks("a shutdown did not end on time")
		}
	})
}

// tellOfShutdown is the delay lock, which hears of none while it still waits for the one before.
func (h *host) tellOfShutdown() {
	if s := h.shutdown; s != nil && h.agent != nil && h.agent.hold == nil {
		s.told = true
		h.do(func(a *agent) {
			// As a hook would, which starts the clock even while the agent is away.
			ticket := a.HoldShutdown(h.newID(), h.moment().At.Add(s.began-h.now), h.clockCopy)
			a.hold = &ticket
		})
	}
}

func (h *host) lockReleased() {
	s := h.shutdown
	switch {
	case s == nil:
	case !s.told || !h.agent.ShuttingDown():
		h.after(0, h.tellOfShutdown)
	default:
		s.released = true
		h.after(h.within(20*time.Second), func() {
			if h.shutdown == s {
				h.powerOff()
			}
		})
	}
}

// disturb makes one thing happen to the host.
func (h *host) disturb() {
	switch n := h.rand.IntN(20); {
	case h.clouds && !h.calm && h.chance(0.25):
		h.disturbCloud()
	case h.rolls && !h.calm && h.chance(0.2):
		h.disturbRoll()
	case n < 8:
		h.command(n)
	case n < 11:
		h.shutDown()
	case n < 13 && h.shutdown != nil:
		h.log("the shutdown is called off")
		if h.shutdown = nil; h.chance(0.8) {
			h.do((*agent).doubt)
		}
	case n == 13 && h.shutdown != nil:
		h.log("another shutdown overtakes it")
		h.mute = h.chance(0.5)
		h.after(h.within(30*time.Second), func() { h.mute = false })
		h.do((*agent).doubt)
	case n == 14 && h.agent != nil:
		h.log("the agent is restarted")
		h.stopAgent()
		h.after(h.within(2*time.Second), h.startAgent)
	case n == 15:
		h.powerOff()
	case n == 16 && h.agent != nil && !h.hung && h.chance(0.5):
		h.log("the disk hangs")
		h.disk, h.hung = h.agent.journal.stored(), true
		h.after(h.within(time.Minute), func() { h.hung = false })
	case n == 17 && h.chance(0.5):
		h.log("an operator drains it with Nomad's command")
		h.startDrain(drain.Order{Deadline: time.Minute, Message: "bad disk"})
		h.operator, h.operatorAt = yes, h.now
	case n == 17 && !h.node.Eligible && !h.node.Draining && h.keeps:
		h.log("an operator makes it eligible, and ineligible again")
		_, _ = h.setEligible(true), h.setEligible(false)
		h.operator, h.operatorAt, h.untilBoot, h.owesChecks = yes, h.now, no, false
	case n == 19:
		h.cramped = h.keeps && !h.cramped
	case n == 18:
		h.pinned = !h.pinned
		h.schedule()
	}
}

func (a *agent) doubt() { a.DoubtShutdown() }

func (h *host) command(kind int) {
	if h.agent == nil || h.outage {
		return
	}
	ask := life.Ask{ID: h.newID(), At: h.moment().At, Node: *h.view().Node, Terms: drain.Request{Deadline: 5 * time.Minute}}
	switch {
	case kind < 2:
		ask.Terms.ResumeAfterBoot, ask.Terms.Message = h.chance(0.3), "disk-swap"
		h.log("drain %s, resume after boot: %t", ask.ID, ask.Terms.ResumeAfterBoot)
		h.asked(ask.ID, ask.Terms)
		h.do(func(a *agent) {
			if _, joined := a.Join(ask.Terms); !joined {
				a.Drain(ask)
			}
		})
	case kind < 4:
		h.resume()
	case h.turn != nil && !h.turn.Done:
		h.log("the turn's command is interrupted")
		h.do(func(a *agent) { a.Withdraw(h.turn) })
	default:
		h.turnID, h.turnReboots = ask.ID, kind > 4
		ask.Detach = h.stepping && h.turnReboots && h.chance(0.3)
		ask.Terms.AllowDowntime = h.turnReboots && h.chance(0.6)
		h.log("turn %s, reboot: %t", ask.ID, h.turnReboots)
		h.do(func(a *agent) { h.turn = a.TakeTurn(life.Turn{Ask: ask, Reboot: h.turnReboots}) })
	}
}

func (h *host) resume() {
	h.log("resume")
	h.resumeAt = h.now
	h.do(func(a *agent) { a.Resume(*h.view().Node, true, nil) })
}
