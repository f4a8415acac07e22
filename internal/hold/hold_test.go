package hold

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

// world stands in for systemd, the clock and the agent, and records what is done to them.
type world struct {
	port.Systemd
	port.Clock
	began time.Time
	boot  string
	did   []string

	stopping    bool
	slowAnswers int
	unit        func(since time.Duration) port.Unit

	silent, locked, stuckTask bool
	outcome                   drain.Outcome
}

func (w *world) hook() Hook {
	w.began = time.Now()
	return Hook{Systemd: w, Clock: w, Log: hclog.NewNullLogger()}
}

func (w *world) do(what string) error { w.did = append(w.did, what); return nil }

func (w *world) Now() drain.Instant                            { return drain.Instant(time.Since(w.began)) }
func (w *world) Boot() string                                  { return w.boot }
func (w *world) BootEnds() error                               { return w.do("end boot") }
func (w *world) ExtendTimeout(context.Context)                 {}
func (w *world) Kill(_ context.Context, unit string) error     { return w.do("kill " + unit) }
func (w *world) KillMain(_ context.Context, unit string) error { return w.do("kill main " + unit) }
func (w *world) Connect(context.Context) error                 { return nil }
func (w *world) Own() bool                                     { return false }

func (w *world) Stopping(context.Context) (bool, error) {
	if w.slowAnswers--; w.slowAnswers >= 0 {
		return false, context.DeadlineExceeded
	}
	return w.stopping, nil
}

func (w *world) Inspect(context.Context, string) (port.Unit, error) {
	return w.unit(time.Since(w.began)), nil
}

func (w *world) Start(usurp bool) error {
	if w.silent = false; usurp {
		return w.do("usurp")
	} else if w.locked {
		return ErrLocked
	}
	return w.do("start")
}

func (w *world) Drain(context.Context) (drain.Event, error) {
	if w.silent {
		return drain.Event{}, errors.New("silent")
	}
	return drain.Event{Verdict: &drain.Verdict{Outcome: w.outcome}}, nil
}

func (w *world) Rows(context.Context) ([]drain.Row, error) {
	return []drain.Row{{Stopping: w.stuckTask}}, nil
}

func TestAHookRunsOnlyInAShutdownAndAlwaysLetsGo(t *testing.T) {
	for name, c := range map[string]struct {
		world
		held time.Duration
	}{
		"a restart":        {world{}, 0},
		"a shutdown":       {world{stopping: true}, time.Minute + slack},
		"a slow manager":   {world{stopping: true, slowAnswers: 2}, time.Minute + slack},
		"a silent manager": {world{stopping: true, slowAnswers: 3}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := c.hook().DuringShutdown(t.Context(), func() time.Duration { return time.Minute }, func(context.Context) error {
				<-t.Context().Done()
				return nil
			})
			if held := time.Since(c.began); held != c.held || (err != nil) != (held > 0) || (len(c.did) > 0) != (held > 0) {
				t.Errorf("%s: held for %s, did %v, and got %v", name, held, c.did, err)
			}
		})
	}
}

func TestTheHoldKillsOnlyWhatIsInTheShutdownsWay(t *testing.T) {
	for name, c := range map[string]struct {
		world
		want string
	}{
		"a working agent":          {world{stuckTask: true}, ""},
		"a silent agent":           {world{silent: true}, "kill drainhold.service, start"},
		"an agent that cannot die": {world{silent: true, locked: true}, "kill drainhold.service, usurp"},
		"out of time":              {world{outcome: drain.OutcomeTimedOut}, ""},
		"out of time, with a stop": {world{outcome: drain.OutcomeTimedOut, stuckTask: true}, "kill main nomad.service"},
	} {
		synctest.Test(t, func(t *testing.T) {
			verdict, err := c.hook().Hold(t.Context(), &c.world, "nomad.service")
			if did := strings.Join(c.did, ", "); verdict == nil || did != c.want || time.Since(c.began) > killWait+lockRetry {
				t.Errorf("%s: did %q in %s, and got %v, %v", name, did, time.Since(c.began), verdict, err)
			}
		})
	}
}

func TestTheHooksShareOneClockWithoutAJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, clock := &world{began: time.Now(), boot: "first"}, CopyBeside(filepath.Join(t.TempDir(), "run", "agent.sock"))
		clock.TimeLeft(w, time.Minute, 0)
		time.Sleep(10 * time.Second)
		if left := clock.TimeLeft(w, time.Hour, 0); left != 50*time.Second {
			t.Errorf("the second hook got %s", left)
		}
		if w.boot = "second"; clock.TimeLeft(w, time.Hour, 0) != time.Hour {
			t.Error("another boot's clock was used")
		}
		if w.boot = "third"; clock.TimeLeft(w, time.Hour, time.Minute) != time.Minute || clock.Read().CloudLimit == 0 {
			t.Error("the cloud's limit does not bind")
		}
	})
}

func TestACommandWaitsOnlyForAServiceThatIsOnItsWay(t *testing.T) {
	for unit, want := range map[port.Unit]time.Duration{
		{State: "inactive"}: 0, {State: "failed"}: 0,
		{State: "inactive", Queued: true}: ServiceWait, {State: "activating"}: ServiceWait,
		{State: "deactivating"}: ServiceWait, {State: "active", MainPID: 7}: ServiceWait,
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{began: time.Now(), unit: func(time.Duration) port.Unit { return unit }}
			pid := Service{w}.Await(t.Context(), func() bool { return false })
			if waited := time.Since(w.began).Truncate(time.Second); waited != want || pid != unit.MainPID {
				t.Errorf("%+v: waited %s, for process %d", unit, waited, pid)
			}
		})
	}
}

func TestACommandMakesWayOnlyForANewProcessOfTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{began: time.Now(), unit: func(since time.Duration) port.Unit {
			return port.Unit{MainPID: []uint32{7, 0, 8}[since/time.Minute]}
		}}
		if !(Service{w}).Starts(t.Context(), 7) || time.Since(w.began) != 2*time.Minute {
			t.Errorf("it made way after %s", time.Since(w.began))
		}
	})
}
