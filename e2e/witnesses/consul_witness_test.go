package witnesses

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

// The rules of the least policy that confirms and clears.
const (
	consulAgentRule   = `agent "client-1" { policy = "read" }` + "\n"
	consulNodeRule    = `node "client-1" { policy = "read" }` + "\n"
	consulServiceRule = `service_prefix "" { policy = "write" }` + "\n"
	consulLeastPolicy = consulAgentRule + consulNodeRule + consulServiceRule
)

// consulBench is the first client's Consul agent, with its Nomad client's help or without.
type consulBench struct {
	*lab.Lab
	agent *lab.ConsulAgent
}

func runConsulBench(t *testing.T, opts lab.Options, scenario func(consulBench)) {
	opts.Clients, opts.NoDocker, opts.Consul = 1, true, true
	lab.Run(t, opts, func(l *lab.Lab) { scenario(consulBench{l, l.Clients[0].Consul}) })
}

func (b consulBench) config(policy string) consul.Config {
	config := consul.Config{Address: b.agent.Addr}
	if policy != "" {
		config.Token = b.NewConsulToken(policy).SecretID
	}
	if strings.HasPrefix(config.Address, "https:") {
		cert := b.IssueCert("witness")
		config.CAFile, config.CertFile, config.KeyFile = cert.CA, cert.Cert, cert.Key
	}
	return config
}

func inventAllocID() string {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// leave registers a service with a check and a sidecar proxy, as Nomad would.
// Nomad's client must not run, since it removes services that it does not know.
func (b consulBench) leave(name string) witness.Alloc {
	b.Helper()
	alloc := witness.Alloc{ID: inventAllocID(), Type: drain.Service, ConsulServices: true, ConsulNamespaces: []string{"default"}}
	b.Must(b.agent.API.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{
		ID: "_nomad-task-" + alloc.ID + "-group-a b/c?-" + name + "-http", Name: name, Port: 80,
		Check:   &consulapi.AgentServiceCheck{CheckID: "_nomad-check-" + alloc.ID, TTL: "1h"},
		Connect: &consulapi.AgentServiceConnect{SidecarService: &consulapi.AgentServiceRegistration{}},
	}))
	b.Eventually("the catalog to list the service and its proxy", func() bool { return b.inCatalog(b.agent.NodeName, alloc.ID) == 2 })
	return alloc
}

func consulServicesOf(services map[string]*consulapi.AgentService, allocID string) (count int) {
	for id := range services {
		if strings.Contains(id, allocID) {
			count++
		}
	}
	return count
}

func (b consulBench) inAgent(allocID string) int {
	b.Helper()
	services, err := b.agent.API.Agent().Services()
	b.Must(err)
	return consulServicesOf(services, allocID)
}

func (b consulBench) inCatalog(node, allocID string) int {
	b.Helper()
	entry, _, err := b.Consul.Catalog().Node(node, nil)
	b.Must(err)
	return consulServicesOf(entry.Services, allocID)
}

func askWitness(w witness.Witness, alloc witness.Alloc) (witness.Findings, error) {
	return w.List(context.Background(), witness.Query{Allocs: []witness.Alloc{alloc}, Known: map[string]bool{alloc.ID: true}})
}

func (b consulBench) wantError(doing string, err error, text string) {
	b.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		b.Errorf("%s gave %v, want an error with %q", doing, err, text)
	}
}

