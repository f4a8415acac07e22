package drain_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

var onlySeed = flag.Uint64("seed", 0, "simulate only this seed, and print its transcript")

const second = time.Second

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func newJob(name string, kind drain.JobType) *job {
	return &job{
		spec: drain.Alloc{
			Namespace: "default", Job: name, Group: "g", Type: kind, Priority: 50, MaxParallel: 1, MinHealthy: 2 * second,
			Tasks: []drain.Task{{Name: "main", Driver: "docker", KillTimeout: 5 * second}},
		},
		exits: 300 * time.Millisecond, unpublish: 500 * time.Millisecond, leaks: map[string]bool{},
	}
}

// submit runs a job with some allocations here and some on other nodes.
func (w *world) submit(j *job, here, elsewhere int) {
	j.spec.Count = here + elsewhere
	if j.poststop > 0 {
		j.spec.Tasks = append(j.spec.Tasks, drain.Task{Name: "after", Driver: j.spec.Tasks[0].Driver, Poststop: true})
	}
	if j.balanced {
		j.spec.Addresses = []string{"192.0.2.1:80"}
	}
	for i := range elsewhere {
		j.elsewhere = append(j.elsewhere, &drain.Member{ID: fmt.Sprint("e", i), Live: true, Healthy: true})
	}
	w.jobs = append(w.jobs, j)
	for range here {
		w.place(j)
	}
}

func (w *world) submitRandomJob() {
	kind := pick(w, drain.Service, drain.Service, drain.Service, drain.Batch, drain.Sysbatch, drain.System, drain.System)
	j := newJob(pick(w, "web", "api", "db")+fmt.Sprint(len(w.jobs)/3), kind)
	spec, main := &j.spec, &j.spec.Tasks[0]
	spec.Namespace, spec.Priority = []string{"default", "team", "ops"}[len(w.jobs)%3], pick(w, 20, 50, 90)
	spec.MaxParallel, spec.MinHealthy = pick(w, 1, 1, 2), pick(w, second, 10*second)
	spec.Plugin = !j.batch() && w.chance(0.15)
	spec.NomadServices, spec.ConsulServices, spec.MigratesDisk = w.chance(0.3), w.chance(0.3), w.chance(0.1)
	if w.chance(0.2) {
		spec.Volumes = []string{"data"}
	}
	main.Driver, main.ShutdownDelay = pick(w, "docker", "exec"), pick(w, 0, 0, 3*second)
	j.exits, j.runs, j.poststop = w.between(0, 6*second), w.between(0, 25*second), pick(w, 0, 0, 0, 3*second)
	if w.chance(0.2) {
		main.ShutdownDelay, main.KillTimeout, j.exits = pick(w, 0, 0, 40*second), pick(w, 5*second, 30*second), w.between(0, 40*second)
	}
	j.stuck, j.noRoom, j.unhealthy, j.balanced = w.chance(0.05), w.chance(0.1), w.chance(0.1), w.chance(0.15)
	j.fails, j.staged = w.chance(0.15), len(spec.Volumes) > 0 && w.chance(0.3)
	j.pulls, j.fetches = pick(w, 0, 0, 0, w.between(0, 25*second)), pick(w, 0, w.between(0, 25*second))
	leaky := pick(w, 0.1, 0.1, 0.1, 0.6)
	for _, source := range []string{"docker", "processes", "registry", "consul", "csi", "balancer"} {
		j.leaks[source] = w.chance(leaky)
	}
	if w.settings.KeepUnmovable {
		w.tie(j)
	}
	if kind == drain.Service {
		w.submit(j, 1+w.random.IntN(3), w.random.IntN(3))
	} else {
		w.submit(j, 1, 0)
	}
}

func (w *world) randomRequest() drain.Request {
	request := pick(w,
		drain.Request{Deadline: w.between(second, 40*second)},
		drain.Request{Timeout: w.between(10*second, 90*second)},
		drain.Request{Deadline: w.between(second, 30*second), Timeout: w.between(30*second, 60*second)},
		drain.Request{Force: true},
		drain.Request{NoDeadline: true, Timeout: 90 * second},
		drain.Request{Shutdown: true, Timeout: w.between(20*second, 120*second)},
		drain.Request{CloudLimit: true, Shutdown: true, Timeout: pick(w, 30*second, 120*second)},
	)
	request.IgnoreSystem, request.WaitReplacements = !request.Shutdown && !request.CloudLimit && w.chance(0.2), w.chance(0.1)
	return request
}

