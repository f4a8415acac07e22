package fleets

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
	"github.com/drainhold/drainhold/internal/api"
)

// laptop knows an address and a token, and has no agent, no settings and no home.
type laptop struct {
	l              *lab.Lab
	address, token string
}

func (p laptop) start(args ...string) *lab.Process {
	argv := []string{"env", "-i", "USER=ops", "NOMAD_ADDR=" + p.address, "NOMAD_TOKEN=" + p.token, "DRAINHOLD_SOCKET=" + p.l.Path("no-agent.sock"),
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + p.l.Path("no-bus.sock"), p.l.Build("cmd/drainhold")}
	// Only real root can become another user.
	const nobody = 65534
	if os.Chown(p.l.WriteFile("laptop", ""), nobody, nobody) == nil {
		argv = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, argv...)
	}
	return p.l.Start(append(argv, args...)...)
}

func (p laptop) run(args ...string) lab.Result { return p.start(args...).Wait() }

func (p laptop) nodes(args ...string) (fleet api.FleetNodes) {
	p.l.Helper()
	p.l.Must(json.Unmarshal([]byte(p.run(append([]string{"fleet", "nodes", "-json"}, args...)...).WantExit(0).Stdout), &fleet))
	return fleet
}

// storedNews reads from Nomad what a node has published.
func storedNews(l *lab.Lab, nodeID string) (news api.News) {
	if variable, _, _ := l.Nomad.Variables().Peek(api.NodesPrefix+nodeID, nil); variable != nil {
		l.Must(json.Unmarshal([]byte(variable.Items["news"]), &news))
	}
	return news
}

func TestARollIsWatchedAndPausedThroughAServer(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node, bare := l.Clients[0], l.Clients[1]
		watch := l.ShippedPolicy("nomad-fleet-watch.hcl")
		watcher := laptop{l, l.Servers[0].Addr, l.NewToken(watch).SecretID}
		both, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{
			Type: "client", Policies: slices.Concat(l.NewToken(watch).Policies, l.NewToken(l.ShippedPolicy("nomad-fleet-steer.hcl")).Policies),
		}, nil)
		l.Must(err)
		steerer := laptop{l, l.Servers[0].Addr, both.SecretID}

		lab.WantText(l, laptop{l, watcher.address, ""}.run("fleet", "status").WantExit(2).Stderr, api.FleetPrefix+"*")
		lab.WantText(l, watcher.run("fleet", "nodes").WantExit(0).Stdout, "2 no drainhold")

		node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
		node.Configure("node_meta = false")
		node.Place(lab.Job{Name: "deaf", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: time.Second}}})
		evaluations := func() int {
			all, _, err := l.Nomad.Evaluations().List(nil)
			l.Must(err)
			return len(slices.DeleteFunc(all, func(e *nomad.Evaluation) bool { return e.TriggeredBy != "node-update" }))
		}
		before, agent := evaluations(), node.StartDrainhold("agent")
		l.Eventually("the node's news", func() bool { return storedNews(l, node.ID).State == api.InService })
		if after := evaluations(); after != before {
			l.Errorf("the news caused %d evaluations", after-before)
		}
		fleet := watcher.nodes("-pool", "default")
		if len(fleet.Nodes) != 2 || fleet.Nodes[0].News == nil || fleet.Nodes[0].Old || fleet.Nodes[0].News.Armed != api.CheckCritical || fleet.Nodes[1].News != nil {
			l.Fatalf("want an agent with no systemd and a bare node, got %+v", fleet.Nodes)
		}
		lab.WantText(l, watcher.run("fleet", "nodes", "-datacenter", "mars").WantExit(0).Stdout, "0 node(s)")

		watching := watcher.start("fleet", "nodes", "-watch")
		watching.WaitLine(bare.Name)
		lab.WantText(l, watcher.run("fleet", "pause").WantExit(2).Stderr, "write on the variables path")
		steerer.run("fleet", "pause", "-m", "bad \x1b[2Jkernel").WantExit(0)
		watching.WaitLine(`bad \x1b[2Jkernel`)
		waiting := node.StartDrainhold("drain", "-fleet", "-deadline", "30s")
		waiting.WaitLine("is paused by ops@")
		watching.WaitLine("at a gate")
		lab.WantText(l, watcher.run("fleet", "status").WantExit(0).Stdout, "no slot is held", "PAUSED")
		lab.WantText(l, steerer.run("fleet", "continue", "-group", "default").WantExit(0).Stdout, "still, the roll of every group is paused")
		if wantHolders(l); !node.Eligible() {
			l.Fatalf("the node was drained in a paused roll")
		}

		steerer.run("fleet", "continue").WantExit(0)
		waiting.Wait().WantExit(0)
		wantHolders(l, node.ID)
		watching.WaitLine("harms: 1 killed")
		lab.WantText(l, steerer.run("fleet", "pause", "-group", "default").WantExit(0).Stdout, node.Name+" has a slot already")
		// A node's own commands may name a server too, beside its running agent.
		lab.WantText(l, node.Drainhold("fleet", "status", "-address", l.Servers[0].Addr).WantExit(0).Stdout, node.Name, "PAUSED")
		watcher.run("fleet", "release", node.Name).WantExit(2)
		steerer.run("fleet", "release", node.Name).WantExit(0)
		wantHolders(l)

		agent.Stop()
		l.Logf("\n%s\n%s", watching.Stop().WantExit(0).Stdout, watcher.run("fleet", "nodes").WantExit(0).Stdout)
	})
}

