package lab_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestSecuredClusterRefusesStrangers(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ACL: true, TLS: true, ConsulACL: true, ConsulTLS: true}, func(l *lab.Lab) {
		client := l.Clients[0]
		client.Place(lab.Job{Name: "web", Register: lab.InConsul})
		l.Eventually("the service in the catalog", func() bool {
			services, _, err := l.Consul.Catalog().Service("web", "", nil)
			return err == nil && len(services) == 1
		})

		client.Setenv("NOMAD_TOKEN", l.NewToken(`node { policy = "read" }`).SecretID)
		client.NomadCLI("node", "status").Wait().WantExit(0)
		if refusal := client.NomadCLI("node", "eligibility", "-disable", client.ID).Wait(); !strings.Contains(refusal.Stderr, "403") {
			t.Errorf("a read-only token got: %+v", refusal)
		}
		client.Setenv("NOMAD_CLIENT_CERT", "")
		client.Setenv("NOMAD_CLIENT_KEY", "")
		client.NomadCLI("node", "status").Wait().WantExit(1)
	})
}

func TestProgramsComeBackWithTheirData(t *testing.T) {
	lab.Run(t, lab.Options{Servers: 3, Clients: 1, Consul: true, NeedDocker: true}, func(l *lab.Lab) {
		client := l.Clients[0]
		alloc := client.Place(lab.Job{Name: "web"})[0]

		leader := l.Leader()
		leader.Kill()
		if l.Leader() == leader {
			t.Error("a dead server still leads")
		}
		leader.Start()

		client.Freeze()
		impatient := http.Client{Timeout: time.Second}
		if resp, err := impatient.Get(client.Addr + "/v1/agent/health"); err == nil {
			t.Errorf("a frozen client answered %s", resp.Status)
			resp.Body.Close()
		}
		client.Thaw()
		client.Restart()
		if self, err := client.API.Agent().Self(); err != nil || self.Stats["client"]["node_id"] != client.ID {
			t.Errorf("the client came back as another node (%v)", err)
		}
		if starts := l.Events().Alloc(alloc.ID).Kind(lab.Started); len(starts) != 1 {
			t.Errorf("want the task to outlive its client, got %v", starts)
		}

		bystander := l.Docker.RunContainer("bystander", nil)
		l.Docker.Kill()
		l.Docker.Start()
		_, err := l.Docker.API.InspectContainerWithOptions(docker.InspectContainerOptions{ID: bystander})
		l.Must(err)
		l.Docker.Restart()
		client.Consul.Kill()
		client.Consul.Start()
		l.ConsulServer.Restart()
	})
}

func TestBridgeJobHasAPauseContainerAndServes(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, Combined: true, Bridge: true}, func(l *lab.Lab) {
		client := l.Clients[0]
		if client.Addr != l.Servers[0].Addr {
			t.Errorf("the client is at %s and the server at %s, want one agent", client.Addr, l.Servers[0].Addr)
		}
		allocs := client.Place(
			lab.Job{Name: "bridged", Bridge: true, Register: lab.InNomad},
			lab.Job{Name: "mapped", Register: lab.InNomad},
			lab.Job{Name: "plain", Driver: lab.RawExec, Register: lab.InNomad},
		)
		if containers := client.Containers(); len(containers) != 3 {
			t.Errorf("want two tasks and a pause container, got %v", containers)
		}
		for _, alloc := range allocs {
			services, _, err := l.Nomad.Services().Get(alloc.JobID, nil)
			if err != nil || len(services) != 1 {
				t.Fatalf("%s has the services %v (%v)", alloc.JobID, services, err)
			}
			url := "http://" + net.JoinHostPort(services[0].Address, strconv.Itoa(services[0].Port))
			if body, err := get(url); body != alloc.ID+"\n" {
				t.Errorf("%s serves %q (%v), want its allocation's ID", alloc.JobID, body, err)
			}
		}
	})
}

func TestTasksFinishOrResistAsAsked(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		allocs := l.Submit(
			lab.Job{Name: "deaf", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: time.Second}}},
			lab.Job{Name: "once", Type: lab.Batch, Tasks: []lab.Task{{FinishAfter: time.Second}}},
			lab.Job{Name: "each", Type: lab.SysBatch, Tasks: []lab.Task{{FinishAfter: time.Second}}},
		)
		_, _, err := l.Nomad.Jobs().Deregister("deaf", false, nil)
		l.Must(err)
		l.Eventually("all to complete", func() bool {
			return !slices.ContainsFunc(allocs, func(a *nomad.Allocation) bool {
				return l.Alloc(a.ID).ClientStatus != nomad.AllocClientStatusComplete
			})
		})
		if exits := l.Events().Kind(lab.Exited); len(exits) != 3 || len(exits.Job("deaf")) != 0 {
			t.Errorf("want three batch tasks to exit and the deaf one killed, got %v", exits)
		}
	})
}

func TestRemoteClientIsOnAnotherHost(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		remote := l.AddRemoteClient()
		remote.Place(lab.Job{Name: "web"})
		remote.Restart()
		if ours, _ := os.Hostname(); remote.Info().Attributes["unique.hostname"] == ours {
			t.Errorf("it has our host name, %s", ours)
		}
		if _, err := os.Stat(remote.DataDir); err == nil {
			t.Errorf("its data is visible in %s", remote.DataDir)
		}
		if listener, err := net.Listen("tcp", remote.Info().Attributes["unique.network.ip-address"]+":0"); err == nil {
			t.Errorf("its address %s is one of ours", listener.Addr())
		}
	})
}

func TestProxyInjectsFaultsAndRecords(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, TLS: true}, func(l *lab.Lab) {
		client := l.Clients[0]
		proxy := client.Proxy()
		nodes := proxy.Addr + "/v1/nodes"

		remove := proxy.On("GET /v1/nodes", lab.Rewrite(func(_ http.Header, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(client.Name), []byte("impostor"))
		}))
		if body, err := get(nodes); !strings.Contains(body, "impostor") {
			t.Errorf("rewritten: %q, %v", body, err)
		}
		remove()

		remove = proxy.On("GET /v1/nodes", lab.Delay(time.Second))
		proxy.On("GET /v1/nodes", lab.Reply(http.StatusTooManyRequests, "slow down"))
		began := time.Now()
		if body, err := get(nodes); body != "slow down" || time.Since(began) < time.Second {
			t.Errorf("delayed and replaced: %q, %v after %s", body, err, time.Since(began))
		}
		remove()

		api, err := nomad.NewClient(&nomad.Config{Address: proxy.Addr})
		l.Must(err)
		for _, step := range []struct {
			fault        lab.Fault
			wantEligible bool
		}{{lab.Drop, true}, {lab.DropReply, false}} {
			remove := proxy.On("/eligibility", step.fault)
			if _, err := api.Nodes().ToggleEligibility(client.ID, false, nil); err == nil || client.Eligible() != step.wantEligible {
				t.Errorf("want an error and eligible=%t, got %v and %t", step.wantEligible, err, client.Eligible())
			}
			remove()
		}
		if seen := proxy.Requests("PUT "); len(seen) != 2 || !strings.Contains(seen[0].Body, "ineligible") {
			t.Errorf("recorded %+v", seen)
		}
	})
}

func get(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
