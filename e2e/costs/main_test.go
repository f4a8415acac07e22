// Package costs holds the scenarios that count requests and bytes, which depend on no machine:
// on a node with much history, and in a cluster with many services.
package costs

import (
	"encoding/json"
	"slices"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	wholeList = `GET /v1/node/.*/allocations$`
	// ended allocations of a job with this padding make a list of about 2 MB.
	ended   = 60
	padding = 25_000
)

// startSettled starts the agent, and waits until it has asked every witness about the node's history.
func startSettled(l *lab.Lab, node *lab.Client, proxy *lab.Proxy) *lab.Process {
	l.Helper()
	asked := proxy.Meter(`/services$`)
	agent := node.StartDrainhold("agent")
	agent.WaitLine("is in service")
	l.Eventually("the registry to be asked about the history", func() bool { return asked().Bytes > 0 })
	node.Drainhold("status").WantExit(0)
	return agent
}

// drainClear runs a drain that must end clear, with the node empty by Nomad's own account.
func drainClear(l *lab.Lab, node *lab.Client, flags ...string) lab.Story {
	l.Helper()
	story := l.ReadStory(node.Drainhold(slices.Concat([]string{"drain", "-json"}, flags)...).WantExit(0))
	node.WantVacated()
	return story
}

func outstanding(l *lab.Lab, node *lab.Client) []drain.Outstanding {
	l.Helper()
	var status struct{ Outstanding []drain.Outstanding }
	l.Must(json.Unmarshal([]byte(node.Drainhold("status", "-json").Stdout), &status))
	return status.Outstanding
}
