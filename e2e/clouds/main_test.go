// Package clouds gives a node the clouds' notices, from mocks on the lab's own loopback.
package clouds

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

// settle is how long a wrong change gets to show itself.
const settle = 2 * time.Second

var (
	twoClients = lab.Options{NoDocker: true}

	logs = lab.Job{Name: "logs", Type: lab.System}
)

func web(name string) lab.Job { return lab.Job{Name: name, Register: lab.InNomad} }

// settings names every endpoint, so that no default is ever used.
func settings(provider, metadata, autoScaling, more string) string {
	return fmt.Sprintf("cloud {\n provider = %q\n endpoint = %q\n autoscaling_endpoint = %q\n%s\n}\n", provider, metadata, autoScaling, more)
}

// watch starts the agent with a fake of its own.
func watch(l *lab.Lab, node *lab.Client, provider, more string) (*fake, *lab.Process) {
	l.Helper()
	f := newFake()
	url := l.Serve(f)
	node.Configure(settings(provider, url, url, more))
	return f, startAgent(l, node)
}

func startAgent(l *lab.Lab, node *lab.Client) *lab.Process {
	l.Helper()
	agent := node.StartDrainhold("agent")
	agent.WaitLine("the agent has started")
	l.Eventually("the agent to read the node", func() bool { return statusOf(l, node).Node != nil })
	return agent
}

func statusOf(l *lab.Lab, node *lab.Client) (status api.Status) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(node.Drainhold("status", "-json").WantExit(0).Stdout), &status))
	return status
}

func doctorOf(l *lab.Lab, result lab.Result) (report api.DoctorReport) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(result.Stdout), &report))
	return report
}

func awaitNotice(l *lab.Lab, node *lab.Client, kind, stage string) {
	l.Helper()
	l.Eventually("a notice of "+kind+" to be "+stage, func() bool {
		return slices.ContainsFunc(statusOf(l, node).Notices, func(n api.Notice) bool { return n.Kind == kind && n.Stage == stage })
	})
}

func awaitEmpty(l *lab.Lab, node *lab.Node) {
	l.Helper()
	l.Eventually("the node to be empty", func() bool { return !node.Eligible() && !node.Info().Drain && len(node.LiveAllocs()) == 0 })
}

func awaitBack(l *lab.Lab, node *lab.Client) {
	l.Helper()
	l.Eventually("the node to be back with its system job", func() bool {
		return node.Eligible() && len(statusOf(l, node).Notices) == 0 && slices.ContainsFunc(node.LiveAllocs(), func(a *nomad.Allocation) bool {
			return a.JobID == logs.Name && a.ClientStatus == nomad.AllocClientStatusRunning
		})
	})
}

func metrics(l *lab.Lab, node *lab.Client) string {
	l.Helper()
	response, err := http.Get("http://" + node.HTTPAddr + "/metrics")
	l.Must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	l.Must(err)
	return string(page)
}
