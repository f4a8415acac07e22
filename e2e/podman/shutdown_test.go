package podman

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestPoweroffThatBypassesLogindIsHeld(t *testing.T) {
	lab.Run(t, oneGuest, func(l *lab.Lab) {
		const delay = 2 * time.Second
		guest, allocs := protect(l, job("web", lab.Service, lab.Task{ShutdownDelay: delay, StopTakes: time.Second}), job("logs", lab.System, lab.Task{}))
		wantFindings(l, guest.Exec("drainhold", "doctor", "-json"))

		asked := time.Now()
		bypassLogind(guest)

		signalled, exited := wantStopped(l, "web", "terminated")
		if next, _ := wantStopped(l, "logs", "terminated"); signalled.Sub(asked) < delay || next.Before(exited) {
			t.Errorf("asked at %s, and want web's delay kept and logs stopped last: %v", asked, l.Events())
		}
		for _, alloc := range allocs {
			if status := l.Alloc(alloc.ID).ClientStatus; status != nomad.AllocClientStatusComplete {
				t.Errorf("the servers show %s as %s", alloc.Name, status)
			}
		}
		lab.WantText(t, guest.Journal("-u", "drainhold-hold"), "the agent's verdict: clear")
	})
}
