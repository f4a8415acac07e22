package lives

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestACommandsAgentMakesWayForAServiceThatStarts(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		g.Place(endless)
		g.Sh("systemctl stop drainhold")
		follower := g.Start("drainhold", "drain")
		follower.WaitLine(endless.Name)

		g.Sh("systemctl start drainhold")
		l.Within(20*time.Second, "the service to hold the delay lock", func() bool {
			return strings.Contains(g.Sh("systemd-inhibit --list --no-legend"), "drainhold")
		})
		g.Sh("drainhold resume")
		follower.WaitLine("cancelled")
	})
}
