package costs

import (
	"testing"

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
