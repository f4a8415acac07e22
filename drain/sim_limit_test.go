package drain_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// This file holds the simulator's rules for time: latest starts, slow stops and a cloud's limit.

// strangerAllowance follows from Nomad's defaults, which are all that is known of a stranger.
const strangerAllowance = 11 * second

func (a *alloc) stopTime() time.Duration {
	return a.job.spec.Tasks[0].ShutdownDelay + a.job.spec.Tasks[0].KillTimeout
}

// ownAllowance is the manual's time for one stop.
func (a *alloc) ownAllowance() time.Duration {
	total := a.stopTime() + 2*second
	if a.job.workload() {
		total += 4 * second
	}
	if a.job.poststop > 0 {
		total += 10 * second
	}
	return total
}

// allowance is how long before the later stages an allocation's latest start may be.
func (w *world) allowance(a *alloc) time.Duration {
	var stop time.Duration
	if a.job.workload() && !a.latecomer {
		stop = a.ownAllowance()
	} else if w.state.StopsBy == 0 || slices.ContainsFunc(w.allocs, func(b *alloc) bool { return b.job.workload() }) {
		stop, _ = w.stageTimes()
	}
	if w.state.Request.CloudLimit && (len(a.record.Volumes) > 0 || a.job.poststop > 0) {
		stop += 23 * second
	}
	return max(stop, w.unstoppable())
}

// unstoppable is the allowance of the slowest work that only Nomad's deadline can end.
func (w *world) unstoppable() (longest time.Duration) {
	for _, a := range w.allocs {
		if a.collected || a.record.Namespace == w.hidden {
			longest = max(longest, strangerAllowance, a.ownAllowance())
		}
		if a.job.workload() && (w.stopRefused || (a.job.batch() && !w.settings.RerunBatch)) {
			longest = max(longest, a.ownAllowance()+23*second)
		}
	}
	return longest
}

// stageTimes gives each stage the time of its slowest stop.
func (w *world) stageTimes() (workloads, later time.Duration) {
	slowest := map[string]time.Duration{}
	for _, a := range w.allocs {
		stage := fmt.Sprint(a.record.Priority, a.job.serves)
		if a.record.Plugin {
			stage = "plugins"
		}
		if a.job.workload() {
			workloads = max(workloads, a.ownAllowance())
		} else {
			slowest[stage] = max(slowest[stage], a.ownAllowance())
		}
		if a.collected || a.record.Namespace == w.hidden {
			workloads = max(workloads, strangerAllowance)
		}
	}
	later = 2 * second
	for _, stop := range slowest {
		later += stop
	}
	return workloads, later
}

// leastDeadline is the manual's rule for a latest start that follows from a timeout: it
// leaves time for the work's own stop, for the later stages, and for a sweep or the kills.
func (w *world) leastDeadline(request drain.Request, stop time.Duration) time.Duration {
	if request.Timeout == 0 {
		return time.Hour
	}
	workloads, later := w.stageTimes()
	left := request.Timeout - stop - later
	if request.Shutdown {
		left -= min(workloads+later, request.Timeout/4)
	}
	if request.CloudLimit {
		left -= 3 * second
	}
	return max(0, left)
}

func kills(action drain.Action) bool {
	return action.Verb == drain.Kill ||
		(action.Verb == drain.Clear && slices.ContainsFunc(action.Alloc.Tasks, func(t drain.Task) bool { return t.KillSignal == "SIGKILL" }))
}

func (w *world) checkKill(a *alloc, action drain.Action) {
	lead := 5 * second
	if a.job.poststop > 0 {
		lead += 10 * second
	}
	if len(a.record.Volumes) > 0 {
		lead += 13 * second
	}
	switch {
	case !w.draining() || !w.state.Request.CloudLimit:
		w.fail("killed", "%s, with no cloud's limit", a.record.ID)
	case w.now < w.state.EndsAt.Add(-lead):
		w.fail("killed", "%s, with %s left", a.record.ID, w.state.EndsAt.Sub(w.now))
	case !a.stopping:
		w.fail("killed", "%s, before its client had begun to stop it", a.record.ID)
	case action.Verb == drain.Clear && !w.said("killed", a):
		w.fail("killed", "%s, without a word", a.record.ID)
	}
}

// checkSkip requires that a delay is cut only if the timeout has no room for it.
func (w *world) checkSkip(a *alloc) {
	_, later := w.stageTimes()
	if w.state.Request.CloudLimit {
		later += 28 * second
	}
	if w.state.Request.Timeout == 0 || w.now.Add(a.stopTime()+2*second+later) < w.state.EndsAt {
		w.fail("delay cut", "that of %s, with %s left", a.record.ID, w.state.EndsAt.Sub(w.now))
	}
}

