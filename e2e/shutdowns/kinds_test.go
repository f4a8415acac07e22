package shutdowns

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

type shutdownKind struct {
	name, script string
	reboots      bool
	// skipsLogind is set if only the hold unit can see it.
	skipsLogind bool
}

func TestEachKindOfShutdownLetsSlowTasksExit(t *testing.T) {
	t.Parallel()
	kinds := lab.Matrix([]shutdownKind{
		{name: "systemctl reboot", script: "systemctl reboot", reboots: true},
		{name: "poweroff target", script: "systemctl start --no-block poweroff.target", skipsLogind: true},
	},
		shutdownKind{name: "systemctl poweroff", script: "systemctl poweroff"},
		shutdownKind{name: "shutdown", script: "shutdown -h now"},
		shutdownKind{name: "poweroff", script: "poweroff"},
		shutdownKind{name: "reboot", script: "reboot", reboots: true},
		shutdownKind{name: "halt", script: "halt"},
		shutdownKind{name: "init 0", script: "init 0"},
		shutdownKind{name: "SIGRTMIN+4", script: "bash -c 'kill -s RTMIN+4 1'", skipsLogind: true},
		shutdownKind{name: "SIGINT", script: "kill -INT 1", reboots: true, skipsLogind: true},
		shutdownKind{name: "without D-Bus", script: "systemctl stop dbus.socket dbus.service; systemctl poweroff", skipsLogind: true},
	)
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			lab.Run(t, guestsOnly, func(l *lab.Lab) {
				guest := protect(l, "")
				allocs := place(l, guest, slowJobs...)
				// The servers must have heard everything before the next boot.
				guest.Sh("systemctl disable nomad")

				boot := guest.BootID()
				guest.Sh(kind.script)
				if kind.reboots {
					guest.WaitRebooted(boot)
				} else {
					guest.WaitOff()
				}

				wantDrained(l, allocs)
				wantInOrder(l, await(l, "web", lab.Exited), await(l, "logs", lab.Signalled))
				if underLock := await(l, "logs", lab.Exited).Time.Before(loggedAt(l, guest, holdBegins)); underLock == kind.skipsLogind {
					l.Errorf("drained under the delay lock: %t, want %t", underLock, !kind.skipsLogind)
				}
			})
		})
	}
}

// Without the lock, systemd would signal every container of the slice as the shutdown begins.
func TestDelayLockProtectsContainersInACustomSlice(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			"/etc/docker/daemon.json": `{"exec-opts": ["native.cgroupdriver=systemd"], "cgroup-parent": "tasks.slice"}`,
		}})
		install(l, guest, "")
		allocs := place(l, guest, slowJobs...)
		guest.Sh("ls -d /sys/fs/cgroup/tasks.slice/docker-*.scope")

		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)
		wantInOrder(l, await(l, "web", lab.Exited), await(l, "logs", lab.Signalled))
	})
}

func TestEmptyNodeIsNotKeptWaiting(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		awaitStatus(l, guest, "in service with 0")
		guest.Poweroff()
		guest.WaitOff()

		if guest.Eligible() {
			l.Errorf("the node is off and still eligible")
		}
		wantLog(l, guest, holdUnit, "verdict: clear")
		// A busy machine needs the room. Any wait for a timeout would be 30 s.
		if held := heldFor(l, guest); held > 15*time.Second {
			l.Errorf("an empty node was held for %s", held)
		}
	})
}

func TestHostWhereNomadNeverRanIsNotHeld(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.Sh("systemctl disable --now nomad; rm /lib/systemd/system/nomad.service; mv /opt/nomad /opt/gone; systemctl daemon-reload")
		install(l, guest, "")
		guest.Poweroff()
		guest.WaitOff()

		wantLog(l, guest, agentUnit, "nothing to hold for")
		wantLog(l, guest, sweepUnit, "not sweeping")
		if held := heldFor(l, guest); held > 15*time.Second {
			l.Errorf("the host was held for %s", held)
		}
	})
}
