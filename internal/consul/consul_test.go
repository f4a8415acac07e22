package consul_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/witness"
)

// fakeAgent stands in for the versions and editions of Consul that the lab cannot run.
type fakeAgent struct {
	version string
	// filters is a path whose answer is marked as filtered.
	filters string

	mu       sync.Mutex
	requests []string
}

const allocID = "11111111-2222-3333-4444-555555555555"

func (f *fakeAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests = append(f.requests, r.URL.RequestURI()+" token="+r.Header.Get("X-Consul-Token"))
	f.mu.Unlock()
	if r.URL.Path == f.filters {
		w.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
	}
	switch path := r.URL.Path; {
	case path == "/v1/agent/self":
		fmt.Fprintf(w, `{"Config":{"NodeName":"n","Version":%q},"Stats":{"agent":{"services":"0"}}}`, f.version)
	case path == "/v1/internal/acl/authorize":
		fmt.Fprint(w, `[{"Allow":true},{"Allow":true},{"Allow":true}]`)
	case path == "/v1/agent/services" && r.FormValue("ns") == "shop":
		fmt.Fprintf(w, `{"x":{"ID":"_nomad-task-%s-web","Service":"web","Namespace":"shop"}}`, allocID)
	default:
		fmt.Fprint(w, "null")
	}
}

func serve(t *testing.T, agent *fakeAgent) string {
	server := httptest.NewServer(agent)
	t.Cleanup(server.Close)
	return server.URL
}

func list(t *testing.T, config consul.Config, allocs ...witness.Alloc) (witness.Findings, error) {
	return consul.New(config).List(t.Context(), witness.Query{Allocs: allocs})
}

func TestAnAnswerMarkedAsFilteredIsAnError(t *testing.T) {
	for _, path := range []string{"/v1/agent/services", "/v1/agent/checks", "/v1/catalog/node/n", "/v1/health/node/n"} {
		_, err := list(t, consul.Config{Address: serve(t, &fakeAgent{filters: path})})
		if err == nil || !strings.Contains(err.Error(), "service:read") {
			t.Errorf("a filtered %s gave %v", path, err)
		}
	}
}

func TestEnterpriseIsAskedAboutTheJobsNamespaces(t *testing.T) {
	config := consul.Config{Address: serve(t, &fakeAgent{version: "1.20.1+ent"})}
	found, err := list(t, config, witness.Alloc{ID: allocID, Type: drain.Service, ConsulNamespaces: []string{"shop"}})
	if err != nil || len(found.Leftovers) != 1 || !strings.HasPrefix(found.Leftovers[0].ID, "shop/") {
		t.Errorf("found %+v, %v", found, err)
	}
}

func TestManyAllocationsTakeTheSameFewRequestsWhateverTheEnvironment(t *testing.T) {
	for _, name := range []string{"HTTP_TOKEN", "HTTP_TOKEN_FILE", "NAMESPACE", "PARTITION", "CACERT"} {
		t.Setenv("CONSUL_"+name, "from-the-environment")
	}
	t.Setenv("CONSUL_HTTP_SSL", "true")
	agent := &fakeAgent{}
	if _, err := list(t, consul.Config{Address: strings.TrimPrefix(serve(t, agent), "http://")}, make([]witness.Alloc, 500)...); err != nil {
		t.Fatal(err)
	}
	want := []string{
		"/v1/agent/self token=", "/v1/internal/acl/authorize token=", "/v1/agent/services token=", "/v1/agent/checks token=",
		"/v1/agent/self token=", "/v1/catalog/node/n?consistent= token=", "/v1/health/node/n?consistent= token=",
	}
	if !slices.Equal(agent.requests, want) {
		t.Errorf("the requests were %q, want %q", agent.requests, want)
	}
}

func TestTheAgentMayListenOnAUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	listener, err := net.Listen("unix", "consul.sock")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: &fakeAgent{}}}
	server.Start()
	defer server.Close()
	if err := consul.New(consul.Config{Address: "unix://consul.sock"}).Check(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestBadSettingsAreExplainedWithoutSecrets(t *testing.T) {
	address := serve(t, &fakeAgent{})
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for want, config := range map[string]consul.Config{
		"give HOST:PORT":      {Address: strings.Replace(address, "http://", "ftp://me:hush@", 1)},
		"is empty":            {Address: address, TokenFile: file("\n")},
		"not one line":        {Address: address, Token: "hush\nhush"},
		"more than a token":   {Address: address, TokenFile: file("hush\nhush")},
		"read the token file": {Address: address, TokenFile: file("") + ".missing"},
		"load the TLS files":  {Address: address, TLS: true, CertFile: file("hush")},
	} {
		if _, err := list(t, config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestStrangersAreCoveredOnlyWhereConsulIsInUse(t *testing.T) {
	for _, inUse := range []bool{false, true} {
		covers := consul.New(consul.Config{InUse: func() bool { return inUse }}).Source().Covers
		if covers(witness.Alloc{ID: allocID}) != inUse || covers(witness.Alloc{Type: drain.Batch}) {
			t.Errorf("wrong cover with InUse %t", inUse)
		}
	}
}
