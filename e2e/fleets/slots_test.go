// Package fleets tests nodes that take turns.
package fleets

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/fleet"
)

// holders reads from Nomad which nodes hold the default group's slots.
func holders(l *lab.Lab) []string {
	l.Helper()
	var ids []string
	l.Retry("the slots to be read", func() error {
		variable, _, err := l.Nomad.Variables().Peek("drainhold/fleet/default", nil)
		if variable != nil {
			for key := range variable.Items {
				if id, ok := strings.CutPrefix(key, "node_"); ok {
					ids = append(ids, id)
				}
			}
		}
		return err
	})
	return ids
}

func wantHolders(l *lab.Lab, ids ...string) {
	l.Helper()
	if got := holders(l); !slices.Equal(got, ids) {
		l.Fatalf("the slots are held by %v, want %v", got, ids)
	}
}

func awaitFree(l *lab.Lab) {
	l.Helper()
	l.Eventually("the slot to be free", func() bool { return len(holders(l)) == 0 })
}

func metrics(l *lab.Lab, client *lab.Client) string {
	response, err := http.Get("http://" + client.HTTPAddr + "/metrics")
	l.Must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	l.Must(err)
	return string(page)
}

func TestASecondDrainWaitsUntilTheFirstNodeIsBackInService(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		first, second, token := l.Clients[0], l.Clients[1], l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID
		first.Setenv("NOMAD_TOKEN", token)
		second.Setenv("NOMAD_TOKEN", token)
		first.Place(lab.Job{Name: "web"})
		second.StartDrainhold("agent").WaitLine("in service")

		first.Drainhold("drain", "-fleet", "-deadline", "30s").WantExit(0)
		wantHolders(l, first.ID)
		slots := second.Drainhold("fleet", "status").WantExit(0).Stdout
		l.Logf("\n%s", slots)
		lab.WantText(l, slots, first.Name, first.ID[:8], "drain")
		lab.WantText(l, second.Drainhold("drain", "-fleet", "-timeout", "12s").WantExit(1).Stderr, "no fleet slot within 6s", first.Name)

		waiting := second.StartDrainhold("drain", "-fleet", "-deadline", "30s")
		waiting.WaitLine("waiting for a fleet slot")
		var status control.Status
		l.Must(json.Unmarshal([]byte(second.Drainhold("status", "-json").WantExit(0).Stdout), &status))
		if status.Fleet == nil || status.Fleet.Held || status.Fleet.Waited <= 0 || !second.Eligible() {
			l.Fatalf("while waiting, the status has %+v and the node's eligibility is %v", status.Fleet, second.Eligible())
		}

		lab.WantText(l, second.Drainhold("status").WantExit(0).Stdout, "fleet slot: waiting in group default for ")
		lab.WantText(l, metrics(l, second), "drainhold_fleet_slot_waiting 1\n", "drainhold_fleet_slot_held 0\n")

		first.Drainhold("resume").WantExit(0)
		waiting.Wait().WantExit(0)
		lab.WantText(l, second.Drainhold("status").WantExit(0).Stdout, "fleet slot: held in group default since ")
		lab.WantText(l, metrics(l, second), "drainhold_fleet_slot_waiting 0\n", "drainhold_fleet_slot_held 1\n")
		wantHolders(l, second.ID)
		second.WantVacated()

		// The agent gives the slot back however the node returns.
		_, err := l.Nomad.Nodes().ToggleEligibility(second.ID, true, nil)
		l.Must(err)
		awaitFree(l)

		first.Drainhold("drain", "-fleet", "-force").WantExit(0)
		lab.WantText(l, second.Drainhold("fleet", "release", "nobody").WantExit(2).Stderr, "no node")
		second.Drainhold("fleet", "release", first.Name).WantExit(0)
		wantHolders(l)

		first.Setenv("NOMAD_TOKEN", l.NewToken("agent { policy = \"read\" }\nnode { policy = \"write\" }").SecretID)
		lab.WantText(l, first.Drainhold("drain", "-fleet").WantExit(2).Stderr, "drainhold/fleet/default")
		wantHolders(l)
	})
}