func TestConsulWitnessKeepsTheContract(t *testing.T) {
	for name, secured := range map[string]bool{"open": false, "with ACLs and TLS": true} {
		t.Run(name, func(t *testing.T) {
			runConsulBench(t, lab.Options{ConsulACL: secured, ConsulTLS: secured}, func(b consulBench) {
				b.Clients[0].Kill()
				policy := ""
				if secured {
					policy = consulLeastPolicy
				}
				w := consul.New(b.config(policy))
				b.Must(w.Check(context.Background()))
				witnesstest.Run(b, witnesstest.Subject{
					Witness: w,
					Leave:   func() witness.Alloc { return b.leave("web") },
					Bystander: func(alloc witness.Alloc) func() error {
						id := "_nomad-task-" + alloc.ID + "-group-a b/c?-web-http"
						_, err := b.Consul.Catalog().Register(&consulapi.CatalogRegistration{
							Node: "elsewhere", Address: "127.0.0.1", Service: &consulapi.AgentService{ID: id, Service: "web"},
						}, nil)
						b.Must(err)
						return func() error {
							if b.inCatalog("elsewhere", alloc.ID) != 1 {
								return errors.New("another node's service is gone")
							}
							return nil
						}
					},
					Gone: func(alloc witness.Alloc) error {
						if left := b.inAgent(alloc.ID) + b.inCatalog(b.agent.NodeName, alloc.ID); left > 0 {
							return fmt.Errorf("%d registrations are left", left)
						}
						return nil
					},
					Break: func() func() { b.agent.Kill(); return b.agent.Start },
					Hang:  func() func() { b.ConsulServer.Freeze(); return b.ConsulServer.Thaw },
				})
			})
		})
	}
}

func TestConsulWitnessNamesTheMissingPermission(t *testing.T) {
	runConsulBench(t, lab.Options{ConsulACL: true}, func(b consulBench) {
		b.Clients[0].Kill()
		ctx, alloc := context.Background(), b.leave("web")
		for _, c := range []struct{ policy, want string }{
			{"", "agent:read"},
			{consulNodeRule + consulServiceRule, "agent:read"},
			{consulAgentRule + consulServiceRule, `node:read on "client-1"`},
			{consulAgentRule + consulNodeRule, "service:read on every service"},
			{consulAgentRule + consulNodeRule + `service_prefix "db" { policy = "write" }`, "service:read on every service"},
			{consulLeastPolicy + `service_prefix "web" { policy = "deny" }`, "no rule that denies one"},
		} {
			w := consul.New(b.config(c.policy))
			_, err := askWitness(w, alloc)
			b.wantError("List under "+c.policy, err, c.want)
			b.wantError("Check under "+c.policy, w.Check(ctx), c.want)
		}
		b.wantError("Deregister, blind", consul.New(b.config(consulAgentRule+consulNodeRule)).Deregister(ctx, []witness.Alloc{alloc})[alloc.ID], "service:read")

		reader := consul.New(b.config(consulAgentRule + consulNodeRule + `service_prefix "" { policy = "read" }`))
		found, err := askWitness(reader, alloc)
		if err != nil || len(found.Leftovers) != 2 {
			b.Fatalf("a reader found %+v, %v", found, err)
		}
		b.wantError("Clear", reader.Clear(ctx, alloc, found.Leftovers[0]), `service:write on "web"`)
		b.wantError("Deregister", reader.Deregister(ctx, []witness.Alloc{alloc})[alloc.ID], `service:write on "web"`)
		if err := reader.Check(ctx); !errors.Is(err, consul.ErrCannotClear) {
			b.Errorf("Check gave %v for a token that only reads", err)
		}
	})
}

func TestConsulWitnessClearsWhatOnlyTheCatalogHas(t *testing.T) {
	runConsulBench(t, lab.Options{ConsulACL: true}, func(b consulBench) {
		alloc := witness.Alloc{ID: inventAllocID(), Type: drain.Service, ConsulServices: true}
		w := consul.New(b.config(consulLeastPolicy))
		var found witness.Findings
		// The agent's own sync may remove it first.
		b.Retry("a service in the catalog alone", func() error {
			_, err := b.Consul.Catalog().Register(&consulapi.CatalogRegistration{
				Node: b.agent.NodeName, SkipNodeUpdate: true,
				Service: &consulapi.AgentService{ID: "_nomad-task-" + alloc.ID + "-group-web-web-http", Service: "web"},
			}, nil)
			b.Must(err)
			const want = `service "web" is registered in Consul's catalog`
			if found, err = askWitness(w, alloc); err == nil && (len(found.Leftovers) != 1 || found.Leftovers[0].What != want) {
				err = fmt.Errorf("found %+v", found)
			}
			return err
		})
		b.Must(w.Clear(context.Background(), alloc, found.Leftovers[0]))
		if b.inCatalog(b.agent.NodeName, alloc.ID) > 0 {
			b.Errorf("the catalog still has it")
		}
	})
}

