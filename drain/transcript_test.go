package drain_test

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

// TestTranscripts plays each file in testdata against the simulator's model,
// under the same safety checks. A line at the margin is an input (see play), and
// the indented lines after it are what must follow: the time in seconds, then an
// [event] or an => action that changes something. "== title" starts afresh.
// Allocations are numbered a1, a2 and so on as their jobs are submitted.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.Split(string(text), "\n")
			got := replay(t, want)
			if *update {
				if err := os.WriteFile(path, []byte(strings.Join(got, "\n")), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			for i := range min(len(got), len(want)) {
				if got[i] != want[i] {
					t.Fatalf("%s:%d:\n got %s\nwant %s\nif that is right, run with -update", path, i+1, got[i], want[i])
				}
			}
		})
	}
}

func replay(t *testing.T, lines []string) []string {
	var out []string
	var w *world
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			continue
		}
		out = append(out, line)
		switch {
		case strings.HasPrefix(line, "=="):
			w = newWorld()
			w.recording, w.terse = true, true
		case line != "" && !strings.HasPrefix(line, "#"):
			w.play(parse(t, line))
			if w.broken != "" {
				t.Errorf("after %q: %s", line, w.broken)
			}
			out, w.lines = append(out, w.lines...), nil
		}
	}
	return out
}

// input is a verb, then flags and key=value pairs.
type input struct {
	t      *testing.T
	words  []string
	values map[string]string
}

func parse(t *testing.T, line string) input {
	in := input{t: t, words: strings.Fields(line), values: map[string]string{}}
	for _, word := range in.words[1:] {
		key, value, _ := strings.Cut(word, "=")
		in.values[key] = value
	}
	return in
}

func (in input) has(key string) bool {
	_, ok := in.values[key]
	return ok
}

func (in input) text(key, otherwise string) string {
	if in.has(key) {
		return in.values[key]
	}
	return otherwise
}

func (in input) duration(key string, otherwise time.Duration) time.Duration {
	d, err := time.ParseDuration(in.text(key, otherwise.String()))
	if err != nil {
		in.t.Fatal(err)
	}
	return d
}

func (in input) number(key string, otherwise int) int {
	n, err := strconv.Atoi(in.text(key, strconv.Itoa(otherwise)))
	if err != nil {
		in.t.Fatal(err)
	}
	return n
}

func (in input) job() *job {
	j := newJob(in.words[1], drain.JobType(in.words[0]))
	spec, main := &j.spec, &j.spec.Tasks[0]
	spec.Namespace, spec.Priority = in.text("namespace", "default"), in.number("priority", 50)
	spec.MaxParallel, spec.MinHealthy = in.number("max_parallel", 1), in.duration("min_healthy", spec.MinHealthy)
	spec.Plugin, spec.MigratesDisk = in.has("csi-plugin"), in.has("disk")
	spec.NomadServices, spec.ConsulServices = in.has("nomad-service"), in.has("consul-service")
	if in.has("volume") {
		spec.Volumes = []string{"data"}
	}
	main.Driver = in.text("driver", "docker")
	main.ShutdownDelay, main.KillTimeout = in.duration("shutdown_delay", 0), in.duration("kill_timeout", main.KillTimeout)
	j.exits, j.runs = in.duration("exits", j.exits), in.duration("runs", 0)
	j.poststop, j.unpublish = in.duration("poststop", 0), in.duration("unpublish", j.unpublish)
	j.pulls, j.fetches, j.serves = in.duration("pulls", 0), in.duration("fetches", 0), in.values["serves"]
	j.fails, j.staged, spec.StickyDisk = in.has("fails"), in.has("staged"), in.has("sticky")
	j.stuck, j.noRoom, j.unhealthy, j.balanced = in.has("unkillable"), in.has("no-room"), in.has("unhealthy"), in.has("balanced")
	spec.Unstarted, j.missed = in.has("never-starts"), in.has("missed")
	for source := range strings.SplitSeq(in.values["leaks"], ",") {
		j.leaks[source] = true
	}
	return j
}

func (in input) request() drain.Request {
	return drain.Request{
		Shutdown: in.words[0] == "shutdown", Deadline: in.duration("deadline", 0), Timeout: in.duration("timeout", 0),
		Force: in.has("force"), NoDeadline: in.has("no-deadline"), IgnoreSystem: in.has("ignore-system"),
		WaitReplacements: in.has("wait-replacements"), Monitor: in.has("monitor"), CloudLimit: in.has("cloud-limit"),
		Notice: in.words[0] == "notice", Empty: in.words[0] == "notice",
		Reboot: in.words[0] == "reboot", AllowDowntime: in.has("allow-downtime"), ResumeAfterBoot: in.words[0] == "reboot",
	}
}

