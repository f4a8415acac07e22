//go:build slow

package fleets

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

// nodesPause reads from Nomad the pause that a node has put on the default group.
func nodesPause(l *lab.Lab) string {
	if variable, _, _ := l.Nomad.Variables().Peek(api.FleetPrefix+"default", nil); variable != nil {
		return variable.Items["pause_by_node"]
	}
	return ""
}

func TestARebootThatKillsATaskOrFailsItsChecksPausesTheRoll(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, Clients: 1, ACL: true, Timeout: 15 * time.Minute}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			"/etc/drainhold/drainhold.hcl": "boot {\n check \"update\" {\n command = [\"test\", \"!\", \"-e\", \"/etc/broken\"]\n }\n}\n",
		}})
		g.Env = []string{"NOMAD_TOKEN=" + l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID}
		g.InstallDrainhold()
		g.Place(lab.Job{Name: "deaf", Driver: lab.RawExec, Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: time.Second}}})
		l.Eventually("the node to be shown as armed", func() bool { return storedNews(l, g.ID).Armed == api.CheckPassing })

		boot := g.BootID()
		g.Start("drainhold", "reboot")
		g.WaitRebooted(boot)
		awaitFree(l)
		lab.WantText(l, nodesPause(l), g.ID, "was killed")
		lab.WantText(l, l.Clients[0].Drainhold("drain", "-fleet", "-timeout", "6s").WantExit(1).Stderr, "is paused by "+g.Name)
		l.Eventually("the harm to be shown", func() bool {
			news := storedNews(l, g.ID)
			return news.State == api.InService && news.LastVerdict != nil && news.LastVerdict.Harms["killed"] == 1
		})

		g.Sh("touch /etc/broken")
		boot = g.BootID()
		g.Start("drainhold", "reboot").WaitLine("is paused")
		l.Clients[0].Drainhold("fleet", "continue").WantExit(0)
		g.WaitRebooted(boot)
		l.Within(5*time.Minute, "the failing check to pause the roll", func() bool { return strings.Contains(nodesPause(l), "boot checks") })
		l.Logf("\n%s", l.Clients[0].Drainhold("fleet", "nodes").WantExit(0).Stdout)
		g.Sh("rm /etc/broken")
		awaitFree(l)
		lab.WantText(l, nodesPause(l), "update")

		g.Sh("systemctl stop drainhold")
		l.Logf("after a stop the news is %+v", storedNews(l, g.ID))
	})
}
