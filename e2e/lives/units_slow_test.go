//go:build slow

package lives

import (
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestAnUpgradeFromTheLastReleaseEndsWithTheNewUnits(t *testing.T) {
	runUpgrade(t, guestsOnly, func(l *lab.Lab, old release) {
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/systemd/logind.conf": "[Login]\nInhibitDelayMaxSec=15min\n"}})
		old.install(g)
		allocs := g.Place(logs)
		const guards = "systemctl show --property InvocationID --value drainhold-hold drainhold-sweep"
		before := g.Sh(guards)

		upgrade(l, g)
		if after := g.Sh(guards); after != before {
			l.Errorf("the hold and the sweep were restarted")
		}
		content := func() bool { return g.Exec("drainhold", "doctor").ExitCode == 0 }
		l.Eventually("doctor to be content", content)
		lab.WantText(l, g.Sh("drainhold doctor -json"), `"delay_cap_seconds":900`)

		// The released units made a cycle of this.
		g.WriteFile("/etc/systemd/system/nomad.service.d/late.conf", "[Unit]\nAfter=multi-user.target\n")
		boot := g.BootID()
		g.Sh("systemctl start --no-block reboot.target")
		g.WaitRebooted(boot)
		wantDrained(l, allocs)
		g.WaitArmed()
		l.Eventually("the node's return", g.Eligible)
		l.Eventually("doctor to be content again", content)

		g.Sh("dpkg --remove drainhold; test ! -e /run/systemd/logind.conf.d/zz-drainhold.conf")
	})
}
