//go:build slow

package lives

import (
	"slices"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestARebootOfTheLastReleaseEndsAfterAnUpgrade(t *testing.T) {
	runUpgrade(t, guestsOnly, func(l *lab.Lab, old release) {
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{configFile: checkFor("/opt/mounted")}})
		old.install(g)
		g.Place(logs)
		boot := g.BootID()
		g.Start("drainhold", "reboot")
		g.WaitRebooted(boot)
		g.WaitArmed()

		upgrade(l, g)
		awaitCheck(l, func() status { return guestStatus(l, g) })
		if g.Eligible() || !slices.Equal(holders(l), []string{g.ID}) {
			l.Fatalf("before its check has passed, eligible: %t; slots: %v", g.Eligible(), holders(l))
		}
		g.WriteFile("/opt/mounted", "")
		awaitFree(l)
		if !g.Eligible() || !runs(g.Node, logs) {
			l.Errorf("the slot is free; eligible: %t; system job running: %t", g.Eligible(), runs(g.Node, logs))
		}
	})
}
