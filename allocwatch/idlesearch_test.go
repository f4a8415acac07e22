package allocwatch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/drain"
)

func TestWhichServersDeleteEntries(t *testing.T) {
	for build, want := range map[string]bool{
		"1.5.17": false, "1.6.10": false, "1.6.11": true, "1.7.7": false, "1.7.8+ent": true,
		"1.8.0-rc.1": false, "1.8.0": true, "2.0.0-beta.1": true, "": false,
	} {
		if deletesEntries(build) != want {
			t.Errorf("%q: want %t", build, want)
		}
	}
}

// New servers cannot be made to keep such an entry, so this one is a fake.
func TestADrainReadsTheServicesThatTheIdleSearchHasFound(t *testing.T) {
	names := make([]string, 2*smallRegistry)
	for i := range names {
		names[i] = fmt.Sprintf(`{"ServiceName": "s%d"}`, i)
	}
	node := nodeBehind(t, Host{AllocDir: t.TempDir()}, func(path string) string {
		switch path {
		case "/v1/services":
			return `[{"Namespace": "default", "Services": [` + strings.Join(names, ",") + `]}]`
		case "/v1/agent/members":
			return `{"ServerRegion": "r", "Members": [{"Status": "alive", "Tags": {"build": "1.9.7", "region": "r"}}, {"Tags": {"build": "1.5.0", "region": "other"}}]}`
		case "/v1/service/s7":
			return fmt.Sprintf(`[{"ID": "e", "ServiceName": "s7", "NodeID": "n", "AllocID": %q}]`, someAlloc)
		}
		return "[]"
	})
	registry := &registryWitness{node: node}
	for want := range 2 {
		found, err := registry.List(t.Context(), drain.Query{Census: true})
		if err != nil || len(found.Leftovers) != want {
			t.Errorf("after %d searches the census gave %+v, %v", want, found.Leftovers, err)
		}
		if err := registry.search(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
	}
}
