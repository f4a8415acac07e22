package proofs

import (
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// inCatalog names the services that Consul's server has on the node.
func inCatalog(l *lab.Lab, node *lab.Client) (names []string) {
	l.Helper()
	entry, _, err := l.Consul.Catalog().Node(node.Consul.NodeName, nil)
	l.Must(err)
	if entry != nil {
		for _, service := range entry.Services {
			names = append(names, service.Service)
		}
	}
	return names
}

func awaitInCatalog(l *lab.Lab, node *lab.Client, name string) {
	l.Helper()
	l.Eventually("the catalog to have "+name, func() bool { return slices.Contains(inCatalog(l, node), name) })
}

func wantDeregistered(l *lab.Lab, node *lab.Client) {
	l.Helper()
	if left := inCatalog(l, node); len(left) > 0 {
		l.Errorf("the catalog still has %q", left)
	}
}

func placeInConsul(l *lab.Lab, node *lab.Client, names ...string) (allocs []*nomad.Allocation) {
	l.Helper()
	for _, name := range names {
		allocs = append(allocs, node.Place(lab.Job{Name: name, Register: lab.InConsul, Tasks: brisk})...)
		awaitInCatalog(l, node, name)
	}
	return allocs
}

// revokeNomadsToken has Consul refuse Nomad's deregistrations.
func revokeNomadsToken(l *lab.Lab, node *lab.Client) {
	l.Helper()
	token := node.Consul.NomadToken
	_, err := l.Consul.ACL().TokenDelete(token.AccessorID, nil)
	l.Must(err)
	l.Eventually("Consul to refuse Nomad's token", func() bool {
		_, _, err := node.Consul.API.Catalog().Services(&consul.QueryOptions{Token: token.SecretID})
		return err != nil
	})
}

func TestCatalogThatHidesTheNodeIsUnknownUntilATokenIsGiven(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ConsulACLOnServerOnly: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		placeInConsul(l, node, "web")
		revokeNomadsToken(l, node)
		node.Setenv("CONSUL_HTTP_TOKEN", "")

		running := startDrain(node, scant, "-force")
		running.Wait()
		if passing, _, err := l.Consul.Health().Service("web", "", true, nil); len(passing) != 1 {
			l.Fatalf("%d instances are passing, want the one that was left: %v", len(passing), err)
		}
		if item := awaitHeldBy(l, running, "consul", drain.Unknown); !strings.Contains(strings.ToLower(item.What), "token") {
			l.Errorf("%q does not say that a token is the cure", item.What)
		}

		node.Setenv("CONSUL_HTTP_TOKEN", l.ConsulToken)
		awaitClear(l, startDrain(node, ample, "-force"))
		wantDeregistered(l, node)
	})
}

// systemJob runs one of the host's programs on the node.
func systemJob(name string, argv ...string) lab.Job {
	return lab.Job{Name: name, Type: lab.System, Driver: lab.RawExec, Edit: func(job *nomad.Job) {
		job.TaskGroups[0].Tasks[0].SetConfig("command", argv[0]).SetConfig("args", argv[1:])
	}}
}

// wantStaysClear checks that a witness that the drain has stopped is not missed afterwards.
func wantStaysClear(l *lab.Lab, node *lab.Client) {
	l.Helper()
	node.WantVacated()
	awaitClear(l, startDrain(node, ample))
	node.StartDrainhold("agent")
	l.Eventually("the check to pass", func() bool { return node.Drainhold("check", "drained").ExitCode == 0 })
}

func TestConsulAgentThatIsASystemJobIsAskedBeforeItIsStopped(t *testing.T) {
	t.Parallel()
	shipper := func(priority int) []lab.Job {
		return []lab.Job{{Name: "shipper", Type: lab.System, Priority: priority, Register: lab.InConsul, Tasks: brisk}}
	}
	for name, beside := range map[string][]lab.Job{"alone": nil, "beside the same priority": shipper(50), "beside a higher priority": shipper(80)} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, NoDocker: true, Consul: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				// An agent that is killed, or told to stop at once, leaves its services in the catalog.
				node.Consul.Kill()
				l.WriteFile("abrupt.hcl", "leave_on_terminate = false\nskip_leave_on_interrupt = true\n")
				node.Place(systemJob("consul", append(node.Consul.Args, "-config-file", l.Path("abrupt.hcl"))...))
				answers := func() bool { _, err := node.Consul.API.Status().Leader(); return err == nil }
				l.Eventually("the job's Consul agent", answers)
				placeInConsul(l, node, "web")
				for _, job := range beside {
					node.Place(job)
					awaitInCatalog(l, node, job.Name)
				}

				awaitClear(l, startDrain(node, ample, "-force"))

				wantDeregistered(l, node)
				if answers() {
					l.Errorf("the Consul agent still runs")
				}
				wantStaysClear(l, node)
			})
		})
	}
}
