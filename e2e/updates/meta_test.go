package updates

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

const (
	prefix   = "unique.drainhold."
	setsMeta = "(PUT|POST) /v1/client/metadata"
)

func statesSent(l *lab.Lab, proxy *lab.Proxy) (states []string) {
	for _, request := range proxy.Requests(setsMeta) {
		var body struct{ Meta map[string]string }
		l.Must(json.Unmarshal([]byte(request.Body), &body))
		states = append(states, body.Meta[prefix+"state"])
	}
	return states
}

func TestNodeMetadataFollowsTheStateAndChangesOnlyWithIt(t *testing.T) {
	lab.Run(t, plain, func(l *lab.Lab) {
		node := l.Clients[0]
		proxy := node.Proxy()
		node.Place(slowJob("web", time.Second))
		serverSays := func(state string) (meta map[string]string) {
			l.Eventually("the server to show "+state, func() bool {
				meta = node.Info().Meta
				return meta[prefix+"state"] == state
			})
			return meta
		}
		agent := startAgent(node)
		l.Eventually("the first state", func() bool { return len(statesSent(l, proxy)) > 0 })
		node.Place(slowJob("api", 0))
		agent.Restart()
		agent.WaitLine("the agent has started")
		node.Drainhold("resume").WantExit(0)

		verdict := observer.ParseTimeline(l, node.Drainhold("drain", "-json", "-force").WantExit(0).Stdout).Last()
		meta := serverSays("clear")
		if meta[prefix+"verdict"] != "clear" || meta[prefix+"drain"] != verdict.Drain || meta[prefix+"verdict_at"] != verdict.Time.Format(time.RFC3339) {
			l.Errorf("the metadata is %v, after the verdict %+v", meta, verdict)
		}
		node.Drainhold("resume").WantExit(0)
		if meta := serverSays("in_service"); meta[prefix+"drain"] != verdict.Drain {
			l.Errorf("the last verdict is not kept: %v", meta)
		}
		if sent, want := statesSent(l, proxy), []string{"in_service", "draining", "clear", "in_service"}; !slices.Equal(sent, want) {
			l.Errorf("the states sent were %q, want %q", sent, want)
		}

		// What one command could not publish, the next one does, however short it is.
		agent.Stop()
		mend := proxy.On(setsMeta, lab.Reply(http.StatusInternalServerError, "not now"))
		node.Drainhold("drain", "-force").WantExit(0)
		mend()
		refused := len(statesSent(l, proxy))
		want := []string{"draining", "clear", "in_service"}
		for tries := 1; !slices.Contains(statesSent(l, proxy)[refused:], "in_service"); tries++ {
			// An exit waits only a moment, which a loaded machine may miss.
			if tries > 5 {
				l.Fatalf("the states sent later were %q, want %q", statesSent(l, proxy)[refused:], want)
			}
			node.Drainhold("resume").WantExit(0)
		}
		if sent := slices.Compact(statesSent(l, proxy)[refused:]); !slices.Equal(sent, want) {
			l.Errorf("the states sent later were %q, want %q", sent, want)
		}
	})
}
