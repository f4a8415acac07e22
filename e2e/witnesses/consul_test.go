package witnesses

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// placeChecked runs a service with a check, and waits until the catalog has both.
func (b consulBench) placeChecked(name string) string {
	b.Helper()
	setEligible(b.Lab, b.Clients[0], true)
	id := b.Submit(lab.Job{Name: name, Register: lab.InConsul, Tasks: brisk, Edit: func(job *nomad.Job) {
		job.TaskGroups[0].Services[0].Checks = []nomad.ServiceCheck{{Type: "tcp", Interval: time.Second, Timeout: time.Second}}
	}})[0].ID
	b.Eventually("the catalog to have the service and its check", func() bool { return b.inCatalog(b.agent.NodeName, id) == 1 && b.checks(id) == 2 })
	return id
}

// checks counts an allocation's checks in the agent and in the catalog.
func (b consulBench) checks(allocID string) int {
	b.Helper()
	all, _, err := b.Consul.Health().Node(b.agent.NodeName, nil)
	b.Must(err)
	local, err := b.agent.API.Agent().Checks()
	b.Must(err)
	for _, check := range local {
		all = append(all, &consulapi.HealthCheck{ServiceID: check.ServiceID})
	}
	return len(slices.DeleteFunc(all, func(c *consulapi.HealthCheck) bool { return !strings.Contains(c.ServiceID, allocID) }))
}

func (b consulBench) wantDeregistered(allocID string) {
	b.Helper()
	if agent, catalog, checks := b.inAgent(allocID), b.inCatalog(b.agent.NodeName, allocID), b.checks(allocID); agent+catalog+checks > 0 {
		b.Errorf("the agent has %d services and the catalog %d, with %d checks", agent, catalog, checks)
	}
}

func TestHungConsulHoldsTheNodeButNotTheLaterStages(t *testing.T) {
	runConsulBench(t, lab.Options{}, func(b consulBench) {
		node, web := b.Clients[0], b.placeChecked("web")
		node.Place(lab.Job{Name: "shipper", Type: lab.System, Tasks: brisk})
		b.agent.Freeze()

		const timeout = 15 * time.Second
		result := wantUnknown(b.Lab, node.Drainhold("drain", "-timeout", timeout.String()), "consul")
		if took := result.Took(); took < timeout-time.Second || took > 2*timeout {
			b.Errorf("the drain took %s", took)
		}
		wantSaid(b.Lab, result.Stdout, web[:8]+": stopped", "stage: system jobs")
		if exits := b.Events().Kind(lab.Exited); len(node.LiveAllocs()) > 0 || len(exits) != 2 || exits[1].Job != "shipper" {
			b.Errorf("%d allocations are live, and these exited: %+v", len(node.LiveAllocs()), exits)
		}

		drain := node.StartDrainhold("drain", "-deadline", "1m")
		b.Consistently(2*time.Second, "a hung agent holds the node", drain.Running)
		b.ConsulServer.Freeze()
		b.agent.Thaw()
		b.Consistently(2*time.Second, "a hung catalog holds the node", drain.Running)
		b.ConsulServer.Thaw()
		wantClear(b.Lab, drain.Wait())
		b.wantDeregistered(web)
	})
}

func TestDrainDeregistersWithItsOwnConsulTokenOrSaysUnknown(t *testing.T) {
	runConsulBench(t, lab.Options{ConsulACL: true, ConsulTLS: true}, func(b consulBench) {
		node, web := b.Clients[0], b.placeChecked("web")
		_, err := b.Consul.ACL().TokenDelete(b.agent.NomadToken.AccessorID, nil)
		b.Must(err)
		b.Eventually("the agent to refuse Nomad's token", func() bool {
			_, _, err := b.agent.API.Catalog().Services(&consulapi.QueryOptions{Token: b.agent.NomadToken.SecretID})
			return err != nil
		})
		// Nomad's Connect needs Envoy, so the proxy is registered here, under the ID that Nomad would give it.
		service := "_nomad-task-" + web + "-group-group-web-http"
		b.Must(b.agent.API.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{
			Kind: consulapi.ServiceKindConnectProxy, ID: service + "-sidecar-proxy", Name: "web-sidecar-proxy", Port: 21000,
			Proxy: &consulapi.AgentServiceConnectProxyConfig{DestinationServiceName: "web", DestinationServiceID: service},
			Check: &consulapi.AgentServiceCheck{TTL: "1h"},
		}))

		// The lab's CONSUL_* variables give the address and the certificates.
		node.Setenv("CONSUL_HTTP_TOKEN", b.NewConsulToken(consulLeastPolicy+`service_prefix "web" { policy = "deny" }`).SecretID)
		result := wantUnknown(b.Lab, node.Drainhold("drain", "-force", "-timeout", "8s"), "consul")
		wantSaid(b.Lab, result.Stdout, "the token sees only part of this node")
		if left := b.inAgent(web); left != 2 {
			b.Fatalf("the agent has %d services, want 2", left)
		}

		node.Env = slices.DeleteFunc(node.Env, func(variable string) bool { return strings.HasPrefix(variable, "CONSUL_") })
		own := b.config(consulLeastPolicy)
		node.Configure(fmt.Sprintf("consul {\n address = %q\n token_file = %q\n ca_file = %q\n cert_file = %q\n key_file = %q\n}\n",
			own.Address, b.WriteFile("token", own.Token+"\n"), own.CAFile, own.CertFile, own.KeyFile))
		result = wantClear(b.Lab, node.Drainhold("drain", "-deadline", "1m"))
		wantSaid(b.Lab, result.Stdout, `clearing a leftover: service "web" with 1 check`)
		wantUnsaid(b.Lab, result.Stdout, "could not clear")
		b.wantDeregistered(web)
	})
}
