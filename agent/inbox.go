package agent

import (
	"context"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/life"
)

// post has the loop run a function, and does not wait for it.
func (a *Agent) post(do func()) {
	select {
	case a.inbox <- do:
	case <-a.ctx.Done():
	}
}

// say records an event from any goroutine but the loop.
func (a *Agent) say(event drain.Event) { a.post(func() { a.life.Say(event) }) }

// call has the loop run a function. After an error that function has had no
// effect, and never will.
func (a *Agent) call(ctx context.Context, do func()) error {
	var claim sync.Once
	done, outcome := make(chan struct{}), errPanic
	run := func() {
		claim.Do(func() {
			defer close(done)
			do()
			outcome = nil
		})
	}
	for inbox := a.inbox; ; inbox = nil {
		var err error
		select {
		case inbox <- run:
			continue
		case <-done:
			return outcome
		case <-ctx.Done():
			err = ctx.Err()
		case <-a.ctx.Done():
			err = control.ErrGone
		}
		claim.Do(func() { outcome = err })
		return outcome
	}
}

// change is call for a function whose effect must be in the journal before the caller goes on.
func (a *Agent) change(ctx context.Context, do func()) error {
	return a.call(ctx, func() { do(); a.step() })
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

// run sees an errand through. If the context ends, it is withdrawn, and its undoing is waited for.
func (a *Agent) run(ctx context.Context, start func() *life.Errand) (life.Errand, error) {
	var machine *life.Machine
	var errand *life.Errand
	var lifeCtx context.Context
	if err := a.call(ctx, func() { machine, lifeCtx, errand = a.life, a.lifeCtx, start() }); err != nil {
		return life.Errand{}, err
	}
	defer context.AfterFunc(ctx, func() { a.post(func() { machine.Withdraw(errand) }) })()
	// The loop goes on changing an errand that is detached.
	var seen life.Errand
	switch err := a.await(lifeCtx, func() bool { seen = *errand; return errand.Done || errand.Detached }); {
	case a.ctx.Err() != nil:
		return life.Errand{}, control.ErrGone
	case err != nil:
		return life.Errand{}, life.GaveUp(errPanic.Error())
	}
	return seen, seen.Err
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
