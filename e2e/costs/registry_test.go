package costs

import (
	"os"
	"path/filepath"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestADrainSearchesALargeRegistryOnlyWhereServersLeaveEntries(t *testing.T) {
	const names = 100
	for _, version := range []string{"1.11.3", "1.6.3"} {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, NoDocker: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				l.Clients[1].RegisterNames("elsewhere", names)
				own := node.Place(lab.Job{Name: "web", Register: lab.InNomad})[0]
				proxy := node.Proxy()
				byName := proxy.Meter("GET /v1/service/")
				drainClear(l, node, "-force")
				if searched := byName().Requests; (version == "1.6.3") != (searched >= names) || (searched > 0 && searched < names) {
					l.Errorf("the drain read %d of %d services", searched, names)
				}
				if len(proxy.Requests("GET /v1/allocation/"+own.ID+"/services")) == 0 {
					l.Errorf("the registry was not asked about the node's own allocation")
				}
			})
		})
	}
}

// A purge drops a job's allocations without their entries, which only their client then deletes.
func TestAPurgedJobsEntryIsFoundInALargeRegistry(t *testing.T) {
	for name, withAgent := range map[string]bool{"by its names": true, "by its directory": false} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{NoDocker: true, ServerHCL: `server { heartbeat_grace = "10m" }`}, func(l *lab.Lab) { findPurgedEntry(l, withAgent) })
		})
	}
}

func findPurgedEntry(l *lab.Lab, withAgent bool) {
	node := l.Clients[0]
	l.Clients[1].RegisterNames("elsewhere", 100)
	own := node.Place(lab.Job{Name: "web", Register: lab.InNomad, Edit: func(job *nomad.Job) {
		job.TaskGroups[0].Services[0].Name = "web-${NOMAD_ALLOC_INDEX}"
	}})[0]
	registered := func() bool {
		entries, _, err := l.Nomad.Services().Get("web-0", nil)
		l.Must(err)
		return len(entries) > 0
	}
	l.Eventually("the entry", registered)
	proxy := node.Proxy()
	if withAgent {
		node.StartDrainhold("agent").WaitLine("is in service")
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, own.ID[:8])
	}

	node.Kill()
	_, _, err := l.Nomad.Jobs().Deregister("web", true, nil)
	l.Must(err)
	l.Must(os.Remove(filepath.Join(node.DataDir, "client", "state.db")))
	node.Start()
	node.WaitReady()
	if _, _, err := l.Nomad.Allocations().Info(own.ID, nil); err == nil || !registered() {
		l.Fatalf("want an entry without its allocation, got %v", err)
	}

	byName := proxy.Meter("GET /v1/service/")
	drainClear(l, node, "-force")
	if registered() || (withAgent && byName().Requests >= 100) {
		l.Errorf("entry left: %t, after %d reads by name", registered(), byName().Requests)
	}
}
