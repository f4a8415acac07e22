package allocwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/drainhold/drainhold/internal/port"
)

// foundAgent is the one socket that a search finds, and what answers there.
type foundAgent struct {
	socket port.Socket
	// closed says that another process has the address now.
	closed  atomic.Bool
	secrets atomic.Int32
}

func (a *foundAgent) Find(context.Context) ([]port.Socket, error) {
	if a.closed.Load() {
		return nil, nil
	}
	return []port.Socket{a.socket}, nil
}

func (a *foundAgent) Open(port.Socket) bool { return !a.closed.Load() }

// findAgent returns a client whose own address has nothing, and the agent that it will find.
func findAgent(t *testing.T, trusted bool, settings string) (*Client, *foundAgent) {
	dir, agent := t.TempDir(), new(foundAgent)
	if err := os.WriteFile(filepath.Join(dir, "client-id"), []byte("n"), 0o600); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Nomad-Token") != "" || r.Header.Get("Authorization") != "" {
			agent.secrets.Add(1)
		}
		w.Header().Set("Connection", "close")
		fmt.Fprintf(w, `{"config": %s, "stats": {"client": {"node_id": "n"}}}`, strings.Replace(settings, "STATE", fmt.Sprintf(`"StateDir": %q`, dir), 1))
	}))
	t.Cleanup(server.Close)
	agent.socket = port.Socket{Address: netip.MustParseAddrPort(server.Listener.Addr().String()), Trusted: trusted}
	// Nothing can listen on port 0.
	return New(Config{Address: "http://127.0.0.1:0", Token: "secret", HTTPAuth: "user:secret", Finder: agent}), agent
}

const plainSettings = `{"Client": {STATE}}`

func TestAFoundAgentGetsSecretsOnlyIfItIsTrusted(t *testing.T) {
	for _, trusted := range []bool{true, false} {
		client, agent := findAgent(t, trusted, plainSettings)
		host, err := client.Identify(t.Context())
		if err != nil || host.NodeID != "n" || host.Unverified == trusted || (agent.secrets.Load() > 0) != trusted {
			t.Errorf("trusted %v: got %+v and %v after %d requests with secrets", trusted, host, err, agent.secrets.Load())
		}
	}
}

func TestWhatTakesAFoundAgentsAddressGetsNoRequest(t *testing.T) {
	client, agent := findAgent(t, true, plainSettings)
	host, err := client.Identify(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	agent.closed.Store(true)
	agent.secrets.Store(0)
	_, readErr := client.On(host).ReadNode(t.Context())
	_, identifyErr := client.Identify(t.Context())
	if !errors.Is(readErr, ErrNoAgent) || !errors.Is(identifyErr, ErrNoAgent) || agent.secrets.Load() > 0 {
		t.Errorf("got %v and %v after %d requests with secrets", readErr, identifyErr, agent.secrets.Load())
	}
}

func TestSettingsAreReadAsNomadReadsThem(t *testing.T) {
	const options = `"Client": {STATE, "Options": {"docker.endpoint": "unix:///old", "docker.cleanup.container": "0"}}`
	for settings, want := range map[string]string{
		`{` + options + `}`: "unix:///old true  ",
		`{` + options + `, "Plugins": [{"Name": "docker", "Config": null}]}`:                                       "unix:///old true  ",
		`{` + options + `, "Plugins": [{"Name": "docker", "Config": {"allow_privileged": true}}]}`:                 " false  ",
		`{"Client": {STATE}, "Consul": {"Addr": "{{ printf \"10.0.0.%d\" 5 }}:8500"}}`:                             " false 10.0.0.5:8500 ",
		`{"Client": {STATE}, "Consul": {"Addr": "{{ print \"a b\" }}:8500"}}`:                                      ` false {{ print "a b" }}:8500 `,
		`{"Client": {STATE}, "Consuls": [{"Name": "b", "Addr": "http://{{ print \"b\" }}:1", "EnableSSL": true}]}`: " false  b=https%3A%2F%2Fb%3A1&b=",
	} {
		client, _ := findAgent(t, true, settings)
		host, err := client.Identify(t.Context())
		if got := fmt.Sprintf("%s %v %s %s", host.DockerEndpoint, host.KeepsContainers, host.ConsulAddress, host.OtherConsuls); err != nil || got != want {
			t.Errorf("%s gave %q, %v; want %q", settings, got, err, want)
		}
	}
}
