//go:build slow

package lives

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestSystemJobsComeBackAfterARebootOrTheRollStops(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, Nomad: forgetful}, func(l *lab.Lab) {
		g := protect(l, "")
		g.Place(logs)
		l.Eventually("the agent to know the job", func() bool { return guestStatus(l, g).Summary == "in service with 1 allocation(s)" })
		boot := g.BootID()
		g.Start("drainhold", "reboot")
		g.WaitRebooted(boot)
		l.Eventually("the node's return", g.Eligible)
		wantSystemJobOrNoRoll(l, g.Node, 150*time.Second)
	})
}