// onlySlow reports whether the client is working through its stops towards this one, as
// the last read showed, and has the time for that.
func (w *world) onlySlow(a *alloc) bool {
	if !w.draining() || a.unwantedAt == 0 || a.stopping || !a.runner || a.collected || a.terminal() {
		return false
	}
	_, later := w.stageTimes()
	if w.state.Request.Timeout != 0 && w.now.Add(a.stopTime()+later+30*second) > w.state.EndsAt {
		return false
	}
	return slices.ContainsFunc(w.allocs, func(b *alloc) bool {
		watched := b.unwantedAt > max(w.state.Started, w.startedAt, w.calmAt) && b.record.Namespace != w.hidden && !b.collected
		return watched && b.unwantedAt <= a.unwantedAt && !b.cleared && b.endedAt > b.unwantedAt.Add(second) &&
			b.endedAt.Add(100*time.Millisecond) < w.now && w.now.Sub(b.endedAt) < 8*second
	})
}

// checkLimit requires that a cloud's limit finds every allocation ended and deregistered,
// unless something stood in the way that drainhold cannot move.
func (w *world) checkLimit(verdict *drain.Verdict) {
	if !w.state.Request.CloudLimit || verdict.Outcome != drain.OutcomeTimedOut || w.state.Sparing || w.state.Request.IgnoreSystem ||
		max(w.calmAt, w.crashedAt) > w.state.Started || w.meddledAt != 0 || w.losesEvals || w.stopCosts > 0 {
		return
	}
	for _, a := range w.allocs {
		slowToStart := a.job.pulls > 0 || (a.job.poststop > 0 && a.job.fetches > 0)
		if !a.collected && !a.terminal() && a.record.Namespace != w.hidden && !slowToStart {
			w.fail("lost to the cloud", "%s is %s", a.record.ID, a.record.Status)
		}
	}
}

// limitedRequest is a cloud's notice, or a poweroff that the cloud cuts short.
func (w *world) limitedRequest() drain.Request {
	notice := w.chance(0.5)
	return drain.Request{CloudLimit: true, Notice: notice, Empty: notice, Shutdown: !notice, Timeout: pick(w, 30*second, 2*time.Minute)}
}

// simulateLimit runs a healthy cluster of slow jobs into a cloud's limit.
func simulateLimit(seed uint64, prepare func(*world)) *world {
	w := newWorld()
	w.random, w.recording = rand.New(rand.NewPCG(seed, 1)), true
	prepare(w)
	for i := range 1 + w.random.IntN(6) {
		j := newJob(fmt.Sprint("job", i), pick(w, drain.Service, drain.Service, drain.Batch, drain.Sysbatch, drain.System, drain.System))
		main := &j.spec.Tasks[0]
		main.Driver, main.ShutdownDelay, main.KillTimeout = pick(w, "docker", "exec"), pick(w, 0, 5*second, 3*time.Minute), pick(w, 5*second, 30*second, 5*time.Minute)
		j.exits, j.poststop, j.stuck, j.noRoom = pick(w, second, 20*second, time.Hour), pick(w, 0, 0, 3*second), w.chance(0.1), w.chance(0.2)
		j.spec.Priority, j.spec.MinHealthy, j.spec.ConsulServices = pick(w, 20, 50, 90), pick(w, second, time.Minute), w.chance(0.5)
		if j.spec.Plugin = j.spec.Type == drain.System && w.chance(0.3); !j.spec.Plugin && w.chance(0.3) {
			j.spec.Volumes = []string{"data"}
		}
		w.submit(j, pick(w, 1, 1, 3), 0)
	}
	w.startAgent()
	w.run(6*second, nil)
	w.drainToVerdict(w.limitedRequest())
	return w
}

func TestACloudsLimitFindsTheNodeClear(t *testing.T) {
	t.Parallel()
	for seed := range seeds(200) {
		if w := simulateLimit(seed, func(*world) {}); w.broken != "" || !w.state.Verdict.Clear {
			t.Fatalf("seed %d: %s\n%s", seed, w.broken, strings.Join(w.lines, "\n"))
		}
	}
}

func TestTheSimulatorCatchesWorkLostToTheCloud(t *testing.T) {
	t.Parallel()
	noKills := func(_ *world, work *drain.Work) { work.Actions = slices.DeleteFunc(work.Actions, kills) }
	for seed := range uint64(50) {
		if strings.HasPrefix(simulateLimit(seed, func(w *world) { w.tamperWork = noKills }).broken, "lost to the cloud") {
			return
		}
	}
	t.Fatal("no seed lost an allocation, although nothing was killed")
}
