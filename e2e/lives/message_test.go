package lives

import (
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const message = "bad disk, do not return"

func wantMessage(l *lab.Lab, command string, result lab.Result) {
	l.Helper()
	if output := result.Stdout + result.Stderr; !strings.Contains(output, message) {
		l.Errorf("%s does not show the operator's message:\n%s", command, output)
	}
}

// It needs a guest, since reboot refuses any other host for the lack of systemd.
func TestEveryCommandShowsTheMessageOfSomeoneElsesDrain(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		g.Place(endless)
		g.Exec("nomad", "node", "drain", "-self", "-enable", "-detach", "-yes", "-m", message).WantExit(0)
		l.Eventually("the agent to see the drain", func() bool { node := guestStatus(l, g).Node; return node != nil && !node.Eligible })
		wantMessage(l, "status during the drain", g.Exec("drainhold", "status").WantExit(0))

		follower := g.Start("drainhold", "drain")
		follower.WaitLine(endless.Name)
		_, _, err := l.Nomad.Jobs().Deregister(endless.Name, false, nil)
		l.Must(err)
		wantMessage(l, "drain", follower.Wait().WantExit(0))
		wantMessage(l, "status after the drain", g.Exec("drainhold", "status").WantExit(0))

		refusal := g.Exec("drainhold", "reboot").WantExit(2)
		wantMessage(l, "reboot", refusal)
		if strings.Contains(refusal.Stderr, "run `drainhold resume` first") {
			l.Errorf("reboot advises undoing the operator's drain")
		}
		if meta := g.Info().LastDrain.Meta; meta["message"] != message {
			l.Errorf("Nomad's record now has %v", meta)
		}

		wantMessage(l, "resume", g.Exec("drainhold", "resume").WantExit(0))
		if !g.Eligible() {
			l.Errorf("resume left the node out of service")
		}
	})
}

func TestShorteningADrainKeepsItsMessageAndMetadata(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		node := l.Clients[0]
		startAgent(l, node)
		node.Place(endless)
		node.Drainhold("drain", "-detach", "-m", message, "-meta", "ticket=OPS-7").WantExit(0)

		node.Drainhold("drain", "-deadline", "2s").WantExit(0)
		if meta := node.Info().LastDrain.Meta; meta["message"] != message || meta["ticket"] != "OPS-7" {
			l.Errorf("Nomad's record now has %v", meta)
		}
		wantMessage(l, "status", node.Drainhold("status").WantExit(0))
		wantMessage(l, "report", node.Drainhold("report").WantExit(0))
		wantMessage(l, "resume", node.Drainhold("resume").WantExit(0))
	})
}
