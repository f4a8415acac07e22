// Package metrics exports an agent's state to Prometheus. No label holds a job's
// name or an ID, so the number of series is bounded.
package metrics

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/health"
	"github.com/drainhold/drainhold/internal/journal"
)

const prefix = "drainhold_"

var outcomes = []drain.Outcome{
	drain.OutcomeClear, drain.OutcomeTimedOut, drain.OutcomeCancelled,
	drain.OutcomeUnreachable, drain.OutcomeInterrupted, drain.OutcomeRefused,
}

// Source is the agent. Neither function may wait for its loop.
type Source struct {
	Version string
	State   func() health.State
	// Witnesses names those in use.
	Witnesses func() []string
	// Turn is the node's place in the fleet, or nil.
	Turn func() *control.Turn
}

// Metrics is safe for concurrent use.
type Metrics struct {
	source   Source
	registry *prometheus.Registry
	counters map[drain.Kind]*prometheus.CounterVec
	last     atomic.Pointer[journal.Record]
}

// New returns metrics whose counters start at zero.
func New(source Source) *Metrics {
	m := &Metrics{source: source, registry: prometheus.NewRegistry()}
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

// Count takes each new event once.
func (m *Metrics) Count(event drain.Event) {
	label := event.Code
	if event.Kind == drain.KindCleanup {
		label = event.Source
	}
	if counter := m.counters[event.Kind]; counter != nil {
		counter.WithLabelValues(label).Inc()
	}
}

// SetDrains takes the journal's drains, oldest first.
func (m *Metrics) SetDrains(drains []journal.Record) {
	for i := len(drains) - 1; i >= 0; i-- {
		if record := drains[i]; record.State.Verdict != nil {
			m.last.Store(&record)
			return
		}
	}
}

// Handler serves the metrics. A compressor would take more memory than they do.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError})
}
