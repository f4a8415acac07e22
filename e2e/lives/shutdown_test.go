package lives

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	shutdownTimeout = 20 * time.Second
	// offWithin adds what a hook may overrun, and the rest of the host's shutdown.
	offWithin = shutdownTimeout + 25*time.Second
)

var shortShutdown = fmt.Sprintf("shutdown { timeout = %q }", shutdownTimeout)

func TestASecondShutdownJoinsAnOperatorsDrainAsTheCancelledOneDid(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		allocs := g.Place(endless)
		g.Sh("drainhold drain -detach -m disk-swap")

		// logind calls a shutdown off when it cannot start the target.
		capLock(l, g, 10*time.Second)
		g.Sh("systemctl poweroff; systemctl mask --runtime poweroff.target")
		l.Eventually("the shutdown to be called off", func() bool {
			return strings.Contains(g.Journal("-u", "drainhold.service"), "called off") && logind(g, "PreparingForShutdown") == "b false"
		})
		if !g.Info().Drain || !runs(g.Node, endless) {
			l.Fatalf("the operator's drain did not go on as before")
		}

		// A restart would make the agent forget the first shutdown.
		g.WriteFile(configFile, shortShutdown)
		g.Sh("systemctl reload drainhold")
		l.Eventually("the reload", func() bool { return strings.Contains(g.Journal("-u", "drainhold.service"), "was reloaded") })
		capLock(l, g, 5*time.Minute)
		g.Sh("systemctl unmask --runtime poweroff.target")
		g.Poweroff()
		awaitOff(l, g, offWithin)
		wantDrained(l, allocs)
	})
}

// silentManager has the bus refuse questions about systemd's own state.
const silentManager = `<busconfig><policy context="mandatory">
<deny send_destination="org.freedesktop.systemd1" send_path="/org/freedesktop/systemd1" send_interface="org.freedesktop.DBus.Properties"/>
</policy></busconfig>`

func TestAShutdownIsNotUndoneWhileSystemdWillNotSayWhetherItIsStopping(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, "")
		allocs := g.Place(logs, lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: 15 * time.Second}}})
		// Only the agent asks through the bus. The hooks keep systemd's private socket.
		g.WriteFile("/etc/dbus-1/system.d/silent.conf", silentManager)
		g.WriteFile("/etc/systemd/system/drainhold.service.d/bus.conf", "[Service]\nEnvironment=DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/dbus/system_bus_socket\n")
		g.Sh("systemctl reload dbus; systemctl daemon-reload; systemctl restart drainhold")
		g.WaitArmed()

		// logind fails to start the reboot, and calls it off, in the middle of the poweroff.
		capLock(l, g, 10*time.Second)
		g.Sh("systemctl reboot; systemctl mask --runtime reboot.target; systemctl start --no-block poweroff.target")
		g.WaitOff()

		lab.WantText(l, g.Journal("-u", "systemd-logind.service"), "is masked")
		wantDrained(l, allocs)
		if calledOff := strings.Contains(g.Journal("-u", "drainhold.service"), "called off"); calledOff || g.Eligible() {
			l.Errorf("the host is off; its drain was called off: %t; eligible: %t", calledOff, g.Eligible())
		}
	})
}

func TestAShutdownIsOrderlyAndOnTimeWhileTheStateDirectoryHangs(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		g := protect(l, shortShutdown)
		allocs := g.Place(logs, lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: time.Second}}})
		// Reading a pipe that has no writer hangs as a dead disk does, but the reader can be killed.
		g.Sh(`cd /var/lib/drainhold; for file in $(find . -type f); do rm "$file"; mkfifo "$file"; done`)

		// This way there is no delay lock, so all depends on the hooks, which have yet to open their files.
		g.Sh("systemctl start --no-block poweroff.target")
		awaitOff(l, g, offWithin)
		wantDrained(l, allocs)
	})
}

func TestAProcessWhoseEnvironmentCannotBeReadDelaysNoStopAndPilesUpNoThreads(t *testing.T) {
	const timeout = 25 * time.Second
	lab.Run(t, oneClient, func(l *lab.Lab) {
		l.NeedRoot("a mount in /proc")
		node := l.Clients[0]
		allocs := node.Place(logs, lab.Job{Name: "web"})
		// As for a process that is stuck on a dead mount with its memory locked.
		l.Must(syscall.Mkfifo(l.Path("stuck"), 0o600))
		l.Must(syscall.Mount(l.Path("stuck"), fmt.Sprintf("/proc/%d/environ", l.Start("sleep", "600").PID()), "", syscall.MS_BIND, ""))
		agent := startAgent(l, node)

		// Either verdict can be right: the process may be a task's, for all that can be read of it.
		result := node.Drainhold("drain", "-timeout", timeout.String())
		if result.ExitCode > 1 || result.Took() > timeout+5*time.Second {
			l.Errorf("the drain exits %d after %s", result.ExitCode, result.Took())
		}
		wantDrained(l, allocs)
		if stuck := threadsOpeningAPipe(l, agent); stuck > 1 {
			l.Errorf("%d threads wait for the one process", stuck)
		}
		agent.Signal(syscall.SIGTERM)
		l.Within(10*time.Second, "the agent to stop", func() bool { return !agent.Running() })
	})
}

func threadsOpeningAPipe(l *lab.Lab, p *lab.Process) (count int) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", p.PID()))
	l.Must(err)
	for _, thread := range threads {
		if where, _ := os.ReadFile(thread); string(where) == "wait_for_partner" || string(where) == "fifo_open" {
			count++
		}
	}
	return count
}
