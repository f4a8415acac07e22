package witnesses

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

// wantPluginsLast checks that the node is empty, and that its node plugin outlived the last call for each volume.
func wantPluginsLast(l *lab.Lab, plugin *labcsi.Plugin, node *lab.Client, last labcsi.Method, volumes ...string) {
	l.Helper()
	log := plugin.Log().Node(node.Name)
	stops := log.Mode("node").Of(labcsi.PluginStop, labcsi.Done)
	if live := node.LiveAllocs(); len(live) > 0 || len(stops) != 1 || node.Info().DrainStrategy != nil {
		l.Fatalf("%d allocations are live or the drain is open, and the node plugin stopped %d times", len(live), len(stops))
	}
	for _, volume := range volumes {
		if done := log.Volume(volume).Of(last, labcsi.Done); len(done) == 0 || done[0].Time.After(stops[0].Time) {
			l.Errorf("%s of %s was not done before the node plugin stopped: %+v", last, volume, log)
		}
		for _, id := range plugin.Claims(volume) {
			if l.Alloc(id).NodeID == node.ID {
				l.Errorf("%s is still claimed by %s", volume, id)
			}
		}
	}
}

func wantNodePluginRunning(l *lab.Lab, plugin *labcsi.Plugin, drain *lab.Process) {
	l.Helper()
	l.Consistently(2*time.Second, "the drain and the node plugin go on", func() bool {
		return drain.Running() && len(plugin.Log().Mode("node").Of(labcsi.PluginStop, labcsi.Done)) == 0
	})
}

func TestPluginsStopWithoutTheDeadlineOnceASlowUnpublishEnds(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		plugin := labcsi.Start(l, labcsi.Options{ControllerOn: node.Node})
		shards := plugin.RegisterPerAlloc("shard", 2)
		node.Place(labcsi.ClaimPerAlloc(lab.Job{Name: "store", Count: 2, MaxParallel: 2}, "shard"))
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: time.Hour, Spare: shards[0]})

		drain := node.StartDrainhold("drain", "-deadline", "1h")
		l.Eventually("the slow unpublish", func() bool { return len(plugin.Log().Volume(shards[1]).Of(labcsi.NodeUnpublish, labcsi.Began)) > 0 })
		l.Eventually("Nomad's drain to end", func() bool { return node.Info().DrainStrategy == nil })
		wantNodePluginRunning(l, plugin, drain)
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{})

		wantClear(l, drain.Wait())
		// Nomad itself has stopped the controller by then, and may skip its part.
		wantPluginsLast(l, plugin, node, labcsi.NodeUnpublish, shards...)
	})
}

// withholdDrainer shows a drain as open until it is cancelled, while the servers do nothing about it.
func withholdDrainer(node *lab.Client) {
	var open atomic.Pointer[nomad.NodeUpdateDrainRequest]
	proxy := node.Proxy()
	proxy.On("(PUT|POST) /v1/node/.*/drain", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		var request nomad.NodeUpdateDrainRequest
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if old := open.Load(); old != nil && len(request.Meta) == 0 {
			request.Meta = old.Meta
		}
		open.Store(&request)
		// The servers only make the node ineligible. A null drain then gives a real reply.
		next.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/v1/node/"+node.ID+"/eligibility", strings.NewReader(`{"Eligibility": "ineligible"}`)))
		next.ServeHTTP(w, httptest.NewRequest(http.MethodPut, r.URL.Path, strings.NewReader(`{}`)))
	})
	proxy.On("GET /v1/node/[^/]*$", lab.Rewrite(func(_ http.Header, body []byte) []byte {
		var info nomad.Node
		request := open.Load()
		if request == nil || json.Unmarshal(body, &info) != nil {
			return body
		}
		info.LastDrain = &nomad.DrainMetadata{Status: nomad.DrainStatusCanceled, Meta: request.Meta}
		if spec := request.DrainSpec; spec != nil {
			info.Drain, info.LastDrain.Status = true, nomad.DrainStatusDraining
			info.DrainStrategy = &nomad.DrainStrategy{DrainSpec: *spec, ForceDeadline: time.Now().Add(spec.Deadline)}
		}
		body, _ = json.Marshal(info)
		return body
	}))
}