func (w *world) randomOrder() drain.Order {
	return drain.Order{Deadline: pick(w, -1, 20*second, 45*second, 45*second, 3*time.Minute), IgnoreSystem: w.chance(0.3)}
}

// randomMishap does one thing that a drain has to live with.
func (w *world) randomMishap() {
	switch w.random.IntN(17) {
	case 0, 1, 2, 3:
		name := pick(w, "nomad", "nomad", "status", "directories", "docker", "processes", "registry", "consul", "csi", "balancer", "start-drain", "stop")
		state := pick(w, failing, hanging)
		if slices.Contains([]string{"docker", "processes", "consul", "csi"}, name) && w.chance(0.5) {
			state = doubting
		} else if name == "stop" && w.chance(0.5) {
			state = refusing
		}
		w.logf("%s is out (%d)", name, state)
		w.down[name] = state
		w.after(w.between(second, 20*second), func() { w.logf("%s is back", name); delete(w.down, name) })
	case 4, 5:
		w.logf("garbage is collected")
		w.collectGarbage()
	case 6:
		w.logf("indexes go back")
		w.rewindIndexes()
	case 7:
		w.skew = pick(w, -time.Hour, -2*time.Minute, -20*second, 20*second, time.Hour)
		w.logf("the wall clock is off by %s", w.skew)
	case 8:
		w.cutOff(pick(w, w.allocs...))
	case 14, 15:
		w.randomEnd()
	case 16:
		runtime := pick(w, "docker", "processes")
		w.logf("the client restarts without its driver for %s", runtime)
		for _, a := range w.allocs {
			if a.runtime() == runtime && a.job.serves == "" {
				w.giveUp(a)
			}
		}
	case 9:
		w.operatorCancels(w.chance(0.5))
	case 10:
		w.operatorDrains(w.randomOrder())
	case 11:
		if w.node.Eligible {
			w.logf("a new job is placed")
			before := len(w.allocs)
			w.submitRandomJob()
			for _, a := range w.allocs[before:] {
				a.latecomer = w.draining()
			}
		}
	case 12:
		a := pick(w, w.allocs...)
		w.logf("%s is disconnected", a.record.ID)
		w.disconnect(a)
	case 13:
		if request := w.randomRequest(); w.draining() {
			w.logf("another request: %+v", request)
			w.request(request)
		}
	}
}

