// Package limits holds the scenarios in which time is short, or Nomad is slow.
package limits

import (
	"net/http"
	"regexp"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// twoNodes is the cheapest lab in which work can move: its tasks are plain processes.
var twoNodes = lab.Options{NoDocker: true}

// longestKill is the most that a client allows by default.
const longestKill = 30 * time.Second

// signalledAt returns when each of a job's tasks on the node got its signal, which must be only one.
func signalledAt(l *lab.Lab, node *lab.Node, job string) (times []time.Time) {
	l.Helper()
	events := l.Events().Node(node.Name).Job(job)
	for _, signal := range events.Kind(lab.Signalled) {
		times = append(times, signal.Time)
	}
	if started := len(events.Kind(lab.Started)); len(times) != started {
		l.Fatalf("want one signal for each of the %d tasks of %s, got %v", started, job, events)
	}
	return times
}

var shutdownDelay = regexp.MustCompile(`"ShutdownDelay":\s*\d+`)

// hideDelays keeps every shutdown_delay from drainhold.
func hideDelays(node *lab.Client) {
	node.Proxy().On("GET /v1/(node/.*/allocations|allocation/[^/]*$)", lab.Rewrite(func(_ http.Header, body []byte) []byte {
		return shutdownDelay.ReplaceAll(body, []byte(`"ShutdownDelay":0`))
	}))
}
