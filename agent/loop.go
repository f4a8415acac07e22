package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/text"
)

// longestSleep keeps the cached state young enough to show that the loop runs.
const longestSleep = 5 * time.Second

// loopState is touched only by the loop, and by Start before the loop runs.
type loopState struct {
	machine *drain.Machine
	// record is the newest drain, finished or not.
	record *journal.Record
	// drainCtx ends with the drain under way, and its requests with it.
	drainCtx context.Context
	endDrain context.CancelFunc
	wake     drain.Instant
	waiters  []func() bool
	// diskTroubleTold is the drain, if any, whose timeline says that the disk fails.
	diskTroubleTold *string
}

func (a *Agent) loop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case do := <-a.inbox:
			do()
			// One step serves all that has come in.
			for range len(a.inbox) {
				(<-a.inbox)()
			}
		case <-timer.C:
		case <-a.ctx.Done():
			return
		}
		a.step()
		timer.Reset(min(a.wake.Sub(bootclock.Now()), longestSleep))
	}
}

// post has the loop run a function, and does not wait for it.
func (a *Agent) post(do func()) {
	select {
	case a.inbox <- do:
	case <-a.ctx.Done():
	}
}

// call has the loop run a function. After an error that function has not run,
// and never will.
func (a *Agent) call(ctx context.Context, do func()) error {
	var claim sync.Once
	done := make(chan struct{})
	run := func() { claim.Do(func() { defer close(done); do() }) }
	inbox := a.inbox
	for {
		var err error
		select {
		case inbox <- run:
			inbox = nil
			continue
		case <-done:
			return nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-a.ctx.Done():
			err = control.ErrGone
		}
		ran := true
		claim.Do(func() { ran = false })
		if ran {
			return nil
		}
		return err
	}
}

// await waits until a condition holds. The loop tests it after each step.
func (a *Agent) await(ctx context.Context, holds func() bool) error {
	met := make(chan struct{})
	a.post(func() {
		a.waiters = append(a.waiters, func() bool {
			if ctx.Err() == nil && !holds() {
				return false
			}
			close(met)
			return true
		})
	})
	select {
	case <-met:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	case <-a.ctx.Done():
		return control.ErrGone
	}
}

// sleep fails if the context or the agent ends first.
func (a *Agent) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-a.ctx.Done():
		return control.ErrGone
	}
}

// step writes down what the rules decided, then shows it, and only then acts.
func (a *Agent) step() {
	a.noteDocker()
	work := a.machine.Step(bootclock.Now())
	a.wake = work.Wake
	change := journal.Change{Events: work.Events, Remember: work.Remember, Forget: work.Forget}
	if work.State != nil {
		a.recordState(*work.State, &change)
	}
	a.commit(change)
	for _, action := range work.Actions {
		a.launch(action)
	}
	a.reportDiskTrouble()
	a.refreshCache(work.State != nil)
	a.waiters = slices.DeleteFunc(a.waiters, func(over func() bool) bool { return over() })
}

// recordState adds a drain's new state to a change, with all that follows from it.
func (a *Agent) recordState(state drain.State, change *journal.Change) {
	if a.record == nil || a.record.State.ID != state.ID {
		first := max(0, slices.IndexFunc(change.Events, func(e drain.Event) bool { return e.Drain == state.ID }))
		a.record = &journal.Record{Boot: bootclock.BootID(), First: a.journal.Last() + 1 + uint64(first), StartedAt: time.Now().UTC()}
	}
	a.record.State = state
	if state.Verdict != nil {
		a.record.EndedAt = time.Now().UTC()
		a.endDrain()
	}
	change.Drains = append(change.Drains, *a.record)
	change.Notes = slices.Concat(change.Notes, a.returnNotes(*a.record), a.shutdownNotes(state), []journal.Note{inServiceKey.Delete()})
}

func (a *Agent) commit(change journal.Change) {
	a.journal.Commit(change)
	for _, event := range change.Events {
		logEvent(a.log, event)
	}
	if len(change.Events) > 0 {
		a.wrote.fire()
	}
}

// write records events from the loop. They become part of a drain under way.
func (a *Agent) write(events ...drain.Event) {
	if state, running := a.machine.Current(); running {
		for i := range events {
			events[i].Drain, events[i].Elapsed = state.ID, bootclock.Now().Sub(state.Started).Round(time.Millisecond).Seconds()
		}
	}
	a.commit(journal.Change{Events: events})
}

// emit records an event from any other goroutine.
func (a *Agent) emit(event drain.Event) { a.post(func() { a.write(event) }) }

func (a *Agent) reportDiskTrouble() {
	trouble := a.journal.Trouble()
	state, _ := a.machine.Current()
	switch a.problems.set(journalProblem, trouble); {
	case trouble == nil:
		a.diskTroubleTold = nil
	case a.diskTroubleTold == nil || (state.ID != "" && *a.diskTroubleTold != state.ID):
		a.diskTroubleTold = &state.ID
		a.write(warning("journal", text.Clean(trouble.Error())+"; going on without it, so a crash or a reboot would lose what happens now"))
	}
}

// signal wakes any number of waiters.
type signal struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that the next fire closes.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
