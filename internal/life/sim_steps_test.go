package life_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

const stepTimeout = 30 * time.Second

// units is systemd's side of the steps, and the truth about them.
type units struct {
	// script, if it names a step, gives its runs in turn. The last one repeats.
	script map[string][]fate
	// live are the units of this boot, and runs all that were ever started.
	live map[string]*run
	runs []*run
	// verdictAt is when a drain last ended well, and drainedAt when one last took the node out.
	verdictAt, drainedAt time.Duration
	// refusedStep is set if a fault may have kept one after the return from starting.
	refusedStep bool
}

type fate struct {
	takes  time.Duration
	status int
}

type run struct {
	fate
	life.Step
	outing, boot string
	began        time.Duration
}

func (r *run) ends() time.Duration { return r.began + min(r.takes, stepTimeout) }
func (r *run) ok() bool            { return r.status == 0 && r.takes < stepTimeout }

func (h *host) stepSettings() (steps []life.Step) {
	if !h.stepping {
		return nil
	}
	for _, when := range []life.When{life.BeforeDrain, life.BeforeReboot, life.AfterReturn} {
		for _, name := range []string{"-1", "-2"} {
			steps = append(steps, life.Step{Name: string(when) + name, When: when, Command: []string{"/bin/true"}, Timeout: stepTimeout})
		}
	}
	return steps
}

func (h *host) fateOf(step life.Step) fate {
	if script := h.script[step.Name]; len(script) > 0 {
		return script[min(len(h.runsOf(step.Name)), len(script)-1)]
	} else if !h.calm && step.Env["DRAINHOLD_CAUSE"] == "reboot" && h.chance(0.08) {
		return fate{h.within(time.Second), life.PutOffStatus}
	} else if h.calm || h.chance(0.8) {
		return fate{takes: h.within(2 * time.Second)}
	}
	return fate{h.within(stepTimeout * 5 / 4), []int{0, 0, 1, life.PutOffStatus}[h.rand.IntN(4)]}
}

func (h *host) runsOf(prefix string) []*run {
	return slices.DeleteFunc(slices.Clone(h.runs), func(r *run) bool { return !strings.HasPrefix(r.Name, prefix) })
}

// performStep has its effect at once, but its answer may be lost.
func (h *host) performStep(action life.Action) (result life.Result, err error) {
	if action.Verb == life.VetStep {
		return result, nil
	} else if h.mute {
		return result, errAway
	}
	r := h.live[action.Unit]
	if r != nil && r.boot != h.boot {
		r = nil
	}
	switch {
	case action.Verb == life.RemoveStep:
		delete(h.live, action.Unit)
	case action.Verb == life.StartStep && r == nil:
		h.startUnit(action)
	case r == nil:
		result.Unit.Gone = true
	default:
		result.Unit = life.UnitState{Running: h.now < r.ends(), TimedOut: r.takes >= stepTimeout && h.now >= r.ends(), Status: r.status}
	}
	if !h.calm && h.chance(0.05) {
		err = errors.New("the answer was lost")
	}
	return result, err
}

func (h *host) startUnit(action life.Action) {
	r := &run{fate: h.fateOf(action.Step), Step: action.Step, outing: action.Step.Env["DRAINHOLD_DRAIN_ID"], boot: h.boot, began: h.now}
	h.log("step %s of %s starts: %+v", r.Name, r.outing, r.fate)
	for _, other := range h.runs {
		switch {
		case other.Name == r.Name && other.outing == r.outing && other.status != life.PutOffStatus:
			h.breaks("a step ran twice")
		case other.boot == h.boot && other.ends() > h.now && !h.lostNotes:
			h.breaks("two steps ran at once")
		}
	}
	if r.When == life.BeforeReboot && !h.lostNotes && (!h.hasSlot() || h.verdictAt < h.drainedAt) {
		h.breaks("a step before the reboot ran on a node that was not clear on its turn")
	}
	if h.live == nil {
		h.live = map[string]*run{}
	}
	h.live[action.Unit], h.runs = r, append(h.runs, r)
}

// judgeSteps holds one step of the machine to the rules on the operator's steps.
func (h *host) judgeSteps(work life.Work) {
	if !h.stepping {
		return
	}
	for _, event := range work.Rules.Events {
		if event.Verdict != nil && event.Verdict.Done() {
			h.verdictAt = h.now
		}
		h.refusedStep = h.refusedStep || (event.Code == "step_failed" && strings.Contains(event.Message, string(life.AfterReturn)))
	}
	if slices.ContainsFunc(work.Rules.Actions, func(a drain.Action) bool { return a.Verb == drain.StartDrain }) && h.node.Eligible {
		h.drainedAt = h.now
	}
	for _, action := range work.Actions {
		busy := slices.ContainsFunc(h.runsOf(string(life.BeforeReboot)), func(r *run) bool { return r.boot == h.boot && r.ends() > h.now })
		if action.Verb == life.MakeEligible && busy && !h.lostNotes {
			h.breaks("the node returned in the middle of a step")
		} else if action.Verb == life.Reboot {
			h.judgeRebootSteps(work.Memory.Steps.Outing)
		}
	}
}

func (h *host) judgeRebootSteps(outing string) {
	for _, step := range h.stepSettings() {
		i := slices.IndexFunc(h.runs, func(r *run) bool { return r.Name == step.Name && r.outing == outing && r.ok() })
		switch {
		case step.When == life.AfterReturn:
		case i < 0:
			h.breaks("the host was rebooted although a step had not succeeded")
		case h.runs[i].ends() > h.verdictAt:
			h.breaks("the host was rebooted on a verdict from before a step's end")
		}
	}
}

// judgeStepsEnd holds once every node is in service, and all has been calm for long.
func (h *host) judgeStepsEnd() {
	if !h.stepping || h.lostNotes || h.broken != "" {
		return
	}
	if after := h.runsOf(string(life.AfterReturn)); h.drainedAt != 0 && (len(after) == 0 || after[len(after)-1].began < h.drainedAt) && !h.refusedStep {
		h.breaks("no step followed the return")
	} else if note := h.agent.journal.Memory.Steps; note.Outing != "" {
		h.breaks("an outing never ended")
	}
}
