package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

const (
	// outage outlasts a stage, so that a clear which ignored the fault would come before its end.
	outage = 4 * time.Second
	// longTimeout covers a Nomad client that waits up to a minute before it tries its server again.
	longTimeout = 3 * time.Minute
	// shortTimeout is for faults that stall the drain until its verdict.
	shortTimeout = 20 * time.Second
	// lateness is the command's grace for its agent's verdict, and its start on a loaded machine.
	lateness = 5 * time.Second
)

// start is the moment before the drain.
const start drain.Stage = "start"

// cell is one fault in one stage.
type cell struct {
	fault
	stage drain.Stage
}

func (c cell) String() string { return fmt.Sprintf("%s in %s", c.name, c.stage) }

// trial is one run of a cell.
type trial struct {
	*rig
	cell
	allocs   []string
	began    time.Time
	follower *lab.Process
	heal     func()
	// healing is when the fault began to end.
	healing time.Time
	failed  bool
}

func (t *trial) failf(format string, args ...any) {
	t.Helper()
	t.failed = true
	t.Errorf("%s: %s", t.cell, fmt.Sprintf(format, args...))
}

func (r *rig) run(c cell) {
	r.Helper()
	// On a loaded machine a short timeout can end a drain before the stage that is aimed at.
	for timeout := shortTimeout; ; timeout *= 2 {
		if !c.stalls {
			timeout = longTimeout
		}
		t := &trial{rig: r, cell: c, allocs: r.refill(), heal: func() {}}
		if c.stage == drain.Plugins && r.csi == nil {
			r.startCSI()
			t.allocs = r.refill()
		}
		if t.run(timeout) {
			return
		} else if !c.stalls || timeout > longTimeout {
			t.failf("the drain ended before that stage")
			return
		}
	}
}

func (t *trial) run(timeout time.Duration) (hit bool) {
	t.began = time.Now()
	hit = t.strike(timeout)
	for end := time.Now().Add(outage); t.follower.Running() && (t.lasts || time.Now().Before(end)); time.Sleep(time.Millisecond) {
		if time.Since(t.began) > timeout+time.Minute {
			t.Fatalf("%s: the command does not end\n%s", t.cell, t.follower.Stdout())
		}
	}
	if t.follower.Running() {
		t.heal()
	}
	result := t.follower.Wait()
	shown := observer.ParseTimeline(t.Lab, result.Stdout)
	t.checkVerdict(result, shown)
	t.heal()
	if result.Took() > timeout+lateness {
		t.failf("it took %s, with a timeout of %s", result.Took(), timeout)
	}
	if result.ExitCode != 0 {
		if !t.stalls {
			t.failf("the node did not become clear")
		}
		again := t.node.Drainhold("drain", "-json", "-force", "-timeout", longTimeout.String())
		t.checkVerdict(again, observer.ParseTimeline(t.Lab, again.Stdout))
		again.WantExit(0)
	}
	t.checkEvents(shown)
	t.checkTasks()
	for _, what := range t.touched(t.began, t.killsContainers) {
		t.failf("a bystander was touched: %s", what)
	}
	t.Logf("%s: hit %t, %s in %.1f s of %s", t.cell, hit, shown.Last().Code, result.Took().Seconds(), timeout)
	if t.failed {
		t.Logf("%s%s", shown, result.Stderr)
	}
	return hit
}

// strike starts the drain and causes the fault. It reports whether the stage came.
func (t *trial) strike(timeout time.Duration) bool {
	cause := func() {
		mend := t.cause(t.rig)
		t.heal = sync.OnceFunc(func() {
			t.healing = time.Now()
			mend()
		})
	}
	if t.stage == start {
		cause()
	}
	// A copy, because the gate reads the log while the fault may restart the agent.
	agent, logged := *t.agent, len(t.agent.Stderr())
	logs := func(text string) func() bool {
		return func() bool { return strings.Contains(agent.Stderr()[logged:], text) }
	}
	signalled := func(job string) func() bool {
		return func() bool {
			return slices.ContainsFunc(t.Events().Job(job).Kind(lab.Signalled), func(e lab.Event) bool { return e.Time.After(t.began) })
		}
	}
	reached := map[drain.Stage]func() bool{
		drain.Workloads: signalled("web"), drain.SystemJobs: signalled("logs"),
		drain.Plugins: logs("stage: CSI plugins"), drain.Verifying: logs("stage: final reads"),
	}[t.stage]
	if reached != nil {
		g := &gate{reached: reached, open: make(chan struct{})}
		t.gate.Store(g)
		defer close(g.open)
		defer t.gate.Store(nil)
	}
	t.follower = t.node.StartDrainhold("drain", "-json", "-force", "-timeout", timeout.String())
	if reached == nil {
		return true
	}
	for ; t.follower.Running() && time.Since(t.began) < timeout; time.Sleep(5 * time.Millisecond) {
		if reached() {
			cause()
			return true
		}
	}
	return false
}

