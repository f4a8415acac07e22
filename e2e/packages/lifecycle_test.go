package packages

import (
	"os"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	newerVersion = "0.0.2"
	enabledUnits = "drainhold.service drainhold-hold.service drainhold-boot.service"
	allUnits     = enabledUnits + " drainhold-sweep.service"
	editSettings = `echo 'log_level = "debug"' >>/etc/drainhold/drainhold.hcl; echo EDITED=1 >>/etc/drainhold/drainhold.env`
)

// manager holds a package manager's commands. The package's file follows install and upgrade.
type manager struct{ format, install, upgrade, reinstall, remove, purge string }

var managers = []manager{
	{"deb", "dpkg --install", "dpkg --install", "dpkg --install", "dpkg --remove drainhold", "dpkg --purge drainhold"},
	{"rpm", "rpm --install", "rpm --upgrade", "rpm --upgrade --replacepkgs", "rpm --erase drainhold", "rpm --erase drainhold"},
}

// host is a guest with a running job that no step may disturb.
type host struct {
	*lab.Guest
	manager
	l            *lab.Lab
	older, newer string
}

func TestPackageChangesNeverDrain(t *testing.T) {
	for _, m := range managers {
		t.Run(m.format, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
				h := host{manager: m, l: l, older: l.Package(m.format, lab.PackageVersion), newer: l.Package(m.format, newerVersion)}
				h.Guest = l.AddGuest(lab.GuestOptions{})
				h.Place(lab.Job{Name: "web"}, lab.Job{Name: "worker", Driver: lab.RawExec})

				h.installArms()
				h.upgradeKeepsEverything()
				h.removeDisarms()
				h.step(h.install + " " + h.older)
				h.WaitArmed()

				// Only the host's state now keeps the sweep from acting.
				h.Sh("systemctl stop nomad.service")
				h.upgradeRespectsDisable()
				h.purgeLeavesNothing()
				h.step(h.install + " " + h.newer)
				h.WaitArmed()
				h.step(h.remove)
			})
		})
	}
}

// step runs a command, and checks that the node and its tasks were left alone.
func (h host) step(command string) string {
	h.l.Helper()
	output := h.Sh(command)
	if node := h.Info(); node.LastDrain != nil || !h.Eligible() {
		h.l.Fatalf("after %q the node is %s, with the drain %+v", command, node.SchedulingEligibility, node.LastDrain)
	}
	if events := h.l.Events(); len(events) != 2 || len(events.Kind(lab.Started)) != 2 {
		h.l.Fatalf("after %q the tasks recorded %v", command, events)
	}
	if running := h.Sh("pgrep --count --exact labtask || true"); running != "2" {
		h.l.Fatalf("after %q there are %s tasks", command, running)
	}
	return output
}

// want compares a script's output, with its lines joined by spaces.
func (h host) want(script, want string) {
	h.l.Helper()
	if got := strings.Join(strings.Fields(h.Sh(script)), " "); got != want {
		h.l.Errorf("%s printed %q, want %q", script, got, want)
	}
}

const logindDelay = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager InhibitDelayMaxUSec"

// waitDelay waits because logind handles its signal in its own time.
func (h host) waitDelay(microseconds string) {
	h.l.Helper()
	h.l.Eventually("logind's delay to be "+microseconds, func() bool { return h.Sh(logindDelay) == "t "+microseconds })
}

func (h host) installArms() {
	h.l.Helper()
	h.waitDelay("5000000")
	if output := h.step(h.install + " " + h.older); strings.Contains(output, "token") {
		h.l.Errorf("without ACLs the install says:\n%s", output)
	}
	h.WaitArmed()
	h.waitDelay("300000000")
	h.want("systemctl is-enabled "+allUnits, "enabled enabled enabled static")
	h.want("stat --format '%a %U:%G' /etc/drainhold/drainhold.env /var/lib/drainhold /run/drainhold/agent.sock",
		"600 root:root 700 root:root 660 root:drainhold")
	// With the target, this also looks for ordering cycles in a whole boot.
	h.want("systemd-analyze verify --man=no multi-user.target "+allUnits+" 2>&1", "")
}

func (h host) upgradeKeepsEverything() {
	h.l.Helper()
	h.Sh(editSettings + "; touch /var/lib/drainhold/kept")
	const guards = "systemctl show --property InvocationID --value drainhold-hold.service drainhold-sweep.service"
	before := strings.Fields(h.Sh(guards))

	h.step(h.upgrade + " " + h.newer)
	h.WaitArmed()
	lab.WantText(h.l, h.Sh("drainhold status -json"), `"`+newerVersion+`"`)
	h.want(guards, strings.Join(before, " "))
	h.want("tail --quiet --lines 1 /etc/drainhold/drainhold.hcl /etc/drainhold/drainhold.env; ls /var/lib/drainhold/kept",
		`log_level = "debug" EDITED=1 /var/lib/drainhold/kept`)
}

func (h host) removeDisarms() {
	h.l.Helper()
	h.step(h.remove)
	h.waitDelay("5000000")
	h.want("systemctl is-active "+allUnits+" || true", "inactive inactive inactive inactive")
	h.want("cat /etc/drainhold/drainhold.env* | grep EDITED; ls /var/lib/drainhold/kept", "EDITED=1 /var/lib/drainhold/kept")
}

func (h host) upgradeRespectsDisable() {
	h.l.Helper()
	h.step(h.upgrade + " " + h.newer)
	h.WaitArmed()
	h.step("systemctl disable --now " + enabledUnits)
	h.step(h.reinstall + " " + h.newer)
	h.want("systemctl is-enabled "+enabledUnits+" || true", "disabled disabled disabled")
	h.want("systemctl is-active "+enabledUnits+" || true", "inactive inactive inactive")
}

func (h host) purgeLeavesNothing() {
	h.l.Helper()
	h.step("systemctl enable " + enabledUnits + "; systemctl enable --now drainhold-reboot.timer")
	h.step(h.purge)
	h.want("systemctl is-active drainhold-reboot.timer || true", "inactive")
	h.want("find /usr/bin /usr/lib/systemd /usr/lib/drainhold* /etc/systemd /var/lib/systemd -name '*drainhold*' 2>/dev/null || true", "")
	if h.format == "deb" {
		for _, path := range []string{"/etc/drainhold", "/var/lib/drainhold"} {
			if _, err := os.Stat(h.Path(path)); err == nil {
				h.l.Errorf("%s is still there", path)
			}
		}
	}
}
