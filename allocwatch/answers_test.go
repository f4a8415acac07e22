package allocwatch

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/drainhold/drainhold/drain"
)

const someAlloc = "0a1b2c3d-0000-4000-8000-0123456789ab"

// nodeBehind gives a node whose agent has the given answers by path, and 404 otherwise.
func nodeBehind(t *testing.T, host Host, answer func(path string) string) *Node {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body := answer(r.URL.Path); body {
		case "":
			http.NotFound(w, r)
		case "fail":
			http.Error(w, "no leader", http.StatusInternalServerError)
		case "redirect":
			http.Redirect(w, r, "/v1/node/other", http.StatusMovedPermanently)
		default:
			w.Header().Set("X-Nomad-Index", "7")
			fmt.Fprint(w, body)
		}
	}))
	t.Cleanup(server.Close)
	host.NodeID = "n"
	return New(Config{Address: server.URL, Token: "t"}).On(host)
}

func answers(byPath map[string]string) func(string) string {
	return func(path string) string { return byPath[path] }
}

const knownNode = `{"ID": "n", "SchedulingEligibility": "eligible"}`

func TestTheNotFoundOfAnExitingAgentIsNoFact(t *testing.T) {
	host := Host{AllocDir: t.TempDir()}
	if err := os.Mkdir(filepath.Join(host.AllocDir, someAlloc), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, exiting := range []bool{true, false} {
		byPath := map[string]string{"/v1/acl/token/self": `{"Type": "client", "Policies": ["denies"], "Roles": [{"ID": "r"}]}`, "/v1/status/leader": `""`}
		if !exiting {
			byPath["/v1/status/leader"], byPath["/v1/node/n"] = `"10.0.0.1:4647"`, knownNode
		}
		node := nodeBehind(t, host, answers(byPath))
		store, _ := node.Variables("default")
		_, _, variable := store.Read(t.Context(), "slots", 0, 0)
		_, access := node.client.Access(t.Context())
		_, elsewhere := node.Elsewhere(t.Context(), someAlloc)
		omission := node.omission(t.Context(), drain.List{})
		if (variable != nil) != exiting || (access != nil) != exiting || (elsewhere != nil) != exiting || (omission != "") != exiting {
			t.Errorf("exiting %t: the variable gave %v, the policies %v, the owner %v and the directory %q", exiting, variable, access, elsewhere, omission)
		}
	}
}

func TestOnlyAnotherNodesAllocationIsElsewhere(t *testing.T) {
	for nodeID, want := range map[string]bool{"n": false, "other": true} {
		node := nodeBehind(t, Host{}, func(string) string { return fmt.Sprintf(`{"ID": %q, "NodeID": %q}`, someAlloc, nodeID) })
		if got, err := node.Elsewhere(t.Context(), someAlloc); got != want || err != nil {
			t.Errorf("on %s it gave %t, %v", nodeID, got, err)
		}
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	node := nodeBehind(t, Host{}, answers(map[string]string{"/v1/node/n": "redirect", "/v1/node/other": knownNode}))
	if _, err := node.ReadNode(t.Context()); err == nil {
		t.Error("another path's answer was taken")
	}
}

func TestTheCensusGoesOnPastAnErrorAndKeepsItsProgress(t *testing.T) {
	const services = 50
	var reads atomic.Int32
	var mended atomic.Bool
	node := nodeBehind(t, Host{}, func(path string) string {
		name, isService := strings.CutPrefix(path, "/v1/service/")
		switch {
		case path == "/v1/services":
			names := []string{`{"ServiceName": "a/b"}`}
			for i := range services {
				names = append(names, fmt.Sprintf(`{"ServiceName": "s%d"}`, i))
			}
			return `[{"Namespace": "default", "Services": [` + strings.Join(names, ",") + `]}]`
		case path == "/v1/allocation/answered/services":
			return `[]`
		case path == "/v1/job/web/services":
			return `[{"ID": "a/b", "ServiceName": "a/b", "NodeID": "n", "AllocID": "collected"}]`
		case !isService:
			return ""
		case name == "a/b", name == "s0" && !mended.Load():
			return "fail"
		}
		reads.Add(1)
		return `[]`
	})
	registry := &registryWitness{node: node}
	ask := func(ctx context.Context, id string) (drain.Findings, error) {
		return registry.List(ctx, drain.Query{Allocs: []drain.Alloc{{ID: "answered", Type: drain.Service}, {ID: id, Job: "web", Type: drain.Service}}})
	}
	if found, err := ask(t.Context(), "collected"); err != nil || len(found.Doubts) != 1 || found.Doubts["collected"] == "" || reads.Load() != services-1 {
		t.Errorf("%d reads gave %+v, %v", reads.Load(), found, err)
	}
	mended.Store(true)
	if _, err := registry.List(t.Context(), drain.Query{Census: true}); err != nil || reads.Load() != services {
		t.Errorf("the census took %d reads in all, and gave %v", reads.Load(), err)
	}
	if found, err := ask(t.Context(), "collected"); err != nil || len(found.Leftovers) != 1 || found.Leftovers[0].Clearable {
		t.Errorf("a service that only its job shows gave %+v, %v", found, err)
	}
}

func TestAPendingTaskKeepsAVolumeInUse(t *testing.T) {
	volume := wireVolume{Allocations: []wireAlloc{{ID: "other", NodeID: "n", ClientStatus: "failed", TaskStates: map[string]wireTaskState{"poststop": {State: "pending"}}}}}
	if !volume.inUseOn("n", someAlloc) {
		t.Error("the volume could be detached under a poststop task")
	}
}

func TestACensusOfVolumesAsksNothingWithoutMounts(t *testing.T) {
	csi := csiWitness{nodeBehind(t, Host{StateDir: t.TempDir()}, func(path string) string {
		t.Errorf("it asked for %s", path)
		return ""
	})}
	if found, err := csi.List(t.Context(), drain.Query{Census: true}); err != nil || len(found.Leftovers) > 0 || !csi.Source().Census {
		t.Errorf("it gave %+v, %v", found, err)
	}
}

func TestACollectedAllocationsDirectoryIsAskedAboutOnce(t *testing.T) {
	host := Host{AllocDir: t.TempDir()}
	if err := os.Mkdir(filepath.Join(host.AllocDir, someAlloc), 0o700); err != nil {
		t.Fatal(err)
	}
	var asks atomic.Int32
	node := nodeBehind(t, host, func(path string) string {
		if path == "/v1/node/n" {
			return knownNode
		}
		asks.Add(1)
		return ""
	})
	for range 2 {
		if gap := node.omission(t.Context(), drain.List{}); gap != "" || asks.Load() != 1 {
			t.Errorf("%d requests gave %q", asks.Load(), gap)
		}
	}
}
