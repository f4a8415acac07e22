//go:build slow

package surges

import (
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

func TestOnlyAVolumeForManyWritersIsSurged(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		labcsi.Start(l, labcsi.Options{Controller: lab.System}).Register("ledger", "media")
		database, web := service("database"), service("web")
		database.Driver, web.Driver = lab.DockerDriver, lab.DockerDriver
		place(l, node.Node, labcsi.Claim(database, "ledger"), labcsi.ClaimShared(web, "media"))
		caller := l.Call("default", "web")

		const reason = `volume "ledger" can be used on only one node at a time`
		lab.WantText(l, dryRun(node), reason)
		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))
		story.Want(drain.KindWarning, "surge_skipped", reason)
		if harms := story.Find(drain.KindHarm, "downtime"); len(harms) != 1 || harms[0].Alloc.Job != "database" {
			l.Errorf("want the database's downtime as the only harm:\n%s", story)
		}
		node.WantVacated()
		wantNoMiss(l, caller, 2)
		wantJob(l, "database", 1, 0)
		wantJob(l, "web", 1, 2)
	})
}
