package health

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestTheAlertRulesFireWhenTheyShould(t *testing.T) {
	for _, args := range [][]string{
		{"check", "rules", "../../packaging/monitoring/prometheus-rules.yml"},
		{"test", "rules", "testdata/rules_test.yml"},
	} {
		if out, err := exec.CommandContext(t.Context(), promtool(t), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, out)
		}
	}
}

func TestChecksMetricsAndConsulFollowADrain(t *testing.T) {
	promtool := promtool(t)
	lab.Run(t, lab.Options{Clients: 1, Consul: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		h, base := onClient(l, node), "http://"+node.HTTPAddr
		node.Place(lab.Job{Name: "web", Register: lab.InConsul, Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 8 * time.Second}}})
		agent := startAgent(l, node)
		registerChecks(l, node)
		wantHTTP := func(check string, status int) {
			l.Helper()
			if got, body := fetch(http.MethodGet, base+"/v1/health/"+check); got != status || !strings.HasPrefix(body, check+" ") {
				l.Fatalf("%s answered %d %q, want %d", check, got, body, status)
			}
		}
		var scrape string
		awaitMetric := func(series string, want float64) {
			l.Helper()
			l.Retry(series, func() error {
				if _, scrape = fetch(http.MethodGet, base+"/metrics"); sample(scrape, series) != want {
					return fmt.Errorf("it is not %v in:\n%s", want, scrape)
				}
				return nil
			})
		}

		h.awaitCheck("ready", 0, "in service")
		h.wantCheck("drained", 2, "eligible")
		wantHTTP("ready", http.StatusOK)
		wantHTTP("drained", http.StatusServiceUnavailable)
		awaitConsul(l, node, map[string]string{"live": "passing", "ready": "passing", "armed": "critical"})
		awaitMetric("drainhold_allocations", 1)
		if sample(scrape, `drainhold_stage{stage="none"}`) != 1 || strings.Contains(scrape, "last_drain") {
			l.Errorf("an idle agent exports:\n%s", scrape)
		}

		drain := node.StartDrainhold("drain", "-force")
		h.awaitCheck("ready", 2, "draining")
		h.wantCheck("live", 0, "")
		h.wantCheck("drained", 2, "a drain is under way")
		awaitMetric(`drainhold_stage{stage="workloads"}`, 1)
		awaitConsul(l, node, map[string]string{"live": "passing", "ready": "critical"})
		drain.Wait().WantExit(0)
		h.wantCheck("drained", 0, "the node is clear")
		wantHTTP("drained", http.StatusOK)

		awaitMetric(`drainhold_drains_total{result="clear"}`, 1)
		awaitMetric(`drainhold_last_drain_result{result="clear"}`, 1)
		if sample(scrape, "drainhold_last_drain_duration_seconds") < 8 || sample(scrape, `drainhold_outstanding{state="left",witness="nomad"}`) != 0 ||
			sample(scrape, `drainhold_harms_total{harm="killed"}`) != 1 || strings.Contains(scrape, "web") {
			l.Errorf("after the drain the agent exports:\n%s", scrape)
		}
		l.Exec("sh", "-c", `"$0" check metrics <"$1"`, promtool, l.WriteFile("scrape", scrape)).WantExit(0)
		wantDescribed(l, scrape)

		// With the node's watcher held back, only the agent's own memory can tell of the resume.
		agent.Stop()
		proxy := node.Proxy()
		agent = startAgent(l, node)
		h.awaitCheck("drained", 0, "")
		logLatency(h, base)
		mend := proxy.On(`GET /v1/node/[^/]*$`, delayReplies(time.Second))
		agent.Signal(syscall.SIGHUP)
		agent.WaitLine("reloaded")
		h.awaitCheck("drained", 0, "")
		resume := node.StartDrainhold("resume")
		l.Eventually("the node to be eligible", node.Eligible)
		h.wantCheck("drained", 2, "")
		resume.Wait().WantExit(0)
		h.wantCheck("drained", 2, "")
		mend()
		h.awaitCheck("ready", 0, "")

		_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, false, nil)
		l.Must(err)
		h.awaitCheck("ready", 2, "ineligible")
		_, _, err = l.Nomad.Jobs().Deregister("web", false, nil)
		l.Must(err)
		h.awaitCheck("drained", 0, "")
		l.Servers[0].Kill()
		h.awaitCheck("drained", 2, "Nomad")
		h.wantCheck("live", 0, "")
	})
}

func delayReplies(delay time.Duration) lab.Fault {
	return lab.Rewrite(func(_ http.Header, body []byte) []byte {
		time.Sleep(delay)
		return body
	})
}

// registerChecks loads the shipped definition, with the lab's address and a shorter interval.
func registerChecks(l *lab.Lab, node *lab.Client) {
	l.Helper()
	shipped, err := os.ReadFile(l.Checkout("packaging/monitoring/consul-drainhold.json"))
	l.Must(err)
	definition := strings.NewReplacer("127.0.0.1:4656", node.HTTPAddr, `"10s"`, `"1s"`).Replace(string(shipped))
	l.Exec(node.Consul.Args[0], "services", "register", "-http-addr", node.Consul.Addr, l.WriteFile("drainhold.json", definition)).WantExit(0)
}

