package lives

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// joinReboot has an operator's drain join that of a reboot, which an endless job holds up.
func joinReboot(l *lab.Lab, g *lab.Guest) (reboot *lab.Process) {
	l.Helper()
	g.Place(endless)
	reboot = g.Start("drainhold", "reboot")
	l.Eventually("the reboot's drain", func() bool { return g.Info().Drain })
	g.Sh("drainhold drain -detach -m disk-swap")
	return reboot
}

// wantToStayOut gives the agent time to return the node, once it has read it.
func wantToStayOut(l *lab.Lab, g *lab.Guest) {
	l.Helper()
	g.WaitReady()
	l.Eventually("the agent to have no return under way", func() bool {
		now := guestStatus(l, g)
		return now.Agent && now.Node != nil && !strings.HasPrefix(now.Summary, "returning")
	})
	l.Consistently(settle, "the node to stay out for the operator", func() bool { return !g.Eligible() })
}

func TestAnOperatorsDrainThatJoinsARebootKeepsTheNodeOutAfterBoot(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		boot := g.BootID()
		reboot := joinReboot(l, g)
		_, _, err := l.Nomad.Jobs().Deregister(endless.Name, false, nil)
		l.Must(err)

		// The command leaves the host to the operator.
		reboot.Wait().WantExit(1)
		g.Reboot()
		g.WaitRebooted(boot)
		g.WaitArmed()
		wantToStayOut(l, g)

		g.Sh("drainhold resume")
		awaitFree(l)
	})
}

func TestAnOperatorsDrainThatJoinsARebootOutlastsItsGivingUp(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		lab.WantText(l, joinReboot(l, g).Wait().WantExit(1).Stderr, "an operator's drain has joined")

		wantToStayOut(l, g)
		if !g.Info().Drain {
			l.Errorf("the operator's drain was ended")
		}
	})
}

type report struct {
	Drains []struct {
		StartedAt time.Time `json:"started_at"`
		EndedAt   time.Time `json:"ended_at"`
		Verdict   drain.Verdict
		Timeline  struct{ Return []drain.Event }
	}
}

func TestARebootIsOneStoryWithItsHarmsAndTimes(t *testing.T) {
	const deadline = 4 * time.Second
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		g.Place(endless)
		boot := g.BootID()
		g.Start("drainhold", "reboot", "-deadline", deadline.String())
		g.WaitRebooted(boot)
		l.Eventually("the node's return", g.Eligible)
		awaitFree(l)

		drains := parse[report](l, g.Exec("drainhold", "report", "-json")).Drains
		if len(drains) != 1 {
			l.Errorf("one reboot is told as %d drains", len(drains))
		}
		told, stopped := drains[0], l.Events().Kind(lab.Exited)[0].Time
		if told.Verdict.Allocations != 1 || len(told.Verdict.Harms) != 1 || len(told.Timeline.Return) == 0 {
			l.Errorf("want the batch work, its harm and the return; got %+v and %d events of the return", told.Verdict, len(told.Timeline.Return))
		}
		if stopped.Before(told.StartedAt) || stopped.After(told.EndedAt) {
			l.Errorf("the work stopped at %s, but the drain is said to last from %s to %s", stopped, told.StartedAt, told.EndedAt)
		}
		lab.WantText(l, g.Sh("drainhold report"), endless.Name+".group")
		if last := guestStatus(l, g).LastDrain; last == nil || last.Verdict == nil || len(last.Verdict.Harms) != 1 {
			l.Errorf("the status does not have the harm")
		}
		harms, took := gauge(l, g, "drainhold_last_drain_harms"), gauge(l, g, "drainhold_last_drain_duration_seconds")
		if harms != 1 || took < deadline.Seconds()/2 {
			l.Errorf("the metrics have %v harms in %v s", harms, took)
		}
	})
}

// gauge scrapes with bash, since the guest has no HTTP client.
func gauge(l *lab.Lab, g *lab.Guest, name string) float64 {
	l.Helper()
	page := g.Exec("bash", "-ec", `exec 3<>/dev/tcp/127.0.0.1/4656; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`).WantExit(0).Stdout
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(page)
	if match == nil {
		l.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	l.Must(err)
	return value
}
