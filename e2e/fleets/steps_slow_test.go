//go:build slow

package fleets

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

func TestAStepThatGoesWrongStopsOnlyTheReboot(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		boot := g.BootID()
		refused := func(why ...string) {
			l.Helper()
			lab.WantText(l, g.Exec("drainhold", "reboot").WantExit(1).Stderr, why...)
			l.Eventually("the node to be in service", g.Eligible)
			awaitFree(l)
			if wantNoStepUnits(l, g); g.BootID() != boot {
				l.Fatalf("the host rebooted")
			}
		}

		g.Sh("install -m 0775 /bin/true /usr/local/bin/loose")
		configure(l, g, step("loose", "before_reboot", "1m", "/usr/local/bin/loose"))
		refused(`step "loose" is refused`, "chmod go-w")
		lab.WantText(l, g.Exec("drainhold", "reboot", "-dry-run").WantExit(1).Stdout, "refused: ", "would be refused")
		lab.WantText(l, g.Exec("drainhold", "doctor").Stdout, `step "loose" is refused`)
		g.Sh("chown nobody " + settingsFile)
		configure(l, g, logged("theirs", "before_drain", ""))
		refused("belongs to user 65534")
		g.Exec("drainhold", "config", "validate").WantExit(2)
		if g.Info().LastDrain != nil {
			l.Fatalf("the node was drained for a step that is refused")
		}
		lab.WantText(l, g.Exec("drainhold", "drain").WantExit(0).Stdout, `step "theirs" was refused`)
		g.Sh("drainhold resume; chown root " + settingsFile + "; test ! -e /var/log/steps")

		// This one exits 0 when it is told to stop.
		configure(l, g, step("slow", "before_reboot", "2s", "/bin/sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait"))
		refused("did not end within its timeout of 2s")
		configure(l, g, logged("killed", "before_reboot", "kill -TERM $$"))
		refused("ended by signal 15")
		configure(l, g, logged("stopped", "before_reboot", "systemctl stop 'drainhold-step-*'"))
		refused("its unit was stopped")
		configure(l, g, logged("restarted", "before_reboot", "trap 'exit 0' TERM; systemctl --no-block restart 'drainhold-step-*'; sleep 600 & wait"))
		if refused("its unit was stopped"); strings.Count(readFile(g, "/var/log/steps"), "restarted") != 1 {
			l.Errorf("a restart of its unit ran the step again")
		}
		configure(l, g, logged("meddler", "before_reboot", "NOMAD_ADDR=http://127.0.0.1:4646 nomad node eligibility -self -enable"))
		refused("not rebooting")

		configure(l, g, logged("long", "before_reboot", "until test -e /run/done; do sleep 0.1; done"))
		command := g.Start("sh", "-c", "echo $$ >/run/command.pid; exec drainhold reboot")
		l.Eventually("the step to run", func() bool { return strings.Contains(readFile(g, "/var/log/steps"), "long") })
		g.Sh("kill -INT $(cat /run/command.pid)")
		command.Wait().WantExit(1)
		l.Consistently(3*time.Second, "the node stays out for the step", func() bool { return !g.Eligible() })
		g.Sh("touch /run/done")
		l.Eventually("the node to be in service", g.Eligible)
		awaitFree(l)
	})
}

func TestAShutdownGivesAStepOnlyTheTimeThatItCanSpare(t *testing.T) {
	for name, argv := range map[string][]string{"logind": {"systemctl", "poweroff"}, "systemd alone": {"systemctl", "start", "--no-block", "poweroff.target"}} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
				const timeout = 40 * time.Second
				g := l.AddGuest(lab.GuestOptions{Files: map[string]string{
					settingsFile: "shutdown { timeout = \"40s\" }\n" + logged("veto", "before_drain", "exit 1") + logged("hang", "before_drain", "sleep 600") +
						logged("never", "before_reboot", "") + logged("back", "after_return", ""),
				}})
				g.InstallDrainhold()
				l.Submit(lab.Job{Name: "logs", Type: lab.System, Driver: lab.RawExec})
				began := time.Now()
				g.Start(argv...)
				if took := g.WaitOff().Sub(began); took > timeout+20*time.Second {
					l.Errorf("the shutdown took %s", took)
				} else {
					l.Logf("the shutdown took %s", took)
				}
				if g.Eligible() || len(g.LiveAllocs()) > 0 {
					l.Errorf("the node was not drained")
				}
				g.Boot()
				awaitLog(l, g, "veto shutdown false", "hang shutdown false", "back shutdown true")
				l.Eventually("the results", func() bool {
					report := decode[api.Report](l, g.Exec("drainhold", "report", "-json").WantExit(0))
					return outcomes(report.Drains[0]) == "veto=failed hang=failed back=ok"
				})
				lab.WantText(l, strings.Join(strings.Fields(g.Sh("drainhold report")), " "), `goes on without waiting for step "hang"`, "exit status 1")
			})
		})
	}
}

func TestADetachedRebootIsPutOffCalledOffAndCarriedThroughAnUpgradeOfDrainhold(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			settingsFile: step("busy", "before_drain", "1m", "/bin/sh", "-c", "test -e /run/idle || exit 75") +
				logged("upgrade", "before_reboot", "dpkg --force-confold --install "+l.Package("deb", lab.PackageVersion)),
		}})
		g.InstallDrainhold()
		boot := g.BootID()
		// Work that stays does not keep a step from running.
		allocs := g.Place(lab.Job{Name: "db", Driver: lab.RawExec})
		lab.WantText(l, g.Exec("drainhold", "reboot", "-dry-run").WantExit(1).Stdout, "db", "-allow-downtime")
		g.Exec("drainhold", "reboot", "-detach").WantExit(1)
		detached := func() bool { return strings.Contains(g.Sh("drainhold status"), "a detached reboot") }
		putOffs := func() int { return strings.Count(g.Journal("-u", "drainhold"), "has put the reboot off") }

		g.Exec("drainhold", "reboot", "-detach", "-allow-downtime").WantExit(0)
		l.Eventually("the reboot to be put off twice", func() bool { return putOffs() >= 2 })
		awaitFree(l)
		g.Sh("drainhold resume")
		l.Eventually("the reboot to be called off", func() bool { return !detached() })

		before := putOffs()
		g.Exec("drainhold", "reboot", "-detach", "-allow-downtime").WantExit(0)
		l.Eventually("the reboot to be put off", func() bool { return putOffs() > before })
		g.Sh("systemctl kill --signal=KILL drainhold; touch /run/idle")
		g.WaitRebooted(boot)
		awaitFree(l)
		awaitLog(l, g, "upgrade reboot false")
		if live := g.LiveAllocs(); !g.Eligible() || len(live) != 1 || live[0].ID != allocs[0].ID {
			l.Errorf("eligible: %t, with %v", g.Eligible(), live)
		}
	})
}

// An upgrade has systemd reload, and then needrestart restarts the services whose libraries have changed.
func TestAStepDoesNotRunAgainWhenItsUnitIsRestartedAfterAReload(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			settingsFile: logged("upgrade", "before_drain", "if mkdir /run/once; then systemctl daemon-reload; systemctl --no-block restart 'drainhold-step-*'; sleep 600; fi; exit 3") +
				logged("next", "before_drain", "") + logged("back", "after_return", ""),
		}})
		g.InstallDrainhold()
		lab.WantText(l, g.Exec("drainhold", "drain").WantExit(0).Stdout, "its unit was stopped", `step "next" succeeded`)
		g.Sh("drainhold resume")
		awaitLog(l, g, "upgrade operator false", "next operator false", "back operator false")
		wantNoStepUnits(l, g)
	})
}
