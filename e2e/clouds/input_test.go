package clouds

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

func TestABrokenMetadataServiceDrainsNothingStallsNothingAndShows(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		var proxied atomic.Bool
		node.Setenv("HTTP_PROXY", l.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { proxied.Store(true) })))
		f, agent := watch(l, node, "azure", "")
		if report := doctorOf(l, node.Drainhold("doctor", "-json")); report.Cloud == nil || !report.Cloud.Working {
			l.Fatalf("the doctor says %+v of a service that works", report.Cloud)
		}
		for _, c := range []struct {
			shows string
			fault http.HandlerFunc
		}{
			{"429", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }},
			{"makes no sense", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "\x1b[2J<html>") }},
			{"does not answer in time", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		} {
			f.with(func() { f.fault = c.fault })
			report := doctorOf(l, node.Drainhold("doctor", "-json"))
			if !slices.ContainsFunc(report.Findings, func(f api.Finding) bool {
				return f.Code == api.CloudUnreachable && strings.Contains(f.Message, c.shows)
			}) {
				l.Errorf("want a finding with %q, got %+v", c.shows, report.Findings)
			}
			lab.WantText(l, metrics(l, node), `drainhold_cloud_feed_up{feed="scheduledevents"} 0`)
		}
		if node.Info().LastDrain != nil || !node.Eligible() || proxied.Load() || strings.Contains(agent.Stderr(), "\x1b") {
			l.Errorf("the node is %s; proxied: %t; the log is %q", node.Standing(), proxied.Load(), agent.Stderr())
		}
		node.Drainhold("drain").WantExit(0)
		node.Drainhold("resume").WantExit(0)

		f.with(func() { f.fault = nil })
		f.azure("Preempt", 5*time.Minute, vm)
		l.Eventually("the watch to recover", func() bool { return !node.Eligible() })
		lab.WantText(l, metrics(l, node), `drainhold_cloud_feed_up{feed="scheduledevents"} 1`, `drainhold_cloud_notices{action="drain",kind="preemption"`)
	})
}
