package life_test

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/surge"
)

const shutdownTimeout = 40 * time.Second

var errAway = errors.New("no answer")

// journal is what the agent has stored.
type journal struct {
	Memory  life.Memory
	Records []life.Record
	Events  []drain.Event
	Allocs  map[string]drain.Alloc
}

// stored returns a copy that has been through the disk's encoding.
func (j journal) stored() (copied journal) {
	data, _ := json.Marshal(j)
	_ = json.Unmarshal(data, &copied)
	return copied
}

// agent is one run of the service.
type agent struct {
	*life.Machine
	journal journal
	wakeAt  drain.Instant
	// hold is the drain that the delay lock waits for.
	hold *life.Ticket
}

func (h *host) moment() life.Moment {
	return life.Moment{At: drain.Instant(h.now - h.bootedAt + time.Minute), Wall: h.wall()}
}

func (h *host) startAgent() {
	if !h.on || h.agent != nil {
		return
	}
	settings := life.Settings{
		Rules: drain.Settings{ServerPatience: 10 * time.Second, KeepUnmovable: h.keeps}, ShutdownTimeout: shutdownTimeout, ResumeAfterShutdown: true,
		Group: "default", SlotWait: 3 * time.Minute, WindowOpens: func(now time.Time) time.Time { return now.Add(h.windowIn) }, Cloud: cloudSettings(),
		Steps: h.stepSettings(),
	}
	j := h.disk.stored()
	start := life.Start{
		Now: h.moment(), Boot: h.boot, Resident: true, Settings: settings, Memory: j.Memory, NodeID: h.node.ID,
		Records: slices.Clone(j.Records), Last: uint64(len(j.Events)),
	}
	for _, id := range slices.Sorted(maps.Keys(j.Allocs)) {
		start.Allocs = append(start.Allocs, j.Allocs[id])
	}
	if n := len(j.Records); n > 0 {
		start.Events = slices.DeleteFunc(slices.Clone(j.Events), func(e drain.Event) bool { return e.Drain != j.Records[n-1].State.ID })
	}
	if h.clockCopy.UnderWay(h.boot, start.Now.At) {
		start.Memory.Shutdown = h.clockCopy
	}
	h.log("the agent starts")
	h.agent = &agent{Machine: life.New(start), journal: j}
	h.do(func(a *agent) { a.Attach(h.node.ID, settings, nil) })
	if j.Memory.Reboot.ID != "" && !h.calm && h.chance(0.8) {
		h.later(h.within(time.Second), func(a *agent) { a.RejoinReboot() })
	}
	h.watch()
	h.tellOfShutdown()
}

func (h *host) stopAgent() {
	if a := h.agent; a != nil && h.hung {
		h.lostNotes = true
	} else if a != nil {
		h.disk = a.journal
	}
	h.agent, h.turn = nil, nil
}

// do hands the machine something, and steps it as the agent's loop does.
func (h *host) do(input func(*agent)) {
	a := h.agent
	if a == nil {
		return
	}
	a.Advance(h.moment())
	input(a)
	work := a.Step()
	h.write(work)
	h.judgeWork(work)
	h.judgeSteps(work)
	for _, action := range work.Rules.Actions {
		h.launchForDrain(action)
	}
	for _, action := range work.Actions {
		h.launchForLife(action)
	}
	for _, action := range work.Surges {
		a.FinishSurge(surge.Result{Action: action, Refused: true})
	}
	if wake, now := work.Rules.Wake, h.moment().At; wake != drain.Never && (a.wakeAt <= now || wake < a.wakeAt) {
		a.wakeAt = wake
		h.later(wake.Sub(now), func(*agent) {})
	}
	if a.hold != nil && !a.Holds(*a.hold) {
		a.hold = nil
		h.lockReleased()
	}
}

// later drops the input if this run of the agent has ended by then.
func (h *host) later(d time.Duration, input func(*agent)) {
	a := h.agent
	h.after(d, func() {
		if h.agent == a {
			h.do(input)
		}
	})
}

func (h *host) write(work life.Work) {
	j := &h.agent.journal
	if work.Memory.Shutdown != j.Memory.Shutdown {
		h.clockCopy = work.Memory.Shutdown
	}
	if !reflect.DeepEqual(j.Memory.Return, work.Memory.Return) {
		h.log("return note: %+v", work.Memory.Return)
	}
	j.Memory, j.Events = work.Memory, append(j.Events, work.Rules.Events...)
	for _, record := range work.Records {
		j.Records = append(slices.DeleteFunc(j.Records, func(r life.Record) bool { return r.First == record.First }), record)
	}
	for _, alloc := range work.Rules.Remember {
		j.Allocs[alloc.ID] = alloc
	}
	for _, id := range work.Rules.Forget {
		delete(j.Allocs, id)
	}
	if h.hung {
		h.agent.Written(errors.New("the disk hangs"))
	} else {
		h.agent.Written(nil)
	}
}

