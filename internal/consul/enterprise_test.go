package consul_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/witness"
)

// enterprise answers as Consul Enterprise does, by Consul's source: the agent's
// lists and the catalog's node refuse the wildcard, and the agent counts the
// services of all namespaces together.
type enterprise struct {
	// allocs gives, by namespace, the allocations that have a service there.
	allocs map[string][]string
	// hidden is a namespace in which the token may do nothing.
	hidden   string
	aclsOff  bool
	requests atomic.Int32
	tokens   atomic.Int32
}

func (e *enterprise) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.requests.Add(1)
	if r.Header.Get("X-Consul-Token") != "" {
		e.tokens.Add(1)
	}
	namespace := cmp.Or(r.FormValue("ns"), "default")
	var entries []string
	for _, id := range e.allocs[namespace] {
		entries = append(entries, fmt.Sprintf(`%q:{"ID":"_nomad-task-%[1]s-web","Service":"web","Namespace":%q}`, id, namespace))
	}
	services := "{" + strings.Join(entries, ",") + "}"
	switch path := r.URL.Path; {
	case namespace == "*" && path != "/v1/health/node/n":
		http.Error(w, "the wildcard namespace is not allowed", http.StatusBadRequest)
	case path == "/v1/agent/self":
		count := 0
		for _, ids := range e.allocs {
			count += len(ids)
		}
		fmt.Fprintf(w, `{"Config":{"NodeName":"n","Version":"1.20.1","VersionMetadata":"ent"},"Stats":{"agent":{"services":"%d"}}}`, count)
	case path == "/v1/internal/acl/authorize" && e.aclsOff:
		http.Error(w, "ACL support disabled", http.StatusUnauthorized)
	case path == "/v1/internal/acl/authorize":
		var asked []struct {
			Namespace string
			Allow     bool
		}
		_ = json.NewDecoder(r.Body).Decode(&asked)
		for i := range asked {
			asked[i].Allow = e.hidden == "" || asked[i].Namespace != e.hidden
		}
		_ = json.NewEncoder(w).Encode(asked)
	case path == "/v1/namespaces":
		names := []string{`{"Name":"default"}`}
		for name := range e.allocs {
			if name != "default" && name != e.hidden {
				names = append(names, fmt.Sprintf(`{"Name":%q}`, name))
			}
		}
		fmt.Fprint(w, "["+strings.Join(names, ",")+"]")
	case path == "/v1/agent/services":
		fmt.Fprint(w, services)
	case path == "/v1/agent/checks":
		fmt.Fprint(w, "{}")
	case path == "/v1/catalog/node/n":
		fmt.Fprintf(w, `{"Node":{"Node":"n"},"Services":%s}`, services)
	case path == "/v1/catalog/service/consul" && r.FormValue("ns") == "default" && r.FormValue("partition") == "default":
		fmt.Fprint(w, `[{"Node":"server"}]`)
	default:
		fmt.Fprint(w, "[]")
	}
}

func (e *enterprise) start(t *testing.T) consul.Config {
	server := httptest.NewServer(e)
	t.Cleanup(server.Close)
	return consul.Config{Address: server.URL, InUse: func() bool { return true }}
}

func owners(found witness.Findings) (ids []string) {
	for _, leftover := range found.Leftovers {
		ids = append(ids, leftover.AllocID)
	}
	slices.Sort(ids)
	return ids
}

func TestAStrangerIsSoughtInEveryNamespace(t *testing.T) {
	for _, aclsOff := range []bool{false, true} {
		agent := &enterprise{aclsOff: aclsOff, allocs: map[string][]string{"default": {"9" + allocID[1:]}, "shop": {allocID}}}
		if found, err := list(t, agent.start(t), witness.Alloc{ID: allocID}); err != nil || !slices.Equal(owners(found), []string{allocID}) {
			t.Errorf("with ACLs off %t, found %+v, %v", aclsOff, found, err)
		}
	}
}