func TestConsulWitnessFollowsRotatedCredentials(t *testing.T) {
	runConsulBench(t, lab.Options{ConsulACL: true, ConsulTLS: true}, func(b consulBench) {
		ctx, config := context.Background(), b.config("")
		config.Address, config.TLS = strings.TrimPrefix(config.Address, "https://"), true
		old := b.NewConsulToken(consulLeastPolicy)
		config.TokenFile = b.WriteFile("token", old.SecretID+"\n")
		w := consul.New(config)
		b.Must(w.Check(ctx))

		_, err := b.Consul.ACL().TokenDelete(old.AccessorID, nil)
		b.Must(err)
		b.Eventually("the token to be refused", func() bool { err = w.Check(ctx); return err != nil })
		b.wantError("a revoked token", err, "revoked")
		b.WriteFile("token", "\uFEFF"+b.NewConsulToken(consulLeastPolicy).SecretID+"\r\n")
		b.Must(w.Check(ctx))

		b.Must(os.WriteFile(config.CertFile, []byte("half written"), 0o644))
		b.wantError("a bad certificate", w.Check(ctx), "TLS files")
		b.IssueCert("witness")
		b.Must(w.Check(ctx))
	})
}

func TestConsulWitnessDeregistersWithoutServers(t *testing.T) {
	for name, acl := range map[string]bool{"open": false, "with ACLs": true} {
		t.Run(name, func(t *testing.T) {
			runConsulBench(t, lab.Options{ConsulACL: acl}, func(b consulBench) {
				b.Clients[0].Kill()
				policy := ""
				if acl {
					policy = consulLeastPolicy
					// An agent forgets the tokens that it saw in its legacy ACL mode.
					b.Eventually("the agent to leave its legacy ACL mode", func() bool {
						var self struct {
							Stats struct{ Consul struct{ ACL string } }
						}
						_, err := b.agent.API.Raw().Query("/v1/agent/self", &self, nil)
						return err == nil && self.Stats.Consul.ACL == "enabled"
					})
				}
				w, alloc, neighbour := consul.New(b.config(policy)), b.leave("web"), b.leave("db")
				b.Must(w.Check(context.Background()))
				b.ConsulServer.Kill()
				b.Eventually("the agent to give up on the server", func() bool {
					_, err := b.agent.API.Status().Leader()
					return err != nil && strings.Contains(err.Error(), "No known Consul servers")
				})

				b.Must(w.Deregister(context.Background(), []witness.Alloc{alloc})[alloc.ID])
				if left, spared := b.inAgent(alloc.ID), b.inAgent(neighbour.ID); left != 0 || spared != 2 {
					b.Errorf("the agent has %d services of the allocation and %d of its neighbour, want 0 and 2", left, spared)
				}
				if found, err := askWitness(w, alloc); err == nil {
					b.Errorf("without the catalog, List gave %+v", found)
				}
			})
		})
	}
}

func TestConsulWitnessDoubtsACatalogThatOnlyTheServersFilter(t *testing.T) {
	runConsulBench(t, lab.Options{ConsulACL: true}, func(b consulBench) {
		b.Clients[0].Kill()
		file := b.agent.Args[len(b.agent.Args)-1]
		settings, err := os.ReadFile(file)
		b.Must(err)
		b.agent.Kill()
		b.Must(os.WriteFile(file, regexp.MustCompile(`enabled\s+= true`).ReplaceAll(settings, []byte("enabled = false")), 0o600))
		b.agent.Start()
		alloc := b.leave("web")

		const everyNode = `node_prefix "" { policy = "read" }` + "\n"
		for _, policy := range []string{"", everyNode, consulServiceRule} {
			_, err := askWitness(consul.New(b.config(policy)), alloc)
			b.wantError("List under "+policy, err, "turn ACLs on in the agent")
		}
		found, err := askWitness(consul.New(b.config(everyNode+consulServiceRule)), alloc)
		if err != nil || len(found.Leftovers) != 2 || !strings.HasSuffix(found.Leftovers[0].What, "agent and catalog") {
			b.Errorf("a token that sees the catalog found %+v, %v", found, err)
		}
	})
}
