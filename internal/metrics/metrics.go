// Package metrics exports an agent's state to Prometheus. No label holds a job's
// name or an ID, so the number of series is bounded.
package metrics

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
)

const prefix = "drainhold_"

var outcomes = []drain.Outcome{
	drain.OutcomeClear, drain.OutcomeStayed, drain.OutcomeTimedOut, drain.OutcomeCancelled,
	drain.OutcomeUnreachable, drain.OutcomeInterrupted, drain.OutcomeRefused,
}

// countBatch bounds the events that are in memory at once.
const countBatch = 256

// State is the agent's at one scrape.
type State struct {
	Version string
	// Heard is when Nomad's servers last answered, or zero.
	Now, Heard  drain.Instant
	Snapshot    drain.Snapshot
	Outstanding []drain.Outstanding
	Report      api.DoctorReport
	Locked      bool
	Check       func(name string) (api.CheckResult, bool)
	// Witnesses names those in use.
	Witnesses []string
	// Turn is the node's place in the fleet, or nil.
	Turn *api.Turn
	Roll api.FleetSlots
	// Feeds are the cloud's, and Notices what they list.
	Feeds   []api.Feed
	Notices []api.Notice
}

// Journal is where the events and the past drains are.
type Journal interface {
	Last() uint64
	Events(after uint64, limit int) []drain.Event
	OwnDrains() []journal.Record
}

// Metrics is safe for concurrent use.
type Metrics struct {
	journal  Journal
	state    func() State
	registry *prometheus.Registry
	counters map[drain.Kind]*prometheus.CounterVec
	// counted is the number of the last event that Follow has seen.
	counted uint64
	last    atomic.Pointer[journal.Record]
}

// New returns metrics that count from the journal's present end. state must not wait.
func New(j Journal, state func() State) *Metrics {
	m := &Metrics{journal: j, state: state, registry: prometheus.NewRegistry(), counted: j.Last()}
	m.findLastDrain()
	counter := func(name, label, help string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
		m.registry.MustRegister(c)
		return c
	}
	m.counters = map[drain.Kind]*prometheus.CounterVec{
		drain.KindVerdict: counter("drains_total", "result", "Drains that ended since the agent started."),
		drain.KindStall:   counter("stalls_total", "cause", "Stalls since the agent started."),
		drain.KindCure:    counter("cures_total", "cure", "Cures of stalls since the agent started."),
		drain.KindHarm:    counter("harms_total", "harm", "Harms since the agent started."),
		drain.KindCleanup: counter("cleanups_total", "witness", "Leftovers that the agent has set out to clear since it started."),
		drain.KindWarning: counter("warnings_total", "code", "Warnings since the agent started."),
	}
	for _, outcome := range outcomes {
		m.counters[drain.KindVerdict].WithLabelValues(string(outcome))
	}
	m.registry.MustRegister(gauges{m}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Follow counts events until the context ends. wrote gives a channel that is
// closed after the journal's next write.
func (m *Metrics) Follow(ctx context.Context, wrote func() <-chan struct{}) {
	for ctx.Err() == nil {
		more := wrote()
		events := m.journal.Events(m.counted, countBatch)
		for _, event := range events {
			m.count(event)
		}
		if len(events) < countBatch {
			select {
			case <-more:
			case <-ctx.Done():
			}
		}
	}
}

func (m *Metrics) count(event drain.Event) {
	if m.counted = event.Seq; event.Kind == drain.KindVerdict || event.Code == "new_node" {
		// A shutdown that only confirms a drain is no second one.
		if slices.Contains(m.findLastDrain().Sequels, event.Drain) {
			return
		}
	}
	label := event.Code
	if event.Kind == drain.KindCleanup {
		label = event.Source
	}
	if counter := m.counters[event.Kind]; counter != nil {
		counter.WithLabelValues(label).Inc()
	}
}

func (m *Metrics) findLastDrain() life.Story {
	for _, story := range slices.Backward(life.Stories(m.journal.OwnDrains())) {
		if story.State.Verdict != nil {
			m.last.Store(&story.Record)
			return story
		}
	}
	m.last.Store(nil)
	return life.Story{}
}

// Handler serves the metrics. A compressor would take more memory than they do.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError})
}
