package metrics

import (
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
)

// gauges reads the agent's state at each scrape.
type gauges struct{ *Metrics }

// Describe sends nothing, since which gauges exist depends on the state.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	s, state := scrape(out), g.state()
	s.gauge("build_info", "The agent's version.", 1, "version", state.Version)
	s.gauge("goroutines", "The agent's goroutines.", float64(runtime.NumGoroutine()))
	s.turn(state.Turn)
	s.roll(state.Roll)
	s.cloud(state)
	s.readiness(state)
	s.node(state)
	if last := g.last.Load(); last != nil {
		s.lastDrain(*last)
	}
}

type scrape chan<- prometheus.Metric

// gauge takes labels as names and values in turn.
func (s scrape) gauge(name, help string, value float64, labels ...string) {
	pairs := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		pairs[labels[i]] = strings.ToValidUTF8(labels[i+1], "\ufffd")
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, pairs), prometheus.GaugeValue, value)
}

func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s scrape) readiness(state State) {
	for _, name := range api.CheckNames() {
		result, _ := state.Check(name)
		s.gauge("check_status", "A health check's exit code: 0 passing, 1 warning, 2 critical.", float64(result.Level.ExitCode()), "check", name)
	}
	findings := map[api.Finding]float64{}
	for _, f := range state.Report.Findings {
		findings[api.Finding{Code: f.Code, Severity: f.Severity}]++
	}
	for f, n := range findings {
		s.gauge("doctor_findings", "The doctor's current findings.", n, "code", string(f.Code), "severity", string(f.Severity))
	}
	s.gauge("delay_lock_held", "Whether the agent holds logind's delay lock.", truth(state.Locked))
	if state.Report.DelayCap > 0 {
		s.gauge("delay_lock_cap_seconds", "How long logind lets the delay lock hold a shutdown.", state.Report.DelayCap)
	}
	s.gauge("shutdown_timeout_seconds", "How long a shutdown may be held.", state.Report.Timeout)
}

func (s scrape) node(state State) {
	snapshot := state.Snapshot
	current, elapsed := drain.Stage("none"), 0.0
	if snapshot.Drain != nil {
		current, elapsed = snapshot.Drain.Stage, snapshot.Drain.Elapsed
	}
	for _, stage := range []drain.Stage{"none", drain.Workloads, drain.SystemJobs, drain.Plugins, drain.Verifying} {
		s.gauge("stage", "1 for the stage of the drain under way, or for none.", truth(stage == current), "stage", string(stage))
	}
	s.gauge("drain_elapsed_seconds", "The age of the drain under way, or 0.", elapsed)
	if heard := state.Heard; heard != 0 {
		s.gauge("servers_silence_seconds", "The time since Nomad's servers last answered.", state.Now.Sub(heard).Seconds())
	}

	var allocations, disagreements float64
	for _, row := range snapshot.Rows {
		allocations += truth(row.WaitsFor != "")
		disagreements += truth(row.Disagreement != "")
	}
	s.gauge("allocations", "Allocations that are not confirmed gone.", allocations)
	s.gauge("disagreements", "Allocations on which the servers and the host differ.", disagreements)

	outstanding := map[drain.Outstanding]float64{}
	for _, name := range append(state.Witnesses, "nomad") {
		outstanding[drain.Outstanding{Source: name, State: drain.Left}] = 0
		outstanding[drain.Outstanding{Source: name, State: drain.Unknown}] = 0
	}
	for _, item := range state.Outstanding {
		outstanding[drain.Outstanding{Source: item.Source, State: item.State}]++
	}
	for item, n := range outstanding {
		s.gauge("outstanding", "What keeps the node from being clear.", n, "witness", item.Source, "state", string(item.State))
	}
}

func (s scrape) turn(turn *api.Turn) {
	var waited, held float64
	if turn != nil {
		waited, held = turn.Waited, truth(turn.Held)*time.Since(turn.Since).Seconds()
	}
	s.gauge("fleet_slot_waiting", "Whether the node is waiting for a fleet slot.", truth(turn != nil && !turn.Held))
	s.gauge("fleet_slot_wait_seconds", "How long it has waited for its slot, or had to, or 0.", waited)
	s.gauge("fleet_slot_held", "Whether the node holds a fleet slot.", truth(turn != nil && turn.Held))
	s.gauge("fleet_slot_held_seconds", "How long it has held that slot, or 0.", held)
}

func (s scrape) cloud(state State) {
	for _, feed := range state.Feeds {
		s.gauge("cloud_feed_up", "Whether the last reading of one of the cloud's feeds worked.", truth(feed.Up), "feed", feed.Name)
		failures := prometheus.NewDesc(prefix+"cloud_feed_failures_total", "Readings of that feed that failed.", nil, prometheus.Labels{"feed": feed.Name})
		s <- prometheus.MustNewConstMetric(failures, prometheus.CounterValue, float64(feed.Failures))
	}
	counts, first := map[api.Notice]float64{}, time.Time{}
	for _, n := range state.Notices {
		counts[api.Notice{Kind: n.Kind, Action: n.Action, Stage: n.Stage}]++
		if !n.At.IsZero() && n.Stage != string(life.Passed) && (first.IsZero() || n.At.Before(first)) {
			first = n.At
		}
	}
	for n, count := range counts {
		s.gauge("cloud_notices", "The notices that the cloud lists.", count, "kind", n.Kind, "action", n.Action, "stage", n.Stage)
	}
	if !first.IsZero() {
		s.gauge("cloud_next_notice_timestamp_seconds", "When the cloud acts on the earliest of them.", float64(first.Unix()))
	}
}

func (s scrape) lastDrain(record journal.Record) {
	verdict := record.State.Verdict
	for _, outcome := range outcomes {
		s.gauge("last_drain_result", "1 for the result of the last drain that ended.", truth(outcome == verdict.Outcome), "result", string(outcome))
	}
	s.gauge("last_drain_duration_seconds", "How long that drain took.", max(0, record.EndedAt.Sub(record.StartedAt).Seconds()))
	s.gauge("last_drain_timestamp_seconds", "When that drain ended.", float64(record.EndedAt.Unix()))
	s.gauge("last_drain_shutdown", "Whether that drain was a shutdown's.", truth(record.State.Request.Shutdown))
	s.gauge("last_drain_harms", "How many harms that drain reported.", float64(len(verdict.Harms)))
}