func TestALostReplyOrACrashLeaksNoSlot(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		proxy := node.Proxy()
		agent := node.StartDrainhold("agent")
		agent.WaitLine("in service")

		// The claim is made, but drainhold never hears of it.
		mend := proxy.On("PUT /v1/var/drainhold/fleet/", lab.DropReply)
		command := node.StartDrainhold("drain", "-fleet")
		l.Eventually("the claim to land", func() bool { return len(holders(l)) == 1 })
		agent.Kill()
		command.Wait().WantExit(1)
		mend()
		agent.Start()
		awaitFree(l)
		if !node.Eligible() {
			l.Fatalf("the node was drained without knowing that it had a slot")
		}

		var lost atomic.Bool
		proxy.On("PUT /v1/var/drainhold/fleet/", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if lost.CompareAndSwap(false, true) {
				lab.DropReply(w, r, next)
			}
			next.ServeHTTP(w, r)
		})
		node.Drainhold("drain", "-fleet").WantExit(0)
		wantHolders(l, node.ID)
		node.Drainhold("resume").WantExit(0)
		awaitFree(l)

		l.Servers[0].Kill()
		node.Drainhold("drain", "-fleet").WantExit(2)
		l.Servers[0].Start()
		wantHolders(l)
	})
}

func TestANomadWithoutVariablesGetsAClearRefusal(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, Clients: 1, Nomad: "1.3.14"}, func(l *lab.Lab) {
		node := l.Clients[0]
		for _, args := range [][]string{{"drain", "-fleet"}, {"fleet", "status"}} {
			lab.WantText(l, node.Drainhold(args...).WantExit(2).Stderr, "need Nomad 1.4", "1.3.14")
		}
		if !node.Eligible() {
			l.Errorf("the node was drained")
		}
	})
}

// Each claimant is a goroutine with its own connection, which crashes by having
// its context end at a random moment. It then recovers as the agent does.
func TestFiftyClaimantsWithCrashesNeverShareOrLeakASlot(t *testing.T) {
	const claimants, limit = 50, 3
	lab.Run(t, lab.Options{NoDocker: true, Clients: 1}, func(l *lab.Lab) {
		proxy := l.NewProxy(l.Clients[0].Addr)
		var lostReplies, crashes, inside, most atomic.Int64
		var late sync.WaitGroup
		proxy.On("PUT /v1/var/drainhold/fleet/", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if rand.N(8) == 0 {
				lostReplies.Add(1)
				lab.DropReply(w, r, next)
			}
			// Some writes arrive only after their sender has crashed and recovered.
			if rand.N(8) == 0 {
				late.Add(1)
				defer late.Done()
				time.Sleep(rand.N(300 * time.Millisecond))
				r = r.WithContext(context.WithoutCancel(r.Context()))
			}
			next.ServeHTTP(w, r)
		})
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
		defer cancel()

		var all sync.WaitGroup
		for i := range claimants {
			all.Go(func() {
				client := allocwatch.New(allocwatch.Config{Address: proxy.Addr})
				store, _ := client.On(allocwatch.Host{}).Variables("default")
				slot := fleet.Slot{NodeID: fmt.Sprint("claimant-", i), Limit: limit}
				for served := false; !served && ctx.Err() == nil; {
					life, crash := context.WithTimeout(ctx, rand.N(4*time.Second))
					group, err := fleet.Read(life, store, "default")
					for err == nil && !served {
						if group, served, err = group.Take(life, store, slot); err == nil && !served {
							group, err = group.Next(life, store, time.Second)
						}
					}
					if life.Err() != nil {
						crashes.Add(1)
					}
					crash()
					if served {
						for now := inside.Add(1); now > most.Load(); {
							most.Store(now)
						}
						time.Sleep(100 * time.Millisecond)
						inside.Add(-1)
					}
					for _, err := fleet.Release(ctx, store, "default", slot.NodeID); err != nil && ctx.Err() == nil; {
						_, err = fleet.Release(ctx, store, "default", slot.NodeID)
					}
				}
			})
		}
		all.Wait()
		late.Wait()
		l.Must(ctx.Err())
		l.Logf("%d crashes and %d lost replies; at most %d held a slot at once", crashes.Load(), lostReplies.Load(), most.Load())
		if most.Load() > limit || crashes.Load() == 0 || lostReplies.Load() == 0 {
			l.Errorf("want at most %d at once, and some of each fault", limit)
		}
		wantHolders(l)
	})
}