func TestDrainThatStaysOpenWithOnlyPluginsLeftIsFinished(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		plugin := labcsi.Start(l, labcsi.Options{ControllerOn: node.Node})
		plugin.Register("data")
		db := node.Place(labcsi.Claim(lab.Job{Name: "db"}, "data"))[0]
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: time.Hour})
		stopJob(l, "db")
		withholdDrainer(node)

		drain := node.StartDrainhold("drain", "-deadline", "1h")
		drain.WaitLine(db.ID[:8] + ": stopped")
		wantNodePluginRunning(l, plugin, drain)
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{})

		wantSaid(l, wantClear(l, drain.Wait()).Stdout, "only CSI plugins are left", "ending Nomad's drain")
		wantPluginsLast(l, plugin, node, labcsi.ControllerUnpublish, "data")
	})
}

// Nomad releases the claim all the same, and retries in the background.
func TestNodePluginOutlivesAFailedUnmount(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true, Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		plugin := labcsi.Start(l, labcsi.Options{Controller: lab.System})
		plugin.Register("data")
		db := node.Place(labcsi.Claim(lab.Job{Name: "db"}, "data"))[0]
		// The lab's plugin has no privileges, so the scenario mounts and unmounts for it.
		target := plugin.Targets(db.ID)[0]
		l.Must(syscall.Mount("data", target, "tmpfs", 0, ""))
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Fail: true})

		drain := node.StartDrainhold("drain", "-deadline", "1h")
		l.Eventually("the release", func() bool { return len(plugin.Claims("data")) == 0 })
		wantNodePluginRunning(l, plugin, drain)
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: time.Hour})
		l.Eventually("Nomad to try again", func() bool {
			log := plugin.Log()
			return len(log.Of(labcsi.NodeUnpublish, labcsi.Began)) > len(log.Of(labcsi.NodeUnpublish, labcsi.Failed))
		})
		l.Must(syscall.Unmount(target, 0))
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{})

		wantClear(l, drain.Wait())
		wantPluginsLast(l, plugin, node, labcsi.ControllerUnpublish, "data")
	})
}

func TestStuckClaimIsDetachedOnlyOnceTheVolumesTasksAreGone(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true, Clients: 1, ACL: true, ClientHCL: patientClients}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
		plugin := labcsi.Start(l, labcsi.Options{Controller: lab.System})
		plugin.Register("data")
		placed := node.Place(labcsi.ClaimShared(lab.Job{Name: "quick"}, "data"), labcsi.ClaimShared(lab.Job{Name: "slow", Tasks: stubborn}, "data"))
		quick, slow := placed[0], placed[1]
		plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{Fail: true})
		const detach = "DELETE /v1/volume/csi/data/detach"
		proxy, mended := node.Proxy(), make(chan struct{})
		proxy.On(detach, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			<-mended
			next.ServeHTTP(w, r)
		})
		asked := func() bool { return len(proxy.Requests(detach)) > 0 }

		drain := node.StartDrainhold("drain", "-deadline", "1h")
		drain.WaitLine(quick.ID[:8] + ": stopped")
		// A stuck claim is left to Nomad for 20 s.
		l.Consistently(22*time.Second, "a volume in use is not detached", func() bool { return !asked() })
		signalTask(l, slow.ID, syscall.SIGKILL)
		l.Eventually("the detach", asked)
		plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{})
		close(mended)

		wantUnsaid(l, wantClear(l, drain.Wait()).Stdout, "could not clear")
		wantPluginsLast(l, plugin, node, labcsi.ControllerUnpublish, "data")
	})
}