func TestAHiddenNamespaceKeepsAStrangerUnknown(t *testing.T) {
	agent := &enterprise{hidden: "shop", allocs: map[string][]string{"shop": {allocID}}}
	if found, err := list(t, agent.start(t), witness.Alloc{ID: allocID}); err == nil || !strings.Contains(err.Error(), "sees only part") {
		t.Errorf("found %+v, %v", found, err)
	}
}

func TestTheNamespaceOfNomadsAgentIsAsked(t *testing.T) {
	config := (&enterprise{allocs: map[string][]string{"shop": {allocID}}}).start(t)
	config.Namespace = "shop"
	alloc := witness.Alloc{ID: allocID, Type: drain.Service, ConsulServices: true}
	if found, err := list(t, config, alloc); err != nil || len(found.Leftovers) != 1 {
		t.Errorf("found %+v, %v", found, err)
	}
	// This Consul never lets go of a service.
	if err := consul.New(config).Deregister(t.Context(), []witness.Alloc{alloc})[alloc.ID]; err == nil {
		t.Error("Deregister overlooked the service")
	}
}

func TestEachClusterHasItsOwnWitness(t *testing.T) {
	agent := &enterprise{}
	config := agent.start(t)
	config.Token, config.OtherClusters = "of-the-default", []string{"east"}
	main := consul.New(config)
	config.Cluster = "east"
	east := consul.New(config)
	if err := east.Check(t.Context()); err != nil || agent.tokens.Load() > 0 || east.Source().Name != "consul/east" {
		t.Errorf("%s sent %d tokens, and gave %v", east.Source().Name, agent.tokens.Load(), err)
	}
	for _, c := range []struct {
		clusters          []string
		main, east, doubt bool
	}{
		{nil, true, false, false},
		{[]string{"east"}, false, true, false},
		{[]string{"default", "east"}, true, true, false},
		{[]string{"west"}, true, false, true},
		{[]string{"east", "west"}, true, true, true},
	} {
		alloc := witness.Alloc{ID: allocID, Type: drain.Service, ConsulServices: true, ConsulClusters: c.clusters}
		if main.Source().Covers(alloc) != c.main || east.Source().Covers(alloc) != c.east {
			t.Errorf("the wrong witnesses cover %q", c.clusters)
		}
		for w, want := range map[*consul.Witness]bool{main: c.doubt, east: false} {
			found, err := w.List(t.Context(), witness.Query{Allocs: []witness.Alloc{alloc}})
			if err != nil || strings.Contains(found.Doubts[allocID], `"west"`) != want {
				t.Errorf("%s gave %+v, %v for %q", w.Source().Name, found, err, c.clusters)
			}
		}
	}
}

func TestACensusListsWhatIsNotAnotherNodes(t *testing.T) {
	known, collected, neighbours := "1"+allocID[1:], "2"+allocID[1:], "3"+allocID[1:]
	agent := &enterprise{allocs: map[string][]string{"default": {known, neighbours}, "shop": {collected}}}
	config := agent.start(t)
	census := func() ([]string, error) {
		found, err := consul.New(config).List(t.Context(), witness.Query{Census: true, Known: map[string]bool{known: true}})
		return owners(found), err
	}
	if ids, err := census(); err != nil || !slices.Equal(ids, []string{known}) || !consul.New(config).Source().Census {
		t.Errorf("with no one to ask, found %q, %v", ids, err)
	}
	config.Elsewhere = func(_ context.Context, id string) (bool, error) { return id != collected, nil }
	if ids, err := census(); err != nil || !slices.Equal(ids, []string{known, collected}) {
		t.Errorf("found %q, %v", ids, err)
	}
	config.Elsewhere = func(context.Context, string) (bool, error) { return false, errors.New("no leader") }
	if ids, err := census(); err == nil || !slices.Equal(ids, []string{known}) {
		t.Errorf("without Nomad's servers, found %q, %v", ids, err)
	}
	config.InUse = func() bool { return false }
	agent.requests.Store(0)
	if ids, err := census(); err != nil || len(ids) > 0 || agent.requests.Load() > 0 {
		t.Errorf("where Consul is not in use, %d requests found %q, %v", agent.requests.Load(), ids, err)
	}
}