func (w *world) play(in input) {
	switch in.words[0] {
	case "service", "batch", "system", "sysbatch":
		w.submit(in.job(), in.number("here", 1), in.number("elsewhere", 0))
	case "servers":
		w.symptoms = symptoms{
			onePerRequest: in.has("move-one-per-request"), losesEvals: in.has("lose-evaluations"), ignoresEvaluate: in.has("ignore-evaluate"),
			completesEarly: in.has("complete-early"), rerunsBatch: in.has("rerun-batch"), pluginsBlock: in.has("wait-for-plugins"),
			ignoresDeadline: in.has("ignore-deadline"),
		}
	case "settings":
		w.settings.CapacityWait, w.settings.RerunBatch = in.duration("capacity_wait", 0), !in.has("no-rerun")
		w.settings.KeepUnmovable, w.settings.ExitDrains = in.has("keep_unmovable"), in.has("drain_on_shutdown")
		w.advisory, w.terse = in.has("advisory"), !in.has("every-confirmation")
	case "token":
		w.hidden, w.unplanned = in.values["hides"], in.has("may-not-plan")
	case "cluster":
		w.places = in.number("places", 0)
	case "room-appears":
		j := w.find(in.words[1]).job
		j.noRoom, j.elsewhere = false, append(j.elsewhere, &drain.Member{ID: "late", Live: true, Healthy: true})
	case "canary":
		j := w.find(in.words[1]).job
		j.elsewhere = append(j.elsewhere, &drain.Member{ID: "canary", Live: true, Healthy: true, Canary: true})
	case "resubmit":
		w.find(in.words[1]).job.spec.Count = in.number("count", 1)
	case "clock":
		w.skew = -in.duration("ahead", 0)
	case "fail", "hang", "doubt", "refuse", "mend":
		w.down[in.words[1]] = map[string]outage{"fail": failing, "hang": hanging, "doubt": doubting, "refuse": refusing}[in.words[0]]
	case "operator-drains":
		w.operatorDrains(drain.Order{Deadline: in.duration("deadline", 0), IgnoreSystem: in.has("ignore-system")})
	case "operator-cancels":
		w.operatorCancels(!in.has("keep-ineligible"))
	case "operator-makes-ineligible":
		w.setEligible(false)
	case "drain_on_shutdown":
		w.startDrain(drain.Order{Deadline: time.Hour}, true)
	case "lose":
		a := w.find(in.words[1])
		if a.frozen = in.has("frozen"); a.frozen {
			w.node.Ready = false
			w.writeNode()
		}
		w.lose(a)
	case "stop-job":
		w.unwant(w.find(in.words[1]))
	case "lose-driver":
		w.giveUp(w.find(in.words[1]))
	case "host":
		w.diskFull, w.untraceable, w.dockerInUse = in.has("disk-full"), in.has("untraceable"), w.dockerInUse || in.has("had-docker")
		w.listTakes, w.stopCosts = in.duration("list-takes", 0), in.duration("stop-costs", 0)
	case "slow":
		w.slow = map[string]time.Duration{in.words[1]: in.duration("takes", 0)}
	case "task-vanishes":
		w.find(in.words[1]).erase("task")
	case "client-stops":
		w.stopTasks(w.find(in.words[1]))
	case "purge":
		w.purge(w.find(in.words[1]))
	case "collect-garbage":
		w.collectGarbage()
	case "crash":
		w.crash()
	default:
		w.playOnAgent(in)
	}
}

// playOnAgent starts the agent first if it is not running.
func (w *world) playOnAgent(in input) {
	if w.machine == nil && in.words[0] != "meanwhile" {
		w.startAgent()
	}
	switch in.words[0] {
	case "drain", "shutdown", "reboot", "notice":
		w.request(in.request())
	case "run", "meanwhile":
		w.run(in.duration("for", 0), nil)
	case "finish":
		if w.run(2*time.Hour, func() bool { return !w.draining() }); w.draining() {
			in.t.Error("the drain did not end")
		}
	case "call-off":
		w.shutdown, w.derived, w.endsAt = false, map[drain.Instant]drain.Request{}, drain.Never
		w.machine.CallOffShutdown(w.now)
		w.step()
	case "tidy":
		w.machine.Tidy(w.now, 10*second)
		w.step()
	case "status":
		for _, row := range w.machine.Snapshot(w.now).Rows {
			w.logf("%s waits for: %s", row.Ref, row.WaitsFor)
		}
	case "count-calls":
		w.logf("calls to other hosts so far: %d", w.asked)
	case "check":
		w.logf("%s", w.drained())
	case "after-boot":
		w.logf("the node returns to service: %t", w.state.Returns())
	default:
		in.t.Fatalf("unknown input %q", in.words[0])
	}
}
