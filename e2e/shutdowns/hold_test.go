package shutdowns

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestHoldUnitAloneDrainsAPoweroffAndNothingElse(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.CopyIn(l.Build("cmd/drainhold"), "/usr/bin/drainhold")
		guest.CopyIn(l.Checkout("packaging/systemd/drainhold-hold.service"), "/etc/systemd/system/drainhold-hold.service")
		guest.WriteFile(configFile, lab.Emptying)
		guest.Sh("systemctl enable --now drainhold-hold")
		allocs := guest.Place(slowJobs...)

		guest.Sh(`systemctl restart drainhold-hold; systemctl stop drainhold-hold; systemctl start drainhold-hold
			systemctl restart nomad; systemctl stop nomad; systemctl start nomad`)
		wantUntouched(l, guest)

		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)
	})
}

func TestHookCarriesOnWhenTheDelayLockIsCapped(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		allocs := place(l, guest, job("web", lab.Service, slowStop))
		capLock(guest, 3)

		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)
		if !loggedAt(l, guest, holdBegins).Before(await(l, "web", lab.Exited).Time) {
			l.Errorf("the lock was not capped")
		}
		if drains := strings.Count(guest.Journal(), "draining for the host's shutdown"); drains != 1 {
			l.Errorf("%d drains were started, want one that the hook joins", drains)
		}
		wantLog(l, guest, holdUnit, "the agent's verdict: clear")
	})
}

type agentFault struct {
	signal   string
	midDrain bool
}

func TestDrainOutlivesTheAgent(t *testing.T) {
	t.Parallel()
	faults := lab.Matrix([]agentFault{{"KILL", true}}, agentFault{"KILL", false}, agentFault{"STOP", true}, agentFault{"STOP", false})
	for _, fault := range faults {
		t.Run(fmt.Sprintf("%s, mid-drain %t", fault.signal, fault.midDrain), func(t *testing.T) {
			lab.Run(t, guestsOnly, func(l *lab.Lab) {
				guest := protect(l, "")
				allocs := place(l, guest, job("web", lab.Service, slowStop), job("logs", lab.System, time.Second))

				strike := "kill -" + fault.signal + " " + agentProperty(guest, "MainPID")
				if fault.midDrain {
					guest.Poweroff()
					await(l, "web", lab.Signalled)
					guest.Sh(strike)
				} else {
					guest.Sh(strike + "; systemctl poweroff")
				}
				guest.WaitOff()
				wantDrained(l, allocs)
				wantInOrder(l, await(l, "web", lab.Exited), await(l, "logs", lab.Signalled))
				heldFor(l, guest)

				guest.Boot()
				l.Eventually("the node's return", guest.Eligible)
			})
		})
	}
}

func TestHoldOutlivesACrashOfItsHook(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		allocs := place(l, guest, job("web", lab.Service, slowStop), job("logs", lab.System, 0))

		guest.Sh("systemctl stop drainhold; systemctl start --no-block poweroff.target")
		await(l, "web", lab.Signalled)
		guest.Sh("systemctl kill --kill-whom=control -s KILL " + holdUnit)
		guest.WaitOff()
		wantDrained(l, allocs)
	})
}

func TestHookTakesOverFromAFrozenAgent(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		// The watchdog must not get there first.
		guest.WriteFile("/etc/systemd/system/drainhold.service.d/test.conf", "[Service]\nWatchdogSec=0\n")
		guest.Sh("systemctl daemon-reload; systemctl restart drainhold")
		allocs := place(l, guest, job("logs", lab.System, time.Second))

		guest.Sh("systemctl kill -s STOP drainhold; systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantDrained(l, allocs)
		wantLog(l, guest, holdUnit, "taking over from the agent")
	})
}

// The lock ends early and the agent dies, so the hook and the sweep each have a chance to restart the clock.
func TestTaskThatNeverExitsIsKilledWithinTheOneTimeout(t *testing.T) {
	const timeout = 25 * time.Second
	opts := lab.Options{Clients: lab.None, ClientHCL: `client { max_kill_timeout = "10m" }`}
	lab.Run(t, opts, func(l *lab.Lab) {
		guest := protect(l, fmt.Sprintf("shutdown { timeout = %q }", timeout))
		place(l, guest, lab.Job{Name: "stuck", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 9 * time.Minute}}})

		guest.Poweroff()
		await(l, "stuck", lab.Signalled)
		time.Sleep(timeout / 2)
		guest.Exec("systemctl", "kill", "-s", "KILL", "drainhold")
		guest.WaitOff()

		if held := heldFor(l, guest); held < timeout-5*time.Second || held > timeout+8*time.Second {
			l.Errorf("held for %s, want about %s", held, timeout)
		}
		// Left alone, Nomad would wait for the task until systemd killed it, after 90 s.
		if took := loggedAt(l, guest, sweepEnds).Sub(loggedAt(l, guest, poweroffAsked)); took > timeout+20*time.Second {
			l.Errorf("the sweep ended %s after the poweroff began", took)
		}
		wantLog(l, guest, holdUnit, "not clear")
		wantLog(l, guest, sweepUnit, "was killed")
	})
}

func TestBatchWorkThatOutlastsAShutdownRunsAgainElsewhere(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		guest := protect(l, `shutdown { timeout = "30s" }`)
		allocs := place(l, guest, lab.Job{Name: "report", Type: lab.Batch})
		guest.Poweroff()
		guest.WaitOff()

		wantDrained(l, allocs)
		l.Eventually("the work to run again", func() bool { return len(l.Events().Node(l.Clients[0].Name).Job("report").Kind(lab.Started)) == 1 })
	})
}

func TestBrokenConfigurationDrainsWithTheLastGoodSettings(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, `shutdown { timeout = "10m" }`)
		allocs := place(l, guest, job("web", lab.Service, 0))
		guest.WriteFile(configFile, `shutdown { timeout = `)
		guest.Sh("systemctl restart drainhold")
		awaitLog(l, guest, agentUnit, "the last good settings are in use")

		// The hook reads the file for itself.
		guest.Sh("systemctl stop drainhold; systemctl poweroff")
		guest.WaitOff()
		wantDrained(l, allocs)
		wantLog(l, guest, holdUnit, "the last good settings are in use")
		wantLog(l, guest, holdUnit, "timeout in 9m")
	})
}
