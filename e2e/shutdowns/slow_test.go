//go:build slow

package shutdowns

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

func TestDropInsFromTheManualProtectARenamedNomadUnit(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.Sh(`systemctl disable --now nomad; cd /lib/systemd/system; mv nomad.service nomad-client.service
			systemctl daemon-reload; systemctl enable --now nomad-client`)
		guest.WaitReady()
		install(l, guest, "")
		guest.Sh(manualScript(l, "nomad-client.service"))
		allocs := place(l, guest, job("web", lab.Service, slowStop))

		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantDrained(l, allocs)

		guest.Boot()
		l.Eventually("the service's return", func() bool { return len(l.Events().Kind(lab.Started)) == 2 })
		awaitStatus(l, guest, "in service with 1")
		allocs = guest.LiveAllocs()
		guest.Sh("echo 'shutdown { server_wait = \"2s\" }' >> " + configFile + "; systemctl restart drainhold")
		guest.CutLink()
		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantCleanExit(l, allocs...)
		wantLog(l, guest, sweepUnit, "the sweep dealt with 1")
	})
}

// manualScript returns the shell block of docs/shutdown.md that has a text.
func manualScript(l *lab.Lab, text string) string {
	l.Helper()
	manual, err := os.ReadFile(l.Checkout("docs/shutdown.md"))
	l.Must(err)
	for block := range strings.SplitSeq(string(manual), "```") {
		if script, isShell := strings.CutPrefix(block, "sh\n"); isShell && strings.Contains(script, text) {
			return script
		}
	}
	l.Fatalf("the manual has no script with %q", text)
	return ""
}

func TestOnlyDrainholdsOwnChangeIsUndoneAfterBoot(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")

		l.Logf("an operator makes the node ineligible")
		allocs := place(l, guest, job("logs", lab.System, 0))
		setEligible(l, guest, false)
		powerCycle(guest)
		wantDrained(l, allocs)
		wantToStayOut(l, guest)

		l.Logf("an operator drains it while it is off")
		setEligible(l, guest, true)
		awaitStatus(l, guest, "in service with 1")
		guest.Poweroff()
		guest.WaitOff()
		operatorDrains(l, guest, false)
		guest.Boot()
		wantToStayOut(l, guest)

		l.Logf("an operator drains it with drainhold")
		guest.Sh("drainhold resume; drainhold drain")
		powerCycle(guest)
		wantToStayOut(l, guest)
	})
}

func TestWatchdogSparesAWorkingAgentAndReplacesAFrozenOne(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		pid, fed := agentProperty(guest, "MainPID"), agentProperty(guest, "WatchdogTimestampMonotonic")
		l.Eventually("the watchdog to be fed", func() bool { return agentProperty(guest, "WatchdogTimestampMonotonic") != fed })

		guest.Sh("kill -STOP " + pid)
		l.Eventually("a new agent", func() bool { now := agentProperty(guest, "MainPID"); return now != pid && now != "0" })
		awaitStatus(l, guest, "in service")
		guest.WaitArmed()
		wantUntouched(l, guest)
	})
}

func TestShutdownThatAnotherOvertakesIsNotUndone(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		allocs := place(l, guest, slowJobs...)
		// logind fails to start the reboot, and calls it off, in the middle of the poweroff.
		capLock(guest, 12)
		guest.Sh("systemctl reboot; systemctl mask --runtime reboot.target; systemctl start --no-block poweroff.target")
		guest.WaitOff()

		wantLog(l, guest, "systemd-logind.service", "is masked")
		wantDrained(l, allocs)
		if journal := guest.Journal("-u", agentUnit); guest.Eligible() || strings.Contains(journal, "called off") {
			l.Errorf("the drain was undone:\n%s", journal)
		}
	})
}

func TestDropInFromTheManualKeepsAVPNUpForTheDrain(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, `shutdown { server_wait = "5s" }`)
		// The servers are reached through it.
		guest.WriteFile("/etc/systemd/system/wg-quick@.service", "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop=/bin/ip link set eth0 down\n")
		guest.Sh(manualScript(l, "wg-quick@wg0.service") + "systemctl start wg-quick@wg0")
		allocs := place(l, guest, job("web", lab.Service, time.Second))

		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantDrained(l, allocs)
		wantLog(l, guest, "wg-quick@wg0.service", "Stopped")
	})
}

func TestNodeStaysOutAfterBootIfResumeIsOff(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "boot { resume = false }")
		awaitStatus(l, guest, "in service")
		powerCycle(guest)
		wantToStayOut(l, guest)
		awaitLog(l, guest, agentUnit, "boot.resume is off")
	})
}

func TestSoftRebootDrainsAndIsANewBoot(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Debian: provision.Debian13, Files: map[string]string{
			// What the lab has mounted into the guest would not be mounted again.
			"/etc/systemd/system/mount.d/keep.conf": "[Unit]\nDefaultDependencies=no\n",
		}})
		install(l, guest, `boot {
			  check "disk" { command = ["test", "-e", "/opt/mounted"] }
			}`)
		for round := 1; round <= 2; round++ {
			guest.Sh("rm -f /opt/mounted")
			allocs := place(l, guest, job(fmt.Sprint("logs-", round), lab.System, time.Second))
			guest.Exec("systemctl", "soft-reboot")
			l.Eventually("the soft reboot", func() bool {
				return guest.Exec("systemctl", "show", "--value", "-p", "SoftRebootsCount").Stdout == fmt.Sprintln(round)
			})
			guest.WaitBooted()
			wantDrained(l, allocs)

			awaitStatus(l, guest, `waiting for check "disk"`)
			if guest.Eligible() {
				l.Fatalf("the node is eligible before its check has passed")
			}
			guest.WriteFile("/opt/mounted", "")
			l.Eventually("the node's return", guest.Eligible)
			guest.WaitArmed()
		}

		// Running the boot unit again is no boot.
		guest.Sh("drainhold drain -resume-after-boot; systemctl restart drainhold-boot drainhold")
		wantToStayOut(l, guest)
		if journal := guest.Journal("-u", agentUnit); strings.Contains(journal, "called off") || strings.Contains(journal, "not held") {
			l.Errorf("a soft reboot was mistaken:\n%s", journal)
		}
	})
}