func TestNewsThatIsRefusedOrHangsHoldsNothingUp(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true, Clients: 1}, func(l *lab.Lab) {
		node, policy := l.Clients[0], l.ShippedPolicy("nomad-drainhold.hcl")
		token := l.NewToken(strings.Replace(policy, api.NodesPrefix, "other/", 1))
		node.Setenv("NOMAD_TOKEN", token.SecretID)
		proxy := node.Proxy()
		agent := node.StartDrainhold("agent")
		l.Eventually("the refusal", func() bool { return strings.Contains(agent.Stderr(), "news is not published") })
		node.Drainhold("drain", "-fleet").WantExit(0)
		node.Drainhold("fleet", "pause").WantExit(0)
		node.Drainhold("resume").WantExit(0)
		awaitFree(l)
		lab.WantText(l, node.Drainhold("doctor", "-json").Stdout, `add path \"drainhold/nodes/*\"`, "roll_paused")
		lab.WantText(l, node.Drainhold("fleet", "nodes").WantExit(2).Stderr, "read on the variables path", api.NodesPrefix+"*")
		node.Drainhold("fleet", "continue").WantExit(0)
		agent.Stop()

		_, err := l.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: token.Policies[0], Rules: policy}, nil)
		l.Must(err)
		const write = "PUT /v1/var/" + api.NodesPrefix
		mend := proxy.On(write, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		agent.Start()
		l.Eventually("a write to hang", func() bool { return len(proxy.Requests(write)) > 0 })
		node.Drainhold("drain", "-fleet").WantExit(0)
		if news := storedNews(l, node.ID); news.State != "" {
			l.Fatalf("a write got through: %+v", news)
		}
		mend()
		l.Eventually("the newest news", func() bool { return storedNews(l, node.ID).State == "out" })

		// The shipped policy may delete news, but not what has been renewed since it was listed.
		agent.Kill()
		store, err := allocwatch.New(allocwatch.Config{Address: node.Addr, Token: token.SecretID}).On(allocwatch.Host{}).Variables("default")
		l.Must(err)
		l.Eventually("the news to be deleted", func() bool {
			entries, _, err := store.Entries(context.Background(), api.NodesPrefix, 0, 0)
			if l.Must(err); len(entries) == 0 {
				return true
			}
			outdated := entries[0]
			outdated.Index--
			if l.Must(store.Remove(context.Background(), outdated)); storedNews(l, node.ID).State == "" {
				l.Fatalf("news was deleted by an outdated index")
			}
			l.Must(store.Remove(context.Background(), entries[0]))
			return false
		})
	})
}

func TestTheSlotOfAPurgedNodeIsFlaggedAndFreedIfItWasADrains(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		gone, next := l.Clients[0], l.Clients[1]
		const lost = "11111111-2222-3333-4444-555555555555"
		takenFor := func(purpose, group string) (held func() bool) {
			_, _, err := l.Nomad.Variables().Create(&nomad.Variable{
				Path: api.FleetPrefix + group, Items: nomad.VariableItems{"node_" + lost: `{"node_name":"edge-1","purpose":"` + purpose + `","max_concurrent":1}`},
			}, nil)
			l.Must(err)
			return func() bool {
				variable, _, err := l.Nomad.Variables().Read(api.FleetPrefix+group, nil)
				l.Must(err)
				return variable.Items["node_"+lost] != ""
			}
		}
		rebootHolds := takenFor(api.ForReboot, "edge")
		gone.Drainhold("drain", "-fleet").WantExit(0)
		gone.Kill()
		_, _, err := l.Nomad.Nodes().Purge(gone.ID, nil)
		l.Must(err)

		lab.WantText(l, next.Drainhold("fleet", "status").WantExit(0).Stdout, "GONE: the slot of "+gone.Name, "GONE: the slot of edge-1")
		lab.WantText(l, next.Drainhold("doctor", "-json").Stdout, "slot_of_gone_node", "fleet release "+gone.ID, "fleet release "+lost)
		wantHolders(l, gone.ID)
		next.Drainhold("drain", "-fleet").WantExit(0)
		wantHolders(l, next.ID)

		drainHolds := takenFor(api.ForDrain, "db")
		next.StartDrainhold("agent")
		l.Eventually("an idle agent to free the drain's slot", func() bool { return !drainHolds() })
		l.Eventually("the metric", func() bool { return strings.Contains(metrics(l, next), `drainhold_fleet_slots_gone{group="edge"} 1`) })
		if !rebootHolds() {
			l.Errorf("the slot of a reboot was freed")
		}
	})
}

