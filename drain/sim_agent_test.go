package drain_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// agent drives the machine as the real one does, with its journal in memory.
type agent struct {
	machine  *drain.Machine
	settings drain.Settings
	advisory bool
	wake     drain.Instant

	state      *drain.State
	events     []drain.Event
	remembered map[string]drain.Alloc
	drains     int

	steps int
	// crashAt is the step at which it dies, before or after the journal's write.
	crashAt      int
	crashWritten bool
	downtime     time.Duration
	// asked counts the calls that Nomad's servers have to answer.
	asked int

	// These break the rules on purpose, from outside.
	tamperResult func(*drain.Result)
	tamperSource func(*drain.Source)
	tamperWork   func(*world, *drain.Work)
}

func (w *world) draining() bool { return w.state != nil && w.state.Verdict == nil }

func (w *world) startAgent() {
	var remembered []drain.Alloc
	for _, id := range slices.Sorted(maps.Keys(w.remembered)) {
		remembered = append(remembered, w.remembered[id])
	}
	w.machine = drain.New(w.now, w.settings, w.sources(), remembered)
	w.machine.Refresh(w.now)
	if w.draining() || (w.state != nil && w.eligibleAt < w.verdictAt && w.state.Verdict.Outcome != drain.OutcomeRefused) {
		w.machine.Restore(w.now, *w.state, w.events)
	}
	w.startedAt, w.watchedAt[true], w.watchedAt[false] = w.now, w.now, w.now
	w.publish(true)
	w.publish(false)
	w.step()
}

func (w *world) crash() {
	w.logf("agent crashes")
	w.machine, w.crashedAt = nil, w.now
}

// request asks for a drain, and again after a crash until the journal has it.
func (w *world) request(request drain.Request) {
	if w.machine != nil {
		w.machine.Begin(w.now, fmt.Sprintf("d%d", w.drains+1), request)
		if w.stepWith(func() { w.noteRequest(request) }) {
			return
		}
	}
	w.after(time.Second, func() { w.request(request) })
}

func (w *world) finish(result drain.Result) {
	if w.tamperResult != nil {
		w.tamperResult(&result)
	}
	w.noteResult(result)
	w.machine.Finish(w.now, result)
	w.step()
}

func (w *world) step() { w.stepWith(func() {}) }

// stepWith reports whether the step reached the journal.
func (w *world) stepWith(written func()) bool {
	work := w.machine.Step(w.now)
	if w.tamperWork != nil {
		w.tamperWork(w, &work)
	}
	w.steps++
	crashes := w.steps == w.crashAt
	if !crashes || w.crashWritten {
		written()
		w.journal(work)
	}
	if crashes {
		w.crash()
		w.after(w.downtime, w.startAgent)
		return w.crashWritten
	}
	w.wake = work.Wake
	w.checkPace(work)
	w.checkStanding()
	for _, action := range work.Actions {
		w.logAction(action)
		w.checkAction(action)
		if !slices.Contains([]string{"directories", "docker", "podman", "processes"}, action.Source) {
			w.asked++
		}
		w.call(action)
	}
	return true
}

func (w *world) journal(work drain.Work) {
	if work.State != nil {
		if w.state == nil || w.state.ID != work.State.ID {
			w.drains, w.events = w.drains+1, nil
		}
		w.state = work.State
	}
	for _, a := range work.Remember {
		w.remembered[a.ID] = a
		w.find(a.ID).everRead = w.find(a.ID).everRead || !a.Stranger()
	}
	for _, id := range work.Forget {
		delete(w.remembered, id)
	}
	for _, event := range work.Events {
		w.logEvent(event)
		w.checkEvent(event)
		if event.Drain != "" {
			w.events = append(w.events, event)
		}
	}
}

func (w *world) logEvent(event drain.Event) {
	if !w.recording || (w.terse && event.Kind == drain.KindConfirmed && event.Confirmation != drain.Reported) {
		return
	}
	kind, text := strings.TrimSuffix(string(event.Kind)+"/"+event.Code, "/"), event.Message
	if event.Alloc != nil {
		text = event.Alloc.String() + ": " + text
	}
	w.logf("[%s] %s", kind, text)
	if event.Verdict != nil {
		w.logOutstanding(event.Verdict.Outstanding)
	}
}

func (w *world) logOutstanding(items []drain.Outstanding) {
	for _, item := range items {
		who := "the node"
		if item.Alloc != nil {
			who = item.Alloc.String()
		}
		w.logf("  %s, %s (%s): %s", who, item.State, item.Source, item.What)
	}
}

// logAction shows the actions that change something.
func (w *world) logAction(action drain.Action) {
	switch order := action.Order; action.Verb {
	case drain.StartDrain:
		if order.Fence {
			w.logf("=> make-ineligible")
			return
		}
		deadline := order.Deadline.Round(100 * time.Millisecond).String()
		if order.Deadline < 0 {
			deadline = "force"
		}
		w.logf("=> start-drain deadline=%s ignore-system=%t mark=%q", deadline, order.IgnoreSystem, order.Mark)
	case drain.Kill:
		w.logf("=> kill %s of %s through Nomad", action.Task, action.Alloc.ID)
	case drain.EndDrain:
		w.logf("=> end-drain")
	case drain.Clear:
		if kills(action) {
			w.logf("=> kill %s at %s", action.Leftover.ID, action.Source)
		} else {
			w.logf("=> clear %s at %s", action.Leftover.ID, action.Source)
		}
	case drain.Stop, drain.Evaluate:
		if action.SkipDelay {
			w.logf("=> stop %s without its delay", action.Alloc.ID)
		} else {
			w.logf("=> %s %s", action.Verb, action.Alloc.ID)
		}
	case drain.Read, drain.Watch, drain.Ask, drain.Inquire, drain.Foresee:
	}
}
