package costs

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/journal"
)

func TestARunningAgentDoesNotReadTheHistoryAgain(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.11.3"}, "1.3.14", "1.9.7") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, Clients: 1, NoDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				node.GrowHistory("past", ended, padding)
				proxy := node.Proxy()
				agent := startSettled(l, node, proxy)
				lists := proxy.Meter(wholeList)
				began := time.Now()
				// The list may be read once a minute, to learn what was collected.
				mostLists := func() int { return int(time.Since(began) / (45 * time.Second)) }

				jobs := []lab.Job{{Name: "web", Count: 3, Register: lab.InNomad}}
				for priority := 1; priority <= 4; priority++ {
					jobs = append(jobs, lab.Job{Name: fmt.Sprint("system", priority), Type: lab.System, Priority: priority})
				}
				live := node.Place(jobs...)
				for _, alloc := range live {
					l.Eventually("the agent to fetch "+alloc.Name, func() bool { return len(proxy.Requests("GET /v1/allocation/"+alloc.ID+"$")) > 0 })
				}
				if lists().Requests > mostLists() {
					l.Errorf("7 new allocations cost %+v of whole lists", lists())
				}

				lists, all := proxy.Meter(wholeList), proxy.Meter("")
				story := drainClear(l, node, "-force")
				if found := len(story.Find(drain.KindFound, "")); found != len(live) {
					l.Errorf("the drain tells of %d allocations, want %d:\n%s", found, len(live), story)
				}
				l.Logf("the drain cost %+v", all())
				for _, request := range proxy.Requests(`GET /v1/(allocations|allocation/.*|node/[^/]*)$`) {
					if request.Query.Has("stale") {
						l.Errorf("%s was not read consistently", request.Path)
					}
				}
				if lists().Requests > mostLists() || all().Requests > 200+10*int(time.Since(began).Seconds()) {
					l.Errorf("the drain cost %+v, with %+v of whole lists", all(), lists())
				}
				node.Drainhold("check", "drained").WantExit(0)

				// Work that comes while the node is eligible for a moment is in no list that is read.
				_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, true, nil)
				l.Must(err)
				late := node.Place(lab.Job{Name: "late"})[0]
				_, err = l.Nomad.Nodes().ToggleEligibility(node.ID, false, nil)
				l.Must(err)
				if !slices.ContainsFunc(outstanding(l, node), func(o drain.Outstanding) bool { return o.Alloc != nil && o.Alloc.ID == late.ID }) {
					l.Errorf("status does not wait for %s", late.Name)
				}

				agent.Stop()
				kept, err := journal.Open(node.StateDir)
				l.Must(err)
				defer kept.Close()
				if !slices.ContainsFunc(kept.Allocs(), func(a drain.Alloc) bool { return a.ID == late.ID && len(a.Tasks) == 1 }) || len(kept.Allocs()) < ended {
					l.Errorf("the journal has %d allocations, and a sweep would need %s among them", len(kept.Allocs()), late.Name)
				}
			})
		})
	}
}

func TestWithoutAnAgentTheHistoryIsAskedAboutByItsJob(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.GrowHistory("past", ended, padding)
		node.Place(lab.Job{Name: "web", Count: 3, Register: lab.InNomad})
		proxy := node.Proxy()
		lists, registry := proxy.Meter(wholeList), proxy.Meter("/service")
		drainClear(l, node, "-force")
		if lists().Requests > 4 || registry().Requests >= ended/2 {
			l.Errorf("the drain cost %+v of whole lists, and %+v of the registry", lists(), registry())
		}
	})
}

// A frozen client makes no directory, so only the servers can tell of what was placed on it.
func TestAScopeShowsWhatWasPlacedSinceTheList(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.11.3"}, "1.3.14", "1.6.3", "1.9.7") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, NoDocker: true, ServerHCL: `server { heartbeat_grace = "10m" }`}, func(l *lab.Lab) {
				ctx, node := context.Background(), l.Clients[0]
				node.GrowHistory("past", 6, 0)
				host, err := allocwatch.New(allocwatch.Config{Address: node.Addr}).Identify(ctx)
				l.Must(err)
				reader := allocwatch.New(allocwatch.Config{Address: l.Servers[0].Addr}).On(host)
				whole, err := reader.Read(ctx, 1, false)
				l.Must(err)
				node.Freeze()
				defer node.Thaw()

				after := whole.List.Index
				for _, count := range []int{0, 1, 4, 40} {
					if count > 0 {
						l.Clients[1].GrowHistory(fmt.Sprint("other", count), 2, 0)
						spec := node.EndedSpec(fmt.Sprint("new", count), count, 0)
						_, _, err := l.Nomad.Jobs().Register(spec, nil)
						l.Must(err)
						l.Eventually("the placement", func() bool {
							stubs, _, err := l.Nomad.Jobs().Allocations(*spec.ID, false, &nomad.QueryOptions{})
							return err == nil && len(stubs) == count
						})
					}
					view, err := reader.ReadScope(ctx, 1, false, drain.Scope{PlacedAfter: after})
					if err != nil || view.Part == nil || len(view.Part.Allocs) != count {
						l.Fatalf("after %d placements the scope gave %+v, %v", count, view.Part, err)
					}
					after = view.Part.PlacedUpTo
				}

				collected := drain.Scope{Allocs: []drain.Ref{{ID: "0a1b2c3d-0000-4000-8000-0123456789ab"}}}
				if view, err := reader.ReadScope(ctx, 1, false, collected); err != nil || view.List == nil || len(view.List.Allocs) != 51 {
					l.Errorf("an allocation that the servers lack did not lead to the whole list: %v", err)
				}
			})
		})
	}
}
