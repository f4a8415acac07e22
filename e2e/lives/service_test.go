package lives

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var guestsWithACLs = lab.Options{Clients: lab.None, ACL: true}

// protectWithToken leaves the token in drainhold.env and nowhere else.
func protectWithToken(l *lab.Lab, config string) *lab.Guest {
	l.Helper()
	g := protect(l, config)
	g.Env = nil
	return g
}

func TestACommandThatFollowsADrainLeavesARestartedServiceInCharge(t *testing.T) {
	lab.Run(t, guestsWithACLs, func(l *lab.Lab) {
		g := protectWithToken(l, `shutdown { timeout = "20s" }`)
		allocs := g.Place(endless, logs)
		follower := g.Start("drainhold", "drain")
		l.Eventually("the drain", func() bool { return g.Info().Drain })
		follower.WaitLine(endless.Name)

		// The pause stands for a slow start, in which the command is sure to look for the agent.
		g.WriteFile("/etc/systemd/system/drainhold.service.d/slow.conf", "[Service]\nExecStartPre=/bin/sleep 1\n")
		g.Sh("systemctl daemon-reload; systemctl restart drainhold")
		l.Within(20*time.Second, "the service to answer, and to hold the delay lock", func() bool {
			return guestStatus(l, g).Agent && strings.Contains(g.Sh("systemd-inhibit --list --no-legend"), "drainhold")
		})
		if !follower.Running() {
			l.Errorf("the command stopped following: %s", follower.Stderr())
		}

		g.Poweroff()
		awaitOff(l, g, time.Minute)
		wantDrained(l, allocs)
	})
}

func TestRootsCommandsUseTheServicesTokenWhileItIsStopped(t *testing.T) {
	lab.Run(t, guestsWithACLs, func(l *lab.Lab) {
		g := protectWithToken(l, "")
		allocs := g.Place(logs)
		g.Sh("systemctl stop drainhold")

		lab.WantText(l, g.Sh("drainhold status"), logs.Name)
		g.Sh("drainhold drain")
		wantDrained(l, allocs)
		if g.Sh("drainhold resume"); !g.Eligible() {
			l.Errorf("the node is still out of service")
		}
	})
}
