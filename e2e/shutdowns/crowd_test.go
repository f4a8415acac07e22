//go:build slow

package shutdowns

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/config"
)

// Consul takes 200 connections from one address.
func TestSweepDeregistersMoreServicesThanConsulTakesConnections(t *testing.T) {
	const allocs, each = 100, 3
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, Consul: true}, func(l *lab.Lab) {
		l.NeedTaskCgroups()
		client := l.Clients[0]
		client.Place(lab.Job{Name: "web", Count: allocs, Register: lab.InConsul, Edit: func(spec *nomad.Job) {
			group := spec.TaskGroups[0]
			for i := 1; i < each; i++ {
				group.Services = append(group.Services, &nomad.Service{Name: fmt.Sprint("web", i), PortLabel: "http"})
			}
		}})
		registered := func() int {
			services, err := client.Consul.API.Agent().Services()
			l.Must(err)
			return len(services)
		}
		l.Eventually("every service", func() bool { return registered() == allocs*each })
		service := client.StartDrainhold("agent")
		service.WaitLine("is in service")
		client.Drainhold("status").WantExit(0)
		service.Stop()
		client.Kill()

		l.Must(os.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+l.Path("no-bus.sock")))
		settings := config.Default()
		settings.Nomad.Address, settings.Docker.Host = client.Addr, "unix://"+l.Path("no-docker.sock")
		var log strings.Builder
		l.Must(agent.Sweep(context.Background(), agent.Options{
			Config: settings, Paths: config.Paths{StateDir: client.StateDir}, Log: hclog.New(&hclog.LoggerOptions{Output: &log}),
		}))

		if left, failed := registered(), strings.Count(log.String(), "cannot deregister"); left+failed > 0 {
			l.Errorf("%d services stay, and %d deregistrations failed", left, failed)
		}
		if exits := len(l.Events().Kind(lab.Exited)); exits != allocs {
			l.Errorf("%d tasks exited cleanly, want %d", exits, allocs)
		}
	})
}
