package shutdowns

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestAgentOutlastsRestartsAndNoneOfThemDrains(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		allocs := place(l, guest, job("web", lab.Service, 0))
		if kind, watchdog := agentProperty(guest, "Type"), agentProperty(guest, "WatchdogUSec"); kind != "notify" || watchdog == "0" || watchdog == "infinity" {
			l.Errorf("the unit has Type=%s and a watchdog of %s", kind, watchdog)
		}
		guest.Sh("systemctl restart nomad drainhold drainhold-hold drainhold-sweep")

		// With live-restore, Docker's own restart leaves containers running.
		guest.WriteFile("/etc/docker/daemon.json", `{"live-restore": true}`)
		guest.Sh("systemctl reload docker")
		awaitLog(l, guest, "docker.service", "Reloaded configuration")
		guest.Sh("systemctl stop nomad; systemctl stop docker.socket docker dbus.socket dbus; systemctl restart drainhold-sweep drainhold")
		pid := agentProperty(guest, "MainPID")
		awaitStatus(l, guest, "waiting for Nomad")

		guest.Sh("systemctl start dbus docker; systemctl restart systemd-logind; systemctl start nomad")
		awaitStatus(l, guest, "in service with 1")
		guest.WaitArmed()
		guest.Sh("systemctl restart dbus; systemctl restart systemd-logind")
		l.Eventually("the agent to be back on the bus", func() bool { return strings.Contains(guest.Exec("busctl", "list").Stdout, agentUnit) })
		guest.WaitArmed()
		if now := agentProperty(guest, "MainPID"); now != pid {
			l.Errorf("the agent was restarted: its PID went from %s to %s", pid, now)
		}
		wantUntouched(l, guest)

		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)
		if loggedAt(l, guest, lockReleased).Before(await(l, "web", lab.Exited).Time) {
			l.Errorf("the drain did not run under the new lock")
		}
	})
}

func TestGroupMayWatchADetachedDrainButNotChangeIt(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		guest.Sh("useradd -G drainhold member; useradd outsider")
		as := func(user string, args ...string) *lab.Process {
			return guest.Start(append([]string{"runuser", "-u", user, "--", "drainhold"}, args...)...)
		}
		wantRefusal := func(result lab.Result, text string) {
			l.Helper()
			if result.WantExit(2); !strings.Contains(result.Stderr, text) {
				l.Errorf("want a refusal with %q, got %q", text, result.Stderr)
			}
		}
		allocs := place(l, guest, lab.Job{Name: "report", Type: lab.Batch})

		if status := as("member", "status").Wait().WantExit(0).Stdout; !strings.Contains(status, "report.group") {
			l.Errorf("a member sees:\n%s", status)
		}
		wantRefusal(as("member", "drain").Wait(), "only root")
		wantRefusal(as("outsider", "status").Wait(), "group")
		wantRefusal(as("outsider", "drain").Wait(), "group")
		wantUntouched(l, guest)

		guest.Sh("drainhold drain -detach")
		follower := as("member", "drain", "-monitor")
		follower.WaitLine("report.group")
		wantRefusal(as("member", "resume").Wait(), "only root")
		if !guest.Info().Drain {
			l.Fatalf("the node is not draining")
		}

		guest.Sh("drainhold drain -force")
		if verdict := follower.Wait().WantExit(0).LastLine(); !strings.Contains(verdict, "clear: 1 allocation") {
			l.Errorf("the member's last line is %q", verdict)
		}
		wantDrained(l, allocs)
	})
}

type cancellation struct{ name, script string }

func TestCancelledShutdownIsUndone(t *testing.T) {
	t.Parallel()
	ways := lab.Matrix(
		[]cancellation{{"logind cannot carry it out", "systemctl mask --runtime poweroff.target"}},
		cancellation{"logind forgets it", "systemctl restart systemd-logind"},
	)
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) {
			lab.Run(t, guestsOnly, func(l *lab.Lab) {
				guest := protect(l, "")
				place(l, guest, job("web", lab.Service, 6*time.Second), job("logs", lab.System, 0))
				guest.Poweroff()
				await(l, "web", lab.Signalled)
				guest.Sh(way.script)

				l.Eventually("the node's return", guest.Eligible)
				l.Eventually("its jobs' return", func() bool { return len(l.Events().Kind(lab.Started)) == 4 })
				guest.WaitArmed()

				allocs := guest.LiveAllocs()
				guest.Sh("systemctl unmask --runtime poweroff.target; systemctl poweroff")
				guest.WaitOff()
				wantDrained(l, allocs)
			})
		})
	}
}

func TestResumeThatLandsDuringAShutdownDoesNotEndItsDrain(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		proxy := guest.Proxy()
		install(l, guest, "")
		allocs := place(l, guest, job("web", lab.Service, slowStop), job("logs", lab.System, 0))
		guest.Sh("drainhold drain -detach")

		const change = "PUT /v1/node/.*/drain"
		before := len(proxy.Requests(change))
		detain, release := lab.Detain()
		proxy.On(change, detain)
		resume := guest.Start("drainhold", "resume")
		l.Eventually("the resume's request", func() bool { return len(proxy.Requests(change)) > before })
		guest.Poweroff()
		awaitLog(l, guest, agentUnit, "the host is shutting down")
		release()

		lab.WantText(l, resume.Wait().WantExit(1).Stderr, "the host is shutting down")
		guest.WaitOff()
		wantDrained(l, allocs)
		if live := guest.LiveAllocs(); guest.Eligible() || len(live) > 0 {
			l.Errorf("the host is off; eligible: %t, live allocations: %d", guest.Eligible(), len(live))
		}
	})
}