func (h *host) watch() {
	if h.agent != nil && !h.outage {
		view := h.view()
		view.AskedAt = h.moment().At
		h.later(h.within(200*time.Millisecond), func(a *agent) { a.Observe(view, nil) })
	}
}

// call has its effect a moment later, even if the agent has died by then. Its answer may be lost.
func (h *host) call(effect func() error, finish func(*agent, error)) {
	a := h.agent
	h.after(h.within(300*time.Millisecond), func() {
		err, takes := errAway, h.within(4*time.Second)
		if !h.outage {
			if err, takes = effect(), h.within(h.slowest); !h.calm && h.chance(0.05) {
				err = errAway
			}
		}
		if h.agent == a {
			h.later(takes, func(a *agent) { finish(a, err) })
		}
	})
}

func (h *host) launchForDrain(action drain.Action) {
	result := drain.Result{Action: action}
	h.call(func() error {
		switch action.Verb {
		case drain.Read:
			result.View = h.view()
			result.View.AskedAt = action.At
		case drain.StartDrain:
			if h.dropsDrains {
				return errAway
			}
			if action.Order.Mark != "" || action.Order.Fence {
				h.crossesOperator()
			}
			h.startDrain(action.Order)
		case drain.EndDrain:
			h.endDrain(false)
		case drain.Stop:
			h.stop(h.find(action.Alloc.ID))
		case drain.Foresee:
			if h.cramped {
				result.Group.Room.Lack = "memory is exhausted"
			}
		case drain.Ask, drain.Clear, drain.Kill, drain.Evaluate, drain.Inquire:
		}
		return nil
	}, func(a *agent, err error) {
		result.Err = err
		a.FinishRules(result)
	})
}

func (h *host) launchForLife(action life.Action) {
	var result life.Result
	finish := func(a *agent, err error) {
		if result.Action, result.Err = action, err; err != nil {
			result = life.Result{Action: action, Err: err}
		}
		a.Finish(result)
	}
	// The worst moment for anything to happen is between a question and its answer.
	if action.Verb != life.FindNomad && !h.calm && h.chance(0.04) {
		h.after(h.within(50*time.Millisecond), h.disturb)
	}
	switch action.Verb { //nolint:exhaustive // The rest go to Nomad.
	case life.AskHost, life.FindNomad, life.Reboot, life.RunChecks, life.HoldCloud, life.ReleaseCloud:
		var err error
		result.GoingDown, err = h.answer(action.Verb)
		h.later(h.within(h.slowest), func(a *agent) { finish(a, err) })
	case life.VetStep, life.StartStep, life.InspectStep, life.RemoveStep:
		var err error
		result, err = h.performStep(action)
		h.later(h.within(50*time.Millisecond), func(a *agent) { finish(a, err) })
	case life.AwaitSlots:
		h.later(h.within(10*time.Second), func(a *agent) { finish(a, nil) })
	default:
		h.call(func() error { result = h.perform(action); return result.Err }, finish)
	}
}

func (h *host) answer(verb life.Verb) (goingDown bool, err error) {
	switch {
	case verb == life.RunChecks && h.unfit:
		return false, errors.New("a check to pass")
	case verb == life.AskHost && h.mute, verb == life.ReleaseCloud && h.blind:
		return false, errAway
	case verb == life.Reboot && !h.calm && h.chance(0.2):
		return h.shutdown != nil, errAway
	case verb == life.Reboot:
		h.after(h.within(time.Second), h.shutDown)
	}
	return h.shutdown != nil, nil
}

func (h *host) perform(action life.Action) (result life.Result) {
	switch action.Verb { //nolint:exhaustive // The rest stay on the host.
	case life.ReadNode:
		result.Node = *h.view().Node
	case life.EndDrain:
		h.endDrain(action.Eligible)
		if action.Eligible {
			h.resumed()
		} else if h.resumeAt != 0 && h.now-h.resumeAt < race {
			// The first half of a resume, which leaves the node out if it is cut off.
			h.operator = max(h.operator, maybe)
		}
	case life.AmendDrain:
		h.startDrain(action.Order)
	case life.MakeEligible, life.MakeIneligible:
		h.crossesOperator()
		result.Err = h.setEligible(action.Verb == life.MakeEligible)
	case life.Replace:
		if h.forgetful = false; h.find(action.Job.ID) >= 0 {
			h.stop(h.find(action.Job.ID))
		}
		h.changed()
	case life.ReadSlots, life.TakeSlot, life.FreeSlot, life.PauseRoll:
		if action.Verb == life.PauseRoll && h.dropsPauses {
			return life.Result{Err: errAway}
		}
		result = h.performOnSlots(action)
	case life.AskBlockers:
		result.Holders = h.blockedBy
	case life.ReadQuorums:
		result.Quorums = h.quorums()
	}
	return result
}