// simulate runs one seed: a drain among faults, and if that does not end clear,
// another without them, which must.
func simulate(seed uint64, prepare func(*world)) *world {
	w := newWorld()
	w.random = rand.New(rand.NewPCG(seed, 0))
	w.symptoms = symptoms{w.chance(0.1), w.chance(0.1), w.chance(0.3), w.chance(0.1), w.chance(0.1), w.chance(0.2), w.chance(0.1)}
	w.settings.Seed, w.settings.CapacityWait, w.advisory = seed, pick(w, 0, 0, 10*second), w.chance(0.5)
	w.hidden, w.unprovable = pick(w, "", "", "", "", "", "", "", "team"), w.chance(0.1)
	w.crashAt, w.crashWritten, w.downtime = w.random.IntN(200), w.chance(0.5), w.between(0, 5*second)
	crowded := seed%3 == 2
	if crowded {
		w.crowd()
	}
	prepare(w)
	if seed%4 == 1 {
		w.growHistory()
	}
	for range 1 + w.random.IntN(4) {
		w.submitRandomJob()
	}
	if w.chance(0.15) {
		j := newJob("witness", drain.System)
		j.serves, j.spec.Priority, w.untraceable = pick(w, "consul", "balancer"), pick(w, 20, 50, 90), w.chance(0.3)
		w.submit(j, 1, 0)
	}
	w.diskFull, w.stopCosts = w.chance(0.1), pick(w, 0, 0, 0, 0, 4*second)
	w.logf("symptoms %+v, hidden %q, unprovable %t", w.symptoms, w.hidden, w.unprovable)
	// Some of the node's history may pass with no agent, or with an idle one.
	w.live(pick(w, 0, 0, 0, 30*second, 60*second))
	if w.chance(0.1) {
		w.logf("docker is dead")
		w.down["docker"] = failing
		w.after(w.between(second, 45*second), func() { delete(w.down, "docker") })
	}
	w.startAgent()
	w.live(pick(w, 6*second, 6*second, 100*second))

	w.flaky, w.calmAt = pick(w, 0, 0, 0.05, 0.3), w.now
	w.throttled, w.listTakes = pick(w, 0, 0, 0, 0.5), pick(w, 0, 0, 0, 0, 0, w.between(2*second, 15*second))
	mishaps := w.random.IntN(5)
	if crowded && w.chance(0.4) {
		w.flaky, w.throttled, w.listTakes, mishaps = 0, 0, 0, 0
	}
	for range mishaps {
		w.after(w.between(0, 20*second), w.randomMishap)
	}
	if w.flaky > 0 || mishaps > 0 || w.throttled > 0 || w.listTakes > 0 || len(w.down) > 0 {
		w.calmAt = w.now.Add(40*second + callsDie)
	}
	for range 20 {
		w.after(w.between(0, 40*second), w.probe)
	}
	request := w.randomRequest()
	if crowded {
		request = w.goingDown(request)
	}
	if w.chance(0.15) {
		if w.chance(0.3) {
			request = drain.Request{Monitor: true}
		}
		w.skew = pick(w, 0, 0, -2*time.Minute, time.Hour)
		w.operatorDrains(w.randomOrder())
	}
	flaky := w.flaky
	w.after(30*second, func() { w.flaky, w.throttled, w.listTakes = min(flaky, 1e-12), 0, 0 })
	w.drainToVerdict(request)
	w.run(w.calmAt.Sub(w.now), nil)
	// A late request has begun a second drain.
	if w.draining() {
		w.run(3*time.Hour, func() bool { return !w.draining() })
	}
	if w.broken != "" || w.beyondProof() {
		return w
	}
	w.awaitPassingCheck()
	if w.broken != "" || (w.state.Verdict.Clear && w.chance(0.8)) {
		return w
	}

	w.hidden, w.unprovable, w.skew = "", false, 0
	w.drainToVerdict(drain.Request{Deadline: 20 * second, Timeout: 5 * time.Minute})
	if w.broken == "" && !w.state.Verdict.Clear && !w.beyondProof() {
		w.fail("stuck", "not clear although the faults have ended")
	}
	return w
}

// awaitPassingCheck requires that a node which is truly empty is called clear without a drain.
func (w *world) awaitPassingCheck() {
	if w.node.Eligible || w.node.Draining || w.draining() || w.hidden != "" || w.unprovable || w.remains(false, everything) != "" {
		return
	}
	passes := func() bool { return w.machine != nil && w.drained().Level == api.CheckPassing }
	if w.run(2*time.Minute, passes); !passes() && w.machine != nil {
		w.fail("stuck", "the node is empty, but: %s", w.drained())
	}
}

// live lets time pass in which jobs are stopped and records collected.
func (w *world) live(period time.Duration) {
	for range period / (20 * second) {
		w.after(w.between(0, period), w.randomEnd)
	}
	w.run(period, nil)
}

// randomEnd stops an allocation's job, and soon collects what the servers let go.
func (w *world) randomEnd() {
	if a := pick(w, w.allocs...); a.wanted() && a.job.serves == "" && (!a.job.stuck || w.draining()) {
		w.logf("%s is stopped by its owner", a.record.ID)
		w.unwant(a)
	}
	w.after(w.between(0, 5*second), w.collectGarbage)
}

// cutOff has the servers give an allocation up. Its client is back in touch, but
// slow to hear of that.
func (w *world) cutOff(a *alloc) {
	if !a.wanted() {
		return
	}
	w.logf("%s is lost", a.record.ID)
	w.lose(a)
	w.after(w.between(0, 40*second), func() { w.stopTasks(a) })
}

func (w *world) drainToVerdict(request drain.Request) {
	w.logf("request: %+v", request)
	before := w.drains
	if w.draining() {
		before--
	}
	w.request(request)
	ended := func() bool { return w.drains > before && !w.draining() }
	if w.run(3*time.Hour, ended); !ended() {
		w.fail("stuck", "no verdict")
	}
}

// seedScale is raised under `make test-all`.
var seedScale uint64 = 1

// seeds scales a number of runs. The race detector slows the rules tenfold, and
// they have no goroutine for it to watch.
func seeds(usual uint64) uint64 {
	usual *= seedScale
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return max(usual/8, 1)
	}
	return usual
}

