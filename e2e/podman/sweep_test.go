package podman

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestSweepStopsEachTaskAsItsDriverWould(t *testing.T) {
	t.Parallel()
	for _, api := range lab.Matrix([]string{"dead"}, "idle", "frozen") {
		t.Run("Podman's service is "+api, func(t *testing.T) {
			lab.Run(t, oneGuest, func(l *lab.Lab) {
				// Podman's service ends after 5 idle seconds, and a shutdown does not start it again.
				first := lab.Task{Driver: lab.DockerDriver, Image: lab.RealTimeImage, StopTakes: 2 * time.Second}
				if api == "idle" {
					first.StopTakes = 20 * time.Second
				}
				guest, allocs := protect(l,
					// Podman's driver ignores kill_signal. Before 0.6.2 it counts any reboot as a failed run.
					batch("cut", lab.Task{Image: lab.QuitImage, KillSignal: "SIGUSR1"}),
					job("stuck", lab.Service, lab.Task{IgnoreSignals: true, KillTimeout: time.Second}),
					job("real-time", lab.Service, first),
					job("numeric", lab.Service, lab.Task{Driver: lab.DockerDriver, Image: lab.QuitImage}),
					job("logs", lab.System, lab.Task{Image: lab.RealTimeImage}))
				guest.Sh("systemctl stop nomad")
				switch api {
				case "dead":
					guest.Sh("systemctl stop --no-block podman.socket; systemctl kill --kill-whom=main -s KILL podman.service || true; systemctl stop podman.socket")
				case "frozen":
					guest.Sh("systemctl kill --kill-whom=main -s STOP podman.service")
				}

				bypassLogind(guest)

				wantStopped(l, "cut", "quit")
				wantStopped(l, "numeric", "quit")
				_, exited := wantStopped(l, "real-time", "signal 37")
				if signalled, _ := wantStopped(l, "logs", "signal 37"); signalled.Before(exited) {
					t.Errorf("the system job was not stopped last: %v", l.Events())
				}
				sweep := guest.Journal("-u", "drainhold-sweep")
				if strings.Count(sweep, "was killed") != 1 || strings.Contains(sweep, "left to systemd") || strings.Contains(sweep, "next boot") != (api != "idle") {
					t.Errorf("want one task killed, and containers left for the next boot only without the service:\n%s", sweep)
				}

				guest.Boot()
				wantRunAgain(l, allocs[0])
				if boot := guest.Journal("-u", "drainhold-boot"); strings.Contains(boot, "count=3") != (api != "idle") {
					t.Errorf("want the next boot to remove just what the sweep could not:\n%s%s", sweep, boot)
				}
			})
		})
	}
}
