package drains

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// wantRefused runs a command that must exit 2 with one message, and leave the node as it was.
func wantRefused(l *lab.Lab, node *lab.Client, args []string, texts ...string) {
	l.Helper()
	before := node.Standing()
	result := node.Drainhold(args...)
	if result.ExitCode != 2 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
		l.Errorf("%v: want exit 2 and one message, got exit %d:\n%s%s", args, result.ExitCode, result.Stdout, result.Stderr)
	}
	lab.WantText(l, result.Stderr, texts...)
	if after := node.Standing(); after != before {
		l.Errorf("%v changed the node from %s to %s", args, before, after)
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(lab.Job{Name: "web"})[0]
		closed := httptest.NewServer(nil)
		notNomad := httptest.NewServer(http.NotFoundHandler())
		defer notNomad.Close()
		closed.Close()
		reader := l.NewToken(`
			agent { policy = "read" }
			node { policy = "read" }
			namespace "*" { policy = "read" }`).SecretID
		const unknownToken, otherID = "00000000-0000-4000-8000-000000000000", "ffffffff-0000-4000-8000-000000000000"

		for _, c := range []struct{ args, cause, cure string }{
			{"drain -address " + closed.URL, "nothing is listening", "NOMAD_ADDR"},
			{"drain -address " + notNomad.URL, "not a Nomad client", "NOMAD_ADDR"},
			{"drain -address " + strings.Replace(node.Addr, "http", "https", 1), "does not use TLS", "use http://"},
			{"drain -address " + l.Servers[0].Addr, "only a server", "this host's client"},
			{"drain -address ://", "://", "http://"},
			{"drain -token " + unknownToken, "refused the token", "valid"},
			{"drain -token " + reader, "may not drain the node", "node:write"},
			{"drain -json -token " + reader, "may not drain the node", "node:write"},
			{"resume -token " + reader, "may not end the node's drain", "node:write"},
			{"status -address " + closed.URL, "nothing is listening", "NOMAD_ADDR"},
			{"drain -deadline 10", "deadline", "such as 90s"},
			{"drain -timeout -1s", "timeout", "positive"},
			{"drain -dedline 1m", "dedline", "-help"},
			{"drain -force -no-deadline", "exclude each other", "give one"},
			{"drain -keep-ineligible", "goes with -disable", "-help"},
			{"drain -meta ticket", "ticket", "KEY=VALUE"},
			{"drain " + otherID, "is not this host's node", "on that node's host"},
			{"drain -disable " + otherID[:8], "is not this host's node", node.ID},
			{"drain -enable=false", "-enable=false", "-disable"},
			{"drain -timeout 2562047h47m16s", "timeout", "at most"},
			{"drain -monitor", "no drain is under way", "start one"},
			{"drain -detach", "needs the running agent", "leave -detach out"},
		} {
			wantRefused(l, node, strings.Fields(c.args), c.cause, c.cure)
		}

		good := slices.Clone(node.Env)
		node.Setenv("NOMAD_TOKEN", "")
		wantRefused(l, node, []string{"drain"}, "no token is set", "NOMAD_TOKEN")
		if l.Docker != nil {
			emptyDocker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("[]")) }))
			defer emptyDocker.Close()
			for _, host := range []string{"unix://" + l.Path("nothing.sock"), "tcp://" + emptyDocker.Listener.Addr().String()} {
				node.Env = append(slices.Clone(good), "DOCKER_HOST="+host)
				wantRefused(l, node, []string{"drain"}, host, "DOCKER_HOST")
			}
		}
		wantUntouched(l, web)

		node.Env = good
		node.Drainhold("drain", "-dry-run", node.ID).WantExit(0)
		node.Drainhold("drain", "-enable", "-yes", strings.ToUpper(node.ID[:8])).WantExit(0)
		node.WantVacated()
	})
}

func TestClientOnAnotherHostIsRefused(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		remote := l.AddRemoteClient()

		wantRefused(l, remote, []string{"drain"}, "on another host", "no address of this host", "run it there")
		tunnel := remote.Proxy()
		wantRefused(l, remote, []string{"drain"}, "on another host", "client-id", "run it there")
		wantRefused(l, remote, []string{"resume"}, "on another host")

		if writes := tunnel.Requests("^(PUT|POST|DELETE)"); len(writes) > 0 || !l.Clients[0].Eligible() {
			t.Errorf("want no change to either node, got %v", writes)
		}
	})
}

func TestAgentThatIsServerAndClientIsDrained(t *testing.T) {
	for _, mode := range []string{"ordinary", "dev"} {
		t.Run(mode, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, Combined: true, NoDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				if mode == "dev" {
					restartInDevMode(l, node)
				}
				node.Place(lab.Job{Name: "web"}, lab.Job{Name: "agent", Type: lab.System})

				result := node.Drainhold("drain").WantExit(0)

				node.WantVacated()
				node.WantCleanExits(result)
			})
		})
	}
}

// restartInDevMode keeps the lab's settings. The agent forgets its state, and writes no node ID.
func restartInDevMode(l *lab.Lab, node *lab.Client) {
	node.Stop()
	l.Exec("rm", "-r", node.DataDir).WantExit(0)
	node.Args = append(node.Args, "-dev")
	node.Start()
	self, err := node.API.Agent().Self()
	l.Must(err)
	node.ID = self.Stats["client"]["node_id"]
	node.WaitReady()
}
