package life

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// A reboot that is put off asks again after a pause that doubles, within these.
	firstPutOffPause = 5 * time.Second
	lastPutOffPause  = 5 * time.Minute
	// nomadRestart is how long Nomad may be away after a step, which may have upgraded it.
	nomadRestart = 2 * time.Minute
)

// rebootSteps are those that can stop a reboot.
func (m *Machine) rebootSteps() []Step {
	return slices.DeleteFunc(slices.Clone(m.settings.Steps), func(step Step) bool { return step.When == AfterReturn })
}

// stepsTrusted finds a step that would be refused, before any work is stopped for it.
func (t *turn) stepsTrusted() (bool, error) {
	for steps := t.rebootSteps(); t.vetted < len(steps); t.vetted++ {
		result, ok := t.ask(&t.e.asker, Action{Verb: VetStep, Step: steps[t.vetted]})
		if !ok {
			return false, nil
		} else if result.Err != nil {
			return false, GaveUp(fmt.Sprintf("step %q is refused: %v", steps[t.vetted].Name, result.Err))
		}
	}
	return true, nil
}

// then puts gates next in line.
func (t *turn) then(gates ...gate) { t.e.gates = slices.Insert(t.e.gates, 1, givingUp(gates...)...) }

// ownOuting opens the reboot's outing, unless it has one or there are no steps.
func (t *turn) ownOuting() bool {
	if t.mem.Steps.Outing != t.e.ask.ID && len(t.settings.Steps) > 0 {
		t.openOuting(t.e.ask.ID, Rebooting)
		t.mem.Steps.Drain = t.mem.Slot.DrainID
	}
	return t.mem.Steps.Outing == t.e.ask.ID
}

// stepsBeforeDrain runs under the slot, so that no other node's steps run beside them.
func (t *turn) stepsBeforeDrain() (bool, error) {
	switch note := &t.mem.Steps; {
	case t.ShuttingDown():
		return false, errors.New("the host is already shutting down")
	case t.draining() || (t.stepped && note.Drain != ""):
		return false, errors.New("another drain has begun meanwhile")
	case note.Back:
		// The last outing's steps come first.
		return false, nil
	case !t.ownOuting():
		return true, nil
	case t.stepUnderWay():
		return false, nil
	case note.Objection != nil && note.Objection.Outcome == StepPutOff:
		return true, t.putOff()
	case note.Objection != nil:
		return false, errors.New(note.Objection.Message + "; nothing was stopped")
	}
	if pending := t.pendingSteps(BeforeDrain); len(pending) > 0 {
		t.stepped = true
		t.startStep(pending[0])
		return false, nil
	}
	if t.mem.Steps.Passed = true; t.stepped {
		// What was checked before the steps may be long ago.
		t.then(slices.Concat([]gate{t.nomadBack, t.slotStillHeld}, t.drainChecks())...)
	}
	return true, nil
}

// putOff gives the slot back, and starts again after a pause. Only the step that asked for it runs again.
func (t *turn) putOff() error {
	note := &t.mem.Steps
	name, pause := note.Objection.Name, min(firstPutOffPause<<min(note.PutOffs, 10), lastPutOffPause)
	if t.putOffFor += pause; t.putOffFor > t.SlotWait {
		return fmt.Errorf("step %q has put the reboot off for as long as it may wait; nothing was stopped", name)
	}
	note.Done = slices.DeleteFunc(slices.Clone(note.Done), func(done string) bool { return done == name })
	note.Objection, note.PutOffs = nil, note.PutOffs+1
	t.told = fmt.Sprintf("waiting: step %q has put it off", name)
	paused := func() (bool, error) {
		t.e.waitsFor = t.told
		return t.ShuttingDown() || t.dueOrWake(t.e.since.Add(pause)), nil
	}
	t.e.gates, t.e.usesSlot = slices.Concat(t.e.gates[:1], givingUp(paused, t.hostUp), t.rebootGates()), false
	return nil
}

// nomadBack waits until Nomad answers, with errors of any kind.
func (t *turn) nomadBack() (bool, error) {
	result, ok := t.ask(&t.e.asker, Action{Verb: ReadNode})
	switch {
	case result.Err == nil:
		return ok, nil
	case t.ShuttingDown() || t.now.At.Sub(t.e.since) >= nomadRestart:
		return false, fmt.Errorf("no answer from Nomad for %s: %w", t.now.At.Sub(t.e.since).Round(time.Second), result.Err)
	}
	t.pause(&t.e.asker, time.Second)
	return false, nil
}

// stepsBeforeReboot gives each step a fresh look at the node, and follows the last with a fresh verdict.
func (t *turn) stepsBeforeReboot() (bool, error) {
	if _, err := t.nodeClear(); err != nil {
		return false, err
	}
	switch note := &t.mem.Steps; {
	case t.record.Rechecks != "" || !t.ownOuting():
	case t.stepUnderWay():
		return false, nil
	case note.Objection != nil:
		return false, errors.New(note.Objection.Message)
	case len(t.pendingSteps(BeforeReboot)) > 0:
		t.then(t.nomadBack, t.unblocked, t.stillOut, t.stepBegun, t.stepsBeforeReboot)
	case note.Touched:
		t.then(t.nomadBack, t.stillOut, t.recheckBegun, t.nodeClear)
	}
	return true, nil
}

func (t *turn) stepBegun() (bool, error) {
	if _, err := t.nodeClear(); err != nil || t.resuming() {
		return false, err
	}
	if pending := t.pendingSteps(BeforeReboot); len(pending) > 0 {
		// The host may be another one afterwards, so it passes its checks even if it does not reboot.
		t.stepped, t.mem.Steps.Touched, t.mem.Return.Unchecked = true, true, true
		t.startStep(pending[0])
	}
	return true, nil
}

// recheckBegun drains the node again. There should be nothing to do, but only a verdict says so.
func (t *turn) recheckBegun() (bool, error) {
	if _, err := t.nodeClear(); err != nil || t.resuming() {
		return false, err
	}
	first := t.ID
	// No other ID has a zero.
	t.ID = "0" + first[1:]
	t.mem.Slot.DrainID = t.ID
	t.Say(notice(codeRecheck, "the steps are done; checking the node again"))
	t.begin(t.now.At, t.ID, t.e.ask.Terms)
	t.record.Rechecks = first
	t.saveRecord()
	return true, nil
}
