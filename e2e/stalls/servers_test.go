package stalls

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestAllStopWhenEachRequestStopsOneAndStatusesAreDropped(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(lab.Job{Name: "a"}, lab.Job{Name: "b"}, lab.Job{Name: "c"}, lab.Job{Name: "d"})
		proxy := node.Proxy()
		var requests atomic.Int32
		withholdDrains(l, node, proxy, func() error { return stopAlloc(l, allocs[int(requests.Add(1)-1)%len(allocs)]) })
		var delivered atomic.Bool
		editAllocs(l, proxy, func(alloc *nomad.Allocation) {
			if i := slices.IndexFunc(allocs, func(a *nomad.Allocation) bool { return a.ID == alloc.ID }); !delivered.Load() {
				alloc.ClientStatus, alloc.TaskStates = allocs[i].ClientStatus, allocs[i].TaskStates
			}
		})

		running := node.StartDrainhold("drain", "-json")
		awaitEvents(l, node, lab.Exited, 4)
		l.Consistently(pastStall, "no verdict without the final statuses", running.Running)
		delivered.Store(true)

		story := wantClear(l, node, running)
		story.Want(drain.KindStall, "no_progress")
		story.Want(drain.KindCure, "renew")
		story.Want(drain.KindCure, "stop")
		story.Want(drain.KindCure, "end_drain")
	})
}

func TestDrainThatReadsCompleteEarlyIsNotBelieved(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Count: 2, Tasks: []lab.Task{{StopTakes: 2 * time.Second}}}, lab.Job{Name: "agent", Type: lab.System})
		showComplete(l, node.Proxy())

		wantClear(l, node, node.StartDrainhold("drain", "-json"))

		if events := l.Events().Node(node.Name); events[len(events)-2].Job != "agent" {
			t.Errorf("want the system job signalled last: %v", events)
		}
	})
}

func TestFinishedBatchThatReadsPendingIsAHarmAndIsLeftAlone(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(lab.Job{Name: "report", Type: lab.Batch, Tasks: []lab.Task{{Leader: true, FinishAfter: time.Second}, {}}}, endlessBatch)
		report := allocs[0]
		l.Eventually("the batch job's end", func() bool { return l.Alloc(report.ID).ClientStatus == "complete" })
		proxy := node.Proxy()
		var mended atomic.Bool
		editAllocs(l, proxy, func(alloc *nomad.Allocation) {
			if alloc.ID == report.ID && len(proxy.Requests(drainRequests)) > 0 && !mended.Load() {
				alloc.ClientStatus, alloc.DesiredTransition.Migrate = "pending", new(true)
				for _, state := range alloc.TaskStates {
					state.State = "pending"
				}
			}
		})

		running := node.StartDrainhold("drain", "-json")
		running.WaitLine("batch_rerun")
		finish(l, allocs[1])
		l.Consistently(pastStall, "no verdict while it reads pending", running.Running)
		mended.Store(true)

		harms := wantClear(l, node, running).Verdict.Harms
		if len(harms) != 1 || harms[0].Code != "batch_rerun" || harms[0].Alloc.ID != report.ID {
			t.Errorf("the harms are %v", harms)
		}
		wantNoRequest(l, proxy, cureRequests)
	})
}

func TestMarkedAllocationsInThreeNamespacesStopBeforeTheDeadline(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(lab.Job{Name: "web"}, lab.Job{Name: "web", Namespace: "blue"}, lab.Job{Name: "web", Namespace: "green"})
		proxy := node.Proxy()
		withholdDrains(l, node, proxy, func() error { return stopAlloc(l, allocs[0]) }).showMarked(l, proxy)
		showComplete(l, proxy)

		story := wantClear(l, node, node.StartDrainhold("drain", "-json", "-deadline", "1h"))

		story.Want(drain.KindStall, "marked_not_stopped")
		for _, namespace := range []string{"blue", "green"} {
			sent := slices.DeleteFunc(proxy.Requests(cureRequests), func(r lab.Request) bool { return r.Query.Get("namespace") != namespace })
			if len(sent) < 2 || sent[0].Path != "/v1/job/web/evaluate" {
				t.Errorf("want an evaluation and then a stop in %s, got %v", namespace, sent)
			}
		}
	})
}

func TestDeadlineThatNomadIgnoresIsEnforced(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(endlessBatch)
		proxy := node.Proxy()
		withholdDrains(l, node, proxy, nil)
		// The first stop is lost as well.
		var lost atomic.Bool
		proxy.On("PUT .*/stop$", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if lost.Swap(true) {
				next.ServeHTTP(w, r)
			} else {
				acknowledge(w)
			}
		})

		running := node.StartDrainhold("drain", "-json", "-deadline", "12s")
		story := wantClear(l, node, running)

		story.Want(drain.KindStall, "batch_running")
		story.Want(drain.KindStall, "deadline_passed")
		story.Want(drain.KindCure, "stop", "again")
		story.Want(drain.KindHarm, "batch_cut_short")
		if after := proxy.Requests(cureRequests)[0].Time.Sub(running.Wait().Began); after < 12*time.Second {
			t.Errorf("the batch job was stopped after %s, before its deadline", after)
		}
		wantNoRequest(l, proxy, "PUT .*/evaluate")
	})
}

func TestDrainEndsWithItsLastSysbatchTask(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		alloc := node.Place(lab.Job{Name: "backup", Type: lab.SysBatch})[0]
		running := node.StartDrainhold("drain", "-json", "-deadline", "1h")
		running.WaitLine("batch_running")
		wantUntouched(l, alloc)

		finish(l, alloc)

		story := wantClear(l, node, running)
		story.Want(drain.KindStall, "open_on_empty")
		story.Want(drain.KindCure, "renew")
		story.WantNo(drain.KindHarm)
		if status := node.Info().LastDrain.Status; status != nomad.DrainStatusComplete {
			t.Errorf("Nomad's drain is %s", status)
		}
		t.Logf("clear %s after the task's end", running.Wait().Ended.Sub(l.Events().Kind(lab.Exited)[0].Time))
	})
}
