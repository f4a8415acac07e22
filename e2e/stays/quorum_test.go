package stays

import (
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// addServers boots guests that are servers too, with the shipped policy.
func addServers(l *lab.Lab, count int) []*lab.Guest {
	l.Helper()
	guests := l.AddServerGuests(count)
	for _, guest := range guests {
		guest.Env = []string{"NOMAD_TOKEN=" + tokenWith(l, "drainhold")}
	}
	return guests
}

func TestAServerRebootsOnlyIfTheOthersKeepTheirQuorum(t *testing.T) {
	onBothVersions(t, lab.Options{Servers: 2, Clients: lab.None, ACL: true}, func(l *lab.Lab) {
		guest := addServers(l, 1)[0]
		guest.InstallDrainhold()
		boot, down := guest.BootID(), l.Servers[1]

		// The member list still shows it alive.
		down.Kill()
		l.Retry("a leader", func() error { _, _, err := l.Nomad.Nodes().List(nil); return err })
		lab.WantText(l, guest.Exec("drainhold", "reboot", "-allow-downtime", "-slot-wait", "5s").WantExit(1).Stderr, "quorum")
		if guest.BootID() != boot || guest.Info().LastDrain != nil || len(holders(l)) > 0 {
			l.Fatalf("the refusal has changed something: %s, slots %v", guest.Standing(), holders(l))
		}

		guest.Start("drainhold", "reboot").WaitLine("quorum")
		down.Start()
		guest.WaitRebooted(boot)
		l.Retry("a leader", func() error { _, _, err := l.Nomad.Nodes().List(nil); return err })
		awaitBack(l, guest)
	})
}