func mustHold(t *testing.T, seed uint64, prepare func(*world)) *world {
	t.Helper()
	w := simulate(seed, prepare)
	if w.broken != "" {
		again := simulate(seed, func(w *world) { prepare(w); w.recording = true })
		t.Fatalf("seed %d: %s\n%s", seed, w.broken, strings.Join(again.lines, "\n"))
	}
	return w
}

func TestSimulatedDrainsKeepTheSafetyRules(t *testing.T) {
	if *onlySeed != 0 {
		t.Log("\n" + strings.Join(mustHold(t, *onlySeed, func(w *world) { w.recording = true }).lines, "\n"))
		return
	}
	const shards = 2
	each := seeds(2000) / shards
	for shard := range uint64(shards) {
		first, last := shard*each+1, (shard+1)*each
		t.Run(fmt.Sprintf("seeds %d to %d", first, last), func(t *testing.T) {
			t.Parallel()
			for seed := first; seed <= last; seed++ {
				mustHold(t, seed, func(*world) {})
			}
		})
	}
}

func TestACrashAtEveryStepKeepsTheSafetyRules(t *testing.T) {
	t.Parallel()
	for seed := range seeds(2) {
		steps := mustHold(t, seed, func(w *world) { w.crashAt = 0 }).steps
		for step := range min(steps, 300) {
			for _, written := range []bool{false, true} {
				mustHold(t, seed, func(w *world) { w.crashAt, w.crashWritten = step+1, written })
			}
		}
	}
}

func TestASeedAlwaysGivesTheSameTranscript(t *testing.T) {
	t.Parallel()
	record := func(w *world) { w.recording = true }
	for seed := range seeds(40) {
		if !slices.Equal(simulate(seed, record).lines, simulate(seed, record).lines) {
			t.Fatalf("seed %d gave two transcripts", seed)
		}
	}
}

