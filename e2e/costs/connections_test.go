package costs

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Nomad counts the connection of a blocking query until its wait is over, even if the caller has gone.
func TestAbandonedQueriesLeaveNomadsConnectionsToOthers(t *testing.T) {
	options := lab.Options{Clients: 1, NoDocker: true, ClientHCL: `limits { http_max_conns_per_client = 50 }`}
	t.Run("drains and resumes", func(t *testing.T) {
		lab.Run(t, options, func(l *lab.Lab) {
			node := l.Clients[0]
			node.StartDrainhold("agent").WaitLine("is in service")
			for round := range 40 {
				node.Drainhold("drain").WantExit(0)
				node.Drainhold("resume").WantExit(0)
				wantFreeConnections(l, node, round)
			}
		})
	})
	t.Run("a script that polls without an agent", func(t *testing.T) {
		lab.Run(t, options, func(l *lab.Lab) {
			node := l.Clients[0]
			for round := range 120 {
				node.Drainhold("status").WantExit(0)
				wantFreeConnections(l, node, round)
			}
		})
	})
}

// wantFreeConnections takes a few at once, as another program on the host would.
func wantFreeConnections(l *lab.Lab, node *lab.Client, round int) {
	l.Helper()
	for range 5 {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", strings.TrimPrefix(node.Addr, "http://"))
		l.Must(err)
		defer conn.Close()
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(node.Addr + "/v1/agent/health")
	if err != nil {
		l.Fatalf("after %d rounds Nomad turns others away: %v", round, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		l.Fatalf("after %d rounds Nomad answers others with %s", round, response.Status)
	}
}