func awaitConsul(l *lab.Lab, node *lab.Client, statuses map[string]string) {
	l.Helper()
	l.Retry("Consul's checks", func() error {
		checks, err := node.Consul.API.Agent().Checks()
		for name, status := range statuses {
			c := checks["drainhold-"+name]
			if c == nil || c.Status != status || c.ServiceName != "drainhold" || !strings.Contains(c.Output, name+" "+status) {
				return fmt.Errorf("%s is %+v, want %s (%w)", name, c, status, err)
			}
		}
		return nil
	})
}

// wantDescribed checks that the manual has each metric, and that the rules use no other.
func wantDescribed(l *lab.Lab, scrape string) {
	l.Helper()
	names := regexp.MustCompile(`drainhold_[a-z_]+`)
	manual, err := os.ReadFile(l.Checkout("docs/health.md"))
	l.Must(err)
	rules, err := os.ReadFile(l.Checkout("packaging/monitoring/prometheus-rules.yml"))
	l.Must(err)
	exported := slices.Compact(names.FindAllString(scrape, -1))
	for _, name := range exported {
		if !strings.Contains(string(manual), "`"+name+"`") {
			l.Errorf("docs/health.md lacks %s", name)
		}
	}
	for _, name := range names.FindAllString(string(rules), -1) {
		// A cloud's metrics exist only while one is watched, and a group's while it has a slot or a pause.
		if !slices.Contains(exported, name) && !slices.Contains([]string{"drainhold_cloud_feed_up", "drainhold_fleet_slots_gone", "drainhold_fleet_paused"}, name) {
			l.Errorf("the rules use %s, which is not exported", name)
		}
	}
}

// logLatency only reports: a loaded machine must not fail the test.
func logLatency(h host, base string) {
	for name, check := range map[string]func(){
		"command": func() { h.run("check", "drained") },
		"HTTP":    func() { fetch(http.MethodGet, base+"/v1/health/drained") },
	} {
		times := make([]time.Duration, 20)
		for i := range times {
			began := time.Now()
			check()
			times[i] = time.Since(began)
		}
		slices.Sort(times)
		h.Logf("%s: median %s, slowest %s", name, times[len(times)/2], times[len(times)-1])
	}
}

func TestChecksFailWithoutALiveAgentAndHTTPFollowsTheSettings(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		h := onClient(l, node)
		for _, args := range [][]string{{"check"}, {"check", "armd"}, {"check", "live", "ready"}, {"check", "-x", "live"}} {
			h.run(args...).WantExit(3)
		}
		h.wantCheck("drained", 2, "not running")
		if files, _ := os.ReadDir(node.StateDir); len(files) > 0 {
			l.Errorf("a check created %v", files)
		}

		taken, err := net.Listen("tcp", "127.0.0.1:0")
		l.Must(err)
		first := taken.Addr().String()
		node.Setenv("DRAINHOLD_HTTP_ADDR", "")
		node.Configure(fmt.Sprintf("http_addr = %q", "http://"+first))
		agent := startAgent(l, node)
		awaitStatus := func(method, address, path string, want int) {
			l.Helper()
			l.Eventually(fmt.Sprint(method, " ", address, path, " to give ", want), func() bool {
				status, _ := fetch(method, "http://"+address+path)
				return status == want
			})
		}
		reload := func(hcl string) {
			node.Configure(hcl)
			agent.Signal(syscall.SIGHUP)
		}
		agent.WaitLine("address already in use")
		h.wantFindings(noSystemd, "warning http_failing address already in use")
		l.Must(taken.Close())
		awaitStatus(http.MethodGet, first, "/v1/health/live", http.StatusOK)
		awaitStatus(http.MethodHead, first, "/v1/health/live", http.StatusOK)
		awaitStatus(http.MethodPost, first, "/v1/health/live", http.StatusMethodNotAllowed)
		awaitStatus(http.MethodGet, first, "/v1/health/other", http.StatusNotFound)
		h.wantFindings(noSystemd)

		reload(fmt.Sprintf("http_addr = %q", node.HTTPAddr))
		awaitStatus(http.MethodGet, node.HTTPAddr, "/metrics", http.StatusOK)
		awaitStatus(http.MethodGet, first, "/metrics", 0)
		reload(`http_addr = "off"`)
		awaitStatus(http.MethodGet, node.HTTPAddr, "/metrics", 0)

		reload(`http_adr = "off"`)
		agent.WaitLine("the configuration is broken")
		h.wantFindings(noSystemd, "warning config_broken http_adr")

		agent.Freeze()
		h.wantCheck("live", 2, "does not answer")
		h.wantFindings("critical agent_silent")
		agent.Thaw()
		h.awaitCheck("live", 0, "")
		agent.Kill()
		h.wantCheck("live", 2, "not running")
		h.wantFindings("critical config_broken http_adr")
	})
}
