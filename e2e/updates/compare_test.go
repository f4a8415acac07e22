package updates

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

// bypassClient sends drainhold's questions for the servers straight to them. A
// frozen client is then like one that serves its API but has stopped reporting.
func bypassClient(l *lab.Lab, node *lab.Client) {
	server, err := url.Parse(l.Servers[0].Addr)
	l.Must(err)
	toServer := httputil.NewSingleHostReverseProxy(server)
	toServer.ErrorLog = log.New(io.Discard, "", 0)
	node.Proxy().On("GET /v1/(node|allocation|service|acl)", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		toServer.ServeHTTP(w, r)
	})
}

func TestTheIdleAgentReportsAnAllocationThatRunsOnOneSideOnly(t *testing.T) {
	type side struct {
		name, heartbeatGrace, says string
		cause                      func(l *lab.Lab, alloc *nomad.Allocation)
	}
	onHost := side{"on the host", "1s", "the servers say lost", func(l *lab.Lab, alloc *nomad.Allocation) {
		l.Eventually("the loss", func() bool { return l.Alloc(alloc.ID).ClientStatus == nomad.AllocClientStatusLost })
	}}
	onServers := side{"on the servers", "10m", "nothing of it runs on this host", func(l *lab.Lab, alloc *nomad.Allocation) { killTask(l, alloc.ID) }}
	for _, c := range lab.Matrix([]side{onHost}, onServers) {
		t.Run(c.name, func(t *testing.T) {
			options := lab.Options{Clients: 1, NoDocker: true, ServerHCL: `server { heartbeat_grace = "` + c.heartbeatGrace + `" }`}
			lab.Run(t, options, func(l *lab.Lab) {
				node, webhook := l.Clients[0], observer.NewWebhook(l, "127.0.0.1")
				node.Configure(webhook.HCL())
				alloc := node.Place(slowJob("web", 0))[0]
				bypassClient(l, node)
				startAgent(node).WaitLine("is in service")

				node.Freeze()
				c.cause(l, alloc)
				report := webhook.Await(1, func(e drain.Event) bool { return e.Code == "disagreement" }).Code("disagreement")[0]
				if report.Alloc.ID != alloc.ID || report.Drain != "" || !strings.Contains(report.Message, c.says) {
					l.Errorf("the report is %+v, want one that says %q", report, c.says)
				}
				if status := node.Drainhold("status", "-json"); !strings.Contains(status.Stdout, c.says) {
					l.Errorf("status does not show it:\n%s%s", status.Stdout, status.Stderr)
				}
				if signals := l.Events().Kind(lab.Signalled); len(signals) > 0 {
					l.Errorf("the idle agent touched the task: %v", signals)
				}
			})
		})
	}
}