func TestTheSimulatorCatchesBrokenRules(t *testing.T) {
	t.Parallel()
	// inject adds an action on the first allocation that fits, in each step of a drain.
	inject := func(verb drain.Verb, fits func(*alloc) bool) func(*world, *drain.Work) {
		return func(w *world, work *drain.Work) {
			if i := slices.IndexFunc(w.allocs, fits); i >= 0 && w.draining() && w.state.Begun && len(work.Events) > 0 {
				work.Actions = append(work.Actions, drain.Action{Verb: verb, Alloc: w.allocs[i].record, Timeout: second})
			}
		}
	}
	finished := func(a *alloc) bool { return a.job.batch() && a.record.Status == drain.Complete }
	for _, c := range []struct {
		name, rule string
		result     func(*drain.Result)
		work       func(*world, *drain.Work)
		source     func(*drain.Source)
	}{
		{name: "an allocation is over once the servers are done with it", rule: "false c", result: func(r *drain.Result) {
			if r.Action.Source == "nomad" {
				r.Findings = drain.Findings{}
			}
		}},
		{name: "a client that gave an allocation up is waited for", rule: "stuck", source: func(s *drain.Source) { s.Runner = false }},
		{name: "Docker need answer only for known allocations", rule: "false c", source: func(s *drain.Source) {
			if s.Name == "docker" {
				s.Covers = func(a drain.Alloc) bool { return a.UsesDriver("docker") }
			}
		}},
		{name: "what the servers have collected is forgotten", rule: "false c", work: func(w *world, work *drain.Work) {
			for _, a := range w.allocs {
				if a.collected && !a.dir {
					work.Forget = append(work.Forget, a.record.ID)
				}
			}
		}},
		{name: "a witness's own job is stopped like any other", rule: "stuck", source: func(s *drain.Source) { s.ServedBy = nil }},
		{name: "a disk's loss is not told", rule: "silent loss", result: func(r *drain.Result) { r.Findings.Losses = nil }},
		{name: "the deadline leaves more time than the stages need", rule: "pacing outrun", work: func(w *world, work *drain.Work) {
			for i, action := range work.Actions {
				if len(w.derived) > 0 && action.Order.Deadline > 5*second {
					work.Actions[i].Order.Deadline -= 5 * second
				}
			}
		}},
		{name: "every forecast says that there is room", rule: "worse than nothing", result: func(r *drain.Result) { r.Group.Room = drain.Room{} }},
		{name: "a fence is sent as a drain", rule: "worse than nothing", work: func(_ *world, work *drain.Work) {
			for i, action := range work.Actions {
				if action.Order.Fence {
					work.Actions[i].Order = drain.Order{Deadline: time.Hour, IgnoreSystem: true, Mark: "d1"}
				}
			}
			work.Actions = slices.DeleteFunc(work.Actions, func(a drain.Action) bool { return a.Verb == drain.EndDrain })
		}},
		{name: "a slow client's progress is not seen", rule: "slow stop taken over", work: func(w *world, work *drain.Work) {
			if i := slices.IndexFunc(w.allocs, w.onlySlow); i >= 0 {
				work.Actions = append(work.Actions, drain.Action{Verb: drain.Clear, Alloc: w.allocs[i].record, Leftover: drain.Leftover{Task: "main"}})
			}
		}},
		{name: "a leftover is killed without a cloud's limit", rule: "killed", work: func(_ *world, work *drain.Work) {
			for i, action := range work.Actions {
				if action.Verb == drain.Clear && action.Leftover.Task == "main" {
					work.Actions[i].Alloc.Tasks = []drain.Task{{Name: "main", KillSignal: "SIGKILL"}}
				}
			}
		}},
		{name: "every stop skips its delay", rule: "delay cut", work: func(_ *world, work *drain.Work) {
			for i, action := range work.Actions {
				work.Actions[i].SkipDelay = action.Verb == drain.Stop
			}
		}},
		{name: "a heavy list's records are not read again before a stop", rule: "finished batch touched", result: func(r *drain.Result) {
			if r.View.Part != nil {
				r.View.Part.Allocs = nil
			}
		}},
		{name: "a doubt reads as gone", rule: "false c", result: func(r *drain.Result) { r.Findings.Doubts = nil }},
		{name: "an error reads as gone", rule: "false c", result: func(r *drain.Result) {
			if r.Action.Verb == drain.Ask {
				r.Err = nil
			}
		}},
		{name: "whatever the list lacks is over", rule: "wanted allocation touched", result: func(r *drain.Result) {
			if r.View.List != nil {
				r.View.List.Whole = true
			} else if r.Action.Source == "nomad" {
				r.Findings = drain.Findings{}
			}
		}},
		{name: "a finished batch allocation is stopped", rule: "finished batch touched", work: inject(drain.Stop, finished)},
		{name: "a batch job is evaluated", rule: "finished batch touched", work: inject(drain.Evaluate, finished)},
		{name: "system jobs go first", rule: "stages out of order", work: inject(drain.Stop, func(a *alloc) bool {
			return a.wanted() && a.record.Type == drain.System
		})},
		{name: "every replacement reads as healthy", rule: "pacing outrun", result: func(r *drain.Result) {
			for i := range r.Group.Members {
				r.Group.Members[i].Healthy = true
			}
		}},
		{name: "a cancelled drain is sent again", rule: "cancelled drain fought", work: func(w *world, work *drain.Work) {
			if work.State != nil && work.State.Verdict != nil && work.State.Verdict.Outcome == drain.OutcomeCancelled {
				work.Actions = append(work.Actions, drain.Action{Verb: drain.StartDrain, Timeout: second})
			}
		}},
		{name: "a line follows the verdict", rule: "verdict last", work: func(_ *world, work *drain.Work) {
			if work.State != nil && work.State.Verdict != nil {
				work.Events = append(work.Events, drain.Event{Drain: work.State.ID})
			}
		}},
		{name: "stalls are not cured", rule: "stuck", work: func(_ *world, work *drain.Work) {
			work.Actions = slices.DeleteFunc(work.Actions, func(a drain.Action) bool { return a.Verb == drain.Inquire })
		}},
		{name: "the timeout is swallowed", rule: "timeout overrun", work: func(_ *world, work *drain.Work) {
			if work.State != nil && work.State.Verdict != nil && work.State.Verdict.Outcome == drain.OutcomeTimedOut {
				work.State = nil
			}
		}},
		{name: "wake-ups come late", rule: "missed wake-up", work: func(_ *world, work *drain.Work) { work.Wake = work.Wake.Add(second) }},
		{name: "it wakes without pause", rule: "spin", work: func(w *world, work *drain.Work) { work.Wake = w.now + 1 }},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(5000) {
				if w := simulate(seed, func(w *world) { w.tamperResult, w.tamperWork, w.tamperSource = c.result, c.work, c.source }); strings.HasPrefix(w.broken, c.rule) {
					t.Logf("seed %d: %s", seed, w.broken)
					return
				}
			}
			t.Fatalf("no seed broke the rule %q", c.rule)
		})
	}
}
