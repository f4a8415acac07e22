//go:build slow

package shutdowns

import (
	"os"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

func TestAShutdownIsHeldWhileABootJobIsOpen(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*lab.Guest){
		"Docker": func(g *lab.Guest) {
			g.Sh("systemctl mask docker.socket")
			enable(g, "docker.service", neverReady)
		},
		"a remote mount": func(g *lab.Guest) {
			enable(g, "nfs.service", "[Unit]\nBefore=remote-fs.target\nWants=remote-fs.target\n"+neverReady)
		},
		// The agent has not started then, so the hold does without it.
		"Nomad's own": func(g *lab.Guest) {
			g.WriteFile(nomadDropIn, "[Service]\nExecStartPost=/bin/sleep infinity\nTimeoutStartSec=infinity\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, patientServers, func(l *lab.Lab) {
				guest := protect(l, "")
				alloc := place(l, guest, plainTask)[0]
				prepare(guest)
				bootUntilTheTaskRuns(l, guest, alloc)
				lab.WantText(l, guest.Sh("systemctl is-system-running || true"), "starting")
				guest.Poweroff()
				guest.WaitOff()
				wantHeld(l, guest, alloc)
			})
		})
	}
}

func TestNomadStartsEvenBeforeTheBasicSystem(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := protect(l, "")
		alloc := place(l, guest, plainTask)[0]
		guest.Sh(`sed -e '/network-online/d' -e 's/^\[Unit\]/&\nDefaultDependencies=no\nBefore=sysinit.target/' -e 's/^Type=.*/Type=simple/' \
			/lib/systemd/system/nomad.service >/etc/systemd/system/nomad.service`)
		bootUntilTheTaskRuns(l, guest, alloc)
		guest.WaitBooted()
		wantNoCycle(l, guest)
		// The sweep cannot stop both after this Nomad and before Docker.
		l.Eventually("the agent", func() bool { return guest.Exec("drainhold", "check", "live").ExitCode == 0 })
		lab.WantText(l, guest.Exec("drainhold", "doctor").WantExit(2).Stdout, "ordering_cycle", sweepUnit)
	})
}

func TestACycleThroughTheSweepLeavesNomadAndTheHoldAlone(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := protect(l, "")
		enable(guest, "haproxy.service", "[Unit]\nAfter=nomad.service\n[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n")
		guest.Reboot()
		l.Eventually("the node's return", guest.Eligible)
		allocs := place(l, guest, plainTask)
		lab.WantText(l, guest.Exec("drainhold", "doctor").WantExit(2).Stdout, "ordering_cycle", "/etc/systemd/system/haproxy.service")
		guest.Sh("systemctl start drainhold-arm; " + bypassLogind)
		guest.WaitOff()
		wantDrained(l, allocs)
	})
}

func TestAShutdownBeforeNomadHasStartedIsNotKeptWaiting(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		place(l, guest, job("web", lab.Service, 0))
		enable(guest, "wait-online.service", "[Unit]\nBefore=network-online.target\n"+neverReady)
		guest.Poweroff()
		guest.WaitOff()
		guest.PowerOn()
		awaitLog(l, guest, "wait-online.service", "Starting")
		guest.Sh("systemctl is-active " + holdUnit + " && ! systemctl is-active nomad")

		asked := time.Now()
		guest.Sh(bypassLogind)
		// A busy machine needs the room. Any wait for a timeout would be 30 s.
		if took := guest.WaitOff().Sub(asked); took > 25*time.Second {
			l.Errorf("the poweroff took %s", took)
		}
		l.Must(os.Remove(guest.Path("/etc/systemd/system/wait-online.service")))
		guest.Boot()
		l.Eventually("the node's return", guest.Eligible)
	})
}

func TestAnInstallIsArmedAtOnceWhileConsulIsStarting(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		enable(guest, "consul.service", neverReady)
		guest.Sh("systemctl start --no-block consul")
		install(l, guest, "")
		lab.WantText(l, guest.Sh("systemctl is-active consul || true"), "activating")
	})
}

func TestTheOldestGuestHoldsSweepsAndReturns(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Debian: provision.Debian11})
		install(l, guest, "")
		lab.WantText(l, guest.Sh("systemctl --version"), "systemd 247")
		allocs := place(l, guest, slowJobs...)
		guest.Reboot()
		wantDrained(l, allocs)
		l.Eventually("the node's return", guest.Eligible)
		guest.WaitArmed()

		l.Eventually("both jobs to run again", func() bool { return len(l.Events().Kind(lab.Started)) == 2*len(allocs) })
		awaitStatus(l, guest, "in service with 2 allocation(s)")
		allocs = guest.LiveAllocs()
		guest.Sh("systemctl stop nomad; " + bypassLogind)
		guest.WaitOff()
		wantCleanExit(l, allocs...)
	})
}