func TestTheLastReleaseSharesTheSlotsAndLeavesAPauseInPlace(t *testing.T) {
	// The sandbox has no network, and finds it cached.
	release, err := provision.Released(t.Context())
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		if err != nil {
			l.Skipf("needs the last release: %v", err)
		}
		old, current := l.Clients[0], l.Clients[1]
		released := func(args ...string) *lab.Process {
			return l.Start(slices.Concat([]string{"env"}, old.Env, []string{release.Binary}, args)...)
		}
		current.Drainhold("drain", "-fleet").WantExit(0)
		current.Drainhold("fleet", "pause").WantExit(0)
		current.Drainhold("fleet", "pause", "-group", "default", "-m", "kept").WantExit(0)
		lab.WantText(l, released("fleet", "status").Wait().WantExit(0).Stdout, current.Name)
		waiting := released("drain", "-fleet")
		waiting.WaitLine("held by " + current.Name)
		current.Drainhold("resume").WantExit(0)
		waiting.Wait().WantExit(0)
		wantHolders(l, old.ID)

		lab.WantText(l, current.Drainhold("fleet", "continue").WantExit(0).Stdout, "group default", "kept", "every group")
		waiting = current.StartDrainhold("drain", "-fleet")
		waiting.WaitLine("held by " + old.Name)
		released("resume").Wait().WantExit(0)
		waiting.Wait().WantExit(0)
		wantHolders(l, current.ID)
	})
}

func TestAPauseThatNoNodeWouldSeeIsToldOf(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, Clients: 1}, func(l *lab.Lab) {
		node, ops := l.Clients[0], laptop{l, l.Servers[0].Addr, ""}
		_, err := l.Nomad.Namespaces().Register(&nomad.Namespace{Name: "ops"}, nil)
		l.Must(err)
		node.Configure(`fleet { namespace = "ops" }`)
		node.Drainhold("drain", "-fleet").WantExit(0)
		// The variable that the first pause leaves must not pass for a sign of nodes.
		for range 2 {
			lab.WantText(l, ops.run("fleet", "pause").WantExit(0).Stdout, `namespace "default"`, "-namespace")
		}
		if said := ops.run("fleet", "pause", "-namespace", "ops").WantExit(0).Stdout; strings.Contains(said, "-namespace") {
			l.Errorf("the right namespace was doubted: %s", said)
		}
	})
}

func TestAnAgentNeitherRepeatsTheHoldersNorAPauseThatItCannotSee(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		holder, node := l.Clients[0], l.Clients[1]
		holder.Drainhold("drain", "-fleet").WantExit(0)
		proxy := node.Proxy()
		node.StartDrainhold("agent")
		l.Eventually("the node's news", func() bool { return storedNews(l, node.ID).State == api.InService })
		node.StartDrainhold("drain", "-fleet").WaitLine("held by " + holder.Name)
		l.Eventually("news of the wait", func() bool { return strings.Contains(storedNews(l, node.ID).WaitsFor, "slot") })
		if wait := storedNews(l, node.ID).WaitsFor; strings.Contains(wait, holder.Name) {
			l.Errorf("every waiting node would write at every turn: %s", wait)
		}

		paused := func() bool { return strings.Contains(metrics(l, node), "drainhold_fleet_paused{") }
		holder.Drainhold("fleet", "pause").WantExit(0)
		node.Drainhold("doctor")
		l.Eventually("the metric", paused)
		proxy.On("GET /v1/vars", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
		holder.Drainhold("fleet", "continue").WantExit(0)
		if said := node.Drainhold("doctor", "-json").Stdout; strings.Contains(said, "roll_paused") || paused() {
			l.Errorf("an agent that cannot see the roll still calls it paused, which keeps the fleet's alert on")
		}
	})
}
