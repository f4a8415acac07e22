package agent

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
)

// shutDown returns how long the delay lock was kept, and the verdict on record by then.
func shutDown(t *testing.T, a *Agent, f *fake) (time.Duration, drain.Verdict) {
	t.Helper()
	began := time.Now()
	_ = f.with(func() { f.stopping = true })
	(<-f.holder).Shutdown(t.Context())
	drains := a.journal.Drains()
	if len(drains) != 1 || drains[0].State.Verdict == nil {
		t.Fatalf("the lock was released with these drains on record: %+v", drains)
	}
	return time.Since(began), *drains[0].State.Verdict
}

func TestTheLockIsKeptUntilTheVerdictAndTheIntentIsWrittenFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, f := startFake(t)
		_ = f.with(func() {
			f.onStartDrain = func() {
				if drains := a.journal.Drains(); len(drains) != 1 || !drains[0].State.Sent || a.journal.Memory().Return.DrainID == "" {
					t.Error("Nomad was asked before the journal had the drain and its return")
				}
			}
		})
		if held, verdict := shutDown(t, a, f); !verdict.Clear || held < 30*time.Second || held > time.Minute {
			t.Errorf("got %+v after %s; want clear, with the batch work given most of the minute", verdict, held)
		}
	})
}

func TestADrainGoesOnAfterAPanicInTheRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, f := startFake(t)
		_ = f.with(func() { f.panics = mostPanics - 1 })
		if held, verdict := shutDown(t, a, f); !verdict.Clear || held > time.Minute {
			t.Errorf("got %+v after %s; want clear within the timeout", verdict, held)
		}
		if _ = f.with(func() {}); f.panics > 0 {
			t.Error("the rules never panicked")
		}
	})
}

func TestRulesThatKeepPanickingLeaveTheShutdownToTheSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, f := startFake(t)
		_ = f.with(func() { f.panics = 1 << 30 })
		if held, verdict := shutDown(t, a, f); verdict.Clear || held > 10*time.Second {
			t.Errorf("got %+v after %s; want not clear, with time left for the sweep", verdict, held)
		}
	})
}

func TestAShutdownThatIsCalledOffUnheardIsUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, f := startFake(t)
		(<-f.holder).Shutdown(t.Context())
		time.Sleep(5 * time.Second)
		if node, _ := f.ReadNode(t.Context()); !node.Eligible || node.Draining || a.journal.Memory().Return.DrainID != "" {
			t.Errorf("systemd shows no shutdown, but the node is %+v", node)
		}
	})
}

func TestACallThatWasGivenUpNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := startFake(t)
		a.post(func() { time.Sleep(time.Minute) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := a.Drain(ctx, control.DrainRequest{Terms: drain.Request{Shutdown: true}}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v from a loop that hangs", err)
		}
		if !a.Alive(t.Context()) || len(a.journal.Drains()) > 0 {
			t.Error("the loop began the drain after its caller had been told that it failed")
		}
	})
}

func TestACommandEndsAlthoughTheRulesKeepPanicking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, f := startFake(t)
		_ = f.with(func() { f.panics = 1 << 30 })
		ended := make(chan error, 1)
		go func() { _, err := a.Drain(t.Context(), control.DrainRequest{Detach: true}); ended <- err }()
		select {
		case err := <-ended:
			if err == nil {
				t.Error("the command reports success")
			}
		case <-time.After(time.Minute):
			t.Error("the command still waits")
		}
	})
}
