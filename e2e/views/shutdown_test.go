package views

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestAShutdownsReportShowsTheSweepAndTheReturn(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, NoDocker: true}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/drainhold/drainhold.hcl": "shutdown {\n  keep_unmovable = false\n  server_wait = \"5s\"\n}\n"}})
		guest.InstallDrainhold()
		guest.WaitArmed()
		guest.Place(lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: 4 * time.Second, ShutdownDelay: time.Second}}, Count: 2, MinHealthy: time.Minute})

		// The second instance is still waiting for its turn when the servers go.
		guest.Poweroff()
		l.Eventually("the drain to begin", func() bool { return !guest.Eligible() })
		guest.CutLink()
		guest.WaitOff()
		guest.RestoreLink()
		guest.Boot()
		l.Eventually("the node's return", guest.Eligible)

		var report string
		l.Retry("the report to tell of the return", func() error {
			if report = guest.Sh("drainhold report -shutdowns"); !strings.Contains(report, "made the node eligible again") {
				return fmt.Errorf("it is:\n%s", report)
			}
			return nil
		})
		l.Logf("\n%s", report)
		wantTexts(l, "the report", report, "(shutdown)", "verdict: not clear", "outstanding at the verdict", "the sweep dealt with", "the return")
	})
}
