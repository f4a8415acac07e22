package views

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/control"
)

func TestADrainIsForecastShownLiveAndReported(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(
			lab.Job{Name: "web", Count: 3, MinHealthy: 2 * time.Second, Register: lab.InNomad, ShutdownDelay: time.Second},
			lab.Job{Name: "cache", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 3 * time.Second}}},
			lab.Job{Name: "logs", Type: lab.System},
		)
		preview := dryRun(l, node, "-deadline", "2m")
		term, watch := openTerminal(l, "drain", node.Env), openTerminal(l, "watch", node.Env)
		defer term.close()
		defer watch.close()

		term.run("drainhold status")
		term.waitExit()
		wantTexts(l, "status on a terminal", term.screen(), "in service with 5 allocation(s)", "st rm dr rl rp", "web.group")
		watch.run("drainhold status -watch")
		watch.waitFor("in service with 5")

		term.run(`drainhold drain -deadline 2m -m "kernel update"`)
		l.Logf("\n%s", term.waitFor("draining (workloads)", "confirmed gone", "its turn"))
		if last := term.waitExit(); !strings.HasPrefix(last, "clear: 5 allocations") {
			l.Errorf("the last line is %q", last)
		}
		node.WantVacated()
		watch.waitFor("out of service, with nothing left", "last drain: clear")
		for name, all := range map[string]string{"drain": term.all(), "status -watch": watch.all()} {
			if !regexp.MustCompile(`s  harm: cache.group \w+: task task was killed`).MatchString(all) || strings.Contains(all, "WAITS FOR") {
				l.Errorf("%s should leave the harm in the scrollback, and no table:\n%s", name, all)
			}
		}

		node.Drainhold("resume").WantExit(0)
		node.Drainhold("drain").WantExit(0)
		l.Servers[0].Kill()
		node.Kill()
		var report control.Report
		l.Must(json.Unmarshal([]byte(node.Drainhold("report", "-json").WantExit(0).Stdout), &report))
		if len(report.Drains) != 2 || report.Drains[0].Timeline == nil || report.Drains[1].Timeline != nil {
			l.Fatalf("want the latest drain in full and the first in short, got %+v", report)
		}
		first := report.Drains[1]
		text := node.Drainhold("report", first.ID[:6]).WantExit(0).Stdout
		l.Logf("\n%s\n%s", text, node.Drainhold("report").Stdout)
		wantTexts(l, "the report", text, "message: kernel update", "verdict: clear", "longest: ", "harms", "was killed", "stage: system jobs")
		if bars := regexp.MustCompile(`(?m)^\w{8} \w+\.group +\|.*#.*\| +[\d.]+s$`).FindAllString(text, -1); len(bars) != 5 {
			l.Errorf("want a bar for each allocation, got %q", bars)
		}
		wantTexts(l, "the error", node.Drainhold("report", "0").WantExit(2).Stderr, "no drain on record")

		took := first.EndedAt.Sub(first.StartedAt).Seconds()
		l.Logf("expected %.1fs, at worst %.1fs; the drain took %.1fs", preview.Expected, *preview.Worst, took)
		// A busy host only makes the drain longer.
		if took < preview.Expected/2 || took > *preview.Worst {
			l.Errorf("the drain took %.1fs, but %.1fs was expected, and %.1fs at worst", took, preview.Expected, *preview.Worst)
		}
	})
}

func TestWatchStaysCurrentWhateverRestarts(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		plain, asJSON := node.StartDrainhold("status", "-watch"), node.StartDrainhold("status", "-watch", "-json")
		fromAgent := func(want bool) {
			l.Helper()
			l.Eventually("the watch to change its source", func() bool {
				lines := strings.Split(strings.TrimSpace(asJSON.Stdout()), "\n")
				var status control.Status
				return json.Unmarshal([]byte(lines[len(lines)-1]), &status) == nil && status.Node != nil && status.Agent == want
			})
		}
		plain.WaitLine("in service with 0")
		node.Place(lab.Job{Name: "first"})
		plain.WaitLine("it is running, and no drain")
		quiet := plain.Stdout()
		l.Consistently(time.Second, "no line without a change", func() bool { return plain.Stdout() == quiet })

		agent := startAgent(l, node)
		fromAgent(true)
		agent.Kill()
		fromAgent(false)
		node.Restart()
		node.WaitReady()
		node.Place(lab.Job{Name: "second"})
		plain.WaitLine("second.group")

		agent.Start()
		fromAgent(true)
		_, _, err := l.Nomad.Jobs().Deregister("first", false, nil)
		l.Must(err)
		plain.WaitLine("no longer listed")
		asJSON.Stop().WantExit(0)
		if out := plain.Stop().WantExit(0).Stdout; strings.Contains(out, "\x1b") {
			l.Errorf("a pipe got an escape sequence: %q", out)
		}
	})
}