// checkVerdict asks the sources at once, but those that the fault silences after its end.
func (t *trial) checkVerdict(result lab.Result, shown observer.Timeline) {
	t.Helper()
	verdict := shown.Last()
	if verdict.Verdict == nil || verdict.Verdict.Clear != (result.ExitCode == 0) {
		t.Fatalf("%s: exit %d, with this output:\n%s%s", t.cell, result.ExitCode, result.Stdout, result.Stderr)
	}
	if !verdict.Verdict.Clear {
		return
	}
	answering := slices.DeleteFunc(slices.Clone(observer.Sources), func(s observer.Source) bool { return slices.Contains(t.silences, s) })
	leftovers := t.observer.Leftovers(verdict.Time, answering...)
	t.heal()
	for _, leftover := range append(leftovers, t.observer.Leftovers(verdict.Time, t.silences...)...) {
		t.failf("false clear: %s", leftover)
	}
	// In the last stage the witness may have answered just before the fault. So may Consul
	// of a system job, which Nomad deregisters before the signal that sets the fault off.
	// The plugins have no services.
	answered := t.stage == drain.Verifying || (t.stage == drain.Plugins && slices.Equal(t.silences, []observer.Source{observer.Consul})) ||
		(t.stage == drain.SystemJobs && slices.Contains(t.silences, observer.Consul) && len(shown.Code("limited_evidence")) > 0)
	if t.blinds && !answered && verdict.Time.Before(t.healing) {
		t.failf("false clear: it came while the evidence could not be had")
	}
}

// checkEvents compares what the follower printed with what the webhook got.
func (t *trial) checkEvents(shown observer.Timeline) {
	t.Helper()
	id := shown.Last().Drain
	delivered := t.webhook.Await(shown[0].Seq, observer.VerdictOf(id)).Of(id)
	if shown.Last().Seq == 0 {
		// The command gave up on its agent, and made its own last line.
		shown = shown[:len(shown)-1]
		if len(shown) > len(delivered) || !shown.Equal(delivered[:len(shown)]) {
			t.failf("the follower's events are not the start of the webhook's:\n%s", delivered)
		}
	} else if !shown.Equal(delivered) {
		t.failf("the follower's events are not the webhook's:\n%s", delivered)
	}
	if delivered.Last().Verdict.Clear {
		for _, flaw := range delivered.Flaws(t.allocs...) {
			t.failf("an event is %s", flaw)
		}
	}
	if t.warns != "" && (t.stage == start || t.stage == drain.Workloads) && len(delivered.Code(t.warns)) == 0 {
		t.failf("no event has the code %s", t.warns)
	}
}

// checkTasks requires that a passing fault cost no task its clean exit or its turn.
func (t *trial) checkTasks() {
	t.Helper()
	if t.stalls || t.killsContainers {
		return
	}
	last := func(job string, kind lab.EventKind) time.Time {
		if events := t.Events().Job(job).Kind(kind); len(events) > 0 && events[len(events)-1].Time.After(t.began) {
			return events[len(events)-1].Time
		}
		t.failf("%s has not %s", job, kind)
		return time.Time{}
	}
	last("logs", lab.Exited)
	for _, job := range []string{"web", "api"} {
		if last(job, lab.Exited).After(last("logs", lab.Signalled)) {
			t.failf("the system job was signalled before %s had exited", job)
		}
	}
}
