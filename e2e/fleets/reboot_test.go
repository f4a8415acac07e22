package fleets

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// web runs outside Docker, because a guest's Docker publishes no ports.
var web = lab.Job{Name: "web", Count: 2, Driver: lab.RawExec, Register: lab.InNomad, ShutdownDelay: time.Second, MinHealthy: time.Second}

// audience follows the service's registrations and the nodes, as a client would.
type audience struct {
	looks, mostOut int
	outages        []string
}

func (a *audience) look(l *lab.Lab) {
	nodes, _, err := l.Nomad.Nodes().List(nil)
	if err != nil {
		return
	}
	out := slices.DeleteFunc(nodes, func(n *nomad.NodeListStub) bool { return n.SchedulingEligibility == nomad.NodeSchedulingEligible })
	a.mostOut = max(a.mostOut, len(out))

	instances, _, err := l.Nomad.Services().Get(web.Name, nil)
	if err != nil {
		return
	}
	a.looks++
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	var failures []error
	for _, instance := range instances {
		response, err := client.Get("http://" + net.JoinHostPort(instance.Address, strconv.Itoa(instance.Port)))
		if err == nil {
			_ = response.Body.Close()
			return
		}
		failures = append(failures, err)
	}
	a.outages = append(a.outages, fmt.Sprint(time.Now().Format(time.StampMilli), failures))
}

func TestThreeNodesRebootOneAtATimeWithoutAnOutage(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, Timeout: 15 * time.Minute}, func(l *lab.Lab) {
		guests, token := l.AddGuests(3, lab.GuestOptions{}), l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID
		var boots []string
		for _, g := range guests {
			g.Env = []string{"NOMAD_TOKEN=" + token}
			g.InstallDrainhold()
			boots = append(boots, g.BootID())
		}
		l.Submit(web, lab.Job{Name: "logs", Type: lab.System, Driver: lab.RawExec})

		var seen audience
		var watching sync.WaitGroup
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		watching.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				seen.look(l)
			}
		})
		for _, g := range guests {
			g.Start("drainhold", "reboot")
		}
		for i, g := range guests {
			l.Within(10*time.Minute, g.Name+" to be drained", func() bool { return g.Info().LastDrain != nil })
			g.WaitRebooted(boots[i])
		}
		l.Eventually("every node to be back", func() bool {
			return !slices.ContainsFunc(guests, func(g *lab.Guest) bool { return !g.Eligible() })
		})
		awaitFree(l)
		stop()
		watching.Wait()

		l.Logf("%d looks at the service", seen.looks)
		if seen.looks == 0 || len(seen.outages) > 0 || seen.mostOut != 1 {
			l.Errorf("at most %d nodes were out at once, want 1; no instance answered at %v", seen.mostOut, seen.outages)
		}
	})
}

func TestARebootThatCannotBeSafeLeavesTheHostUpAndInService(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		boot := g.BootID()
		// A reboot forces nothing, so it waits for this.
		l.Submit(lab.Job{Name: "report", Type: lab.Batch, Driver: lab.RawExec})
		wantUnharmed := func() {
			l.Helper()
			l.Eventually("the node to be in service", g.Eligible)
			awaitFree(l)
			if g.BootID() != boot {
				l.Fatalf("the host rebooted")
			}
		}
		if state := g.Exec("systemctl", "is-enabled", "drainhold-reboot.timer").Stdout; state != "disabled\n" {
			l.Errorf("the timer is %q", state)
		}

		lab.WantText(l, g.Exec("drainhold", "reboot", "-if-required").WantExit(0).Stdout, "no reboot is required")
		g.Sh("systemctl start drainhold-reboot.service")
		g.Sh("touch /run/reboot-required")
		configure(l, g, closedWindow())
		lab.WantText(l, g.Exec("drainhold", "reboot", "-if-required").WantExit(1).Stderr, "outside the maintenance window", "01:00 JST")
		waiting := g.Start("drainhold", "reboot", "-wait-window", "-timeout", "2s")
		waiting.WaitLine("outside the maintenance window")
		wantHolders(l)
		if g.Info().LastDrain != nil {
			l.Fatalf("the node was drained")
		}

		configure(l, g, "")
		lab.WantText(l, waiting.Wait().WantExit(1).Stderr, "not rebooting", "not clear")
		wantUnharmed()

		for _, victim := range []string{"kill -INT $(cat /run/command.pid)", "kill -KILL $(cat /run/command.pid)", "systemctl kill --signal=KILL drainhold.service"} {
			command := g.Start("sh", "-c", "echo $$ >/run/command.pid; exec drainhold reboot")
			l.Eventually("the drain to begin", func() bool { return !g.Eligible() })
			wantHolders(l, g.ID)
			g.Sh(victim)
			if command.Wait().ExitCode == 0 {
				l.Errorf("after `%s` the command reported success", victim)
			}
			wantUnharmed()
		}
	})
}

func closedWindow() string {
	return fmt.Sprintf("fleet {\n window {\n days = [%q]\n start = \"01:00\"\n end = \"02:00\"\n time_zone = \"Asia/Tokyo\"\n }\n}\n",
		time.Now().AddDate(0, 0, 3).Weekday())
}

func TestAWindowThatClosesSuspendsTheWaitForASlot(t *testing.T) {
	const slotWait = 30 * time.Second
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		first, g := l.Clients[0], l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		boot := g.BootID()
		first.Drainhold("drain", "-fleet").WantExit(0)
		waiting := g.Start("drainhold", "reboot", "-wait-window", "-slot-wait", slotWait.String())
		waiting.WaitLine("waiting for a fleet slot")

		configure(l, g, closedWindow())
		first.Drainhold("resume").WantExit(0)
		waiting.WaitLine("outside the maintenance window")
		l.Consistently(slotWait, "the command waits, with no slot", func() bool { return waiting.Running() && len(holders(l)) == 0 })
		if status := g.Sh("drainhold status"); strings.Contains(status, "fleet slot") {
			l.Errorf("outside the window the status is:\n%s", status)
		}

		g.WriteFile("/etc/drainhold/drainhold.hcl", "")
		g.Sh("systemctl reload drainhold")
		g.WaitRebooted(boot)
		awaitFree(l)
	})
}

func TestADrainRequestThatLandsAfterARebootWasGivenUpIsUndone(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		detain, release := lab.Detain()
		g.Proxy().On("PUT /v1/node/.*/drain", detain)
		g.InstallDrainhold()
		boot := g.BootID()

		command := g.Start("drainhold", "reboot", "-timeout", "5s")
		command.WaitLine("not clear")
		l.Consistently(2*time.Second, "the slot is kept", func() bool { return len(holders(l)) == 1 })
		release()
		l.Eventually("the request to land", func() bool { return g.Info().LastDrain != nil })

		command.Wait().WantExit(1)
		l.Eventually("the node to be in service", g.Eligible)
		awaitFree(l)
		if g.BootID() != boot {
			l.Errorf("the host rebooted")
		}
	})
}

func configure(l *lab.Lab, g *lab.Guest, hcl string) {
	reloads := func() string { return g.Sh("journalctl -u drainhold | grep -c 'configuration was reloaded' || true") }
	before := reloads()
	g.WriteFile("/etc/drainhold/drainhold.hcl", hcl)
	g.Sh("systemctl reload drainhold")
	l.Eventually("the reload", func() bool { return reloads() != before })
}

func TestANodeThatDoesNotReturnStopsTheRollButNoPoweroff(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		guests := l.AddGuests(2, lab.GuestOptions{Files: map[string]string{
			"/etc/drainhold/drainhold.hcl": "boot {\n check \"update\" {\n command = [\"test\", \"-e\", \"/run/mended\"]\n }\n}\n",
		}})
		broken, next := guests[0], guests[1]
		broken.InstallDrainhold()
		next.InstallDrainhold()

		boot := broken.BootID()
		broken.Start("drainhold", "reboot")
		broken.WaitRebooted(boot)
		broken.WaitArmed()
		lab.WantText(l, next.Exec("drainhold", "reboot", "-slot-wait", "6s").WantExit(1).Stderr, "no fleet slot", broken.Name)
		wantHolders(l, broken.ID)
		if broken.Eligible() || !next.Eligible() {
			l.Fatalf("eligible: the broken node %v, the next one %v", broken.Eligible(), next.Eligible())
		}

		next.Start("drainhold", "reboot").WaitLine("waiting for a fleet slot")
		next.Poweroff()
		next.WaitOff()
		wantHolders(l, broken.ID)
		if next.Eligible() {
			l.Errorf("the poweroff did not drain the node")
		}

		broken.Sh("touch /run/mended")
		awaitFree(l)
		if !broken.Eligible() {
			l.Errorf("the slot was given back before the node was in service")
		}
	})
}

func TestARebootWaitsForABlockLockBeforeAndAfterItsDrain(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		boot := g.BootID()
		l.Submit(lab.Job{Name: "report", Type: lab.Batch, Driver: lab.RawExec})
		block := func(who string) {
			g.Sh("systemd-run --unit " + who + " systemd-inhibit --what=idle:shutdown --mode=block --who=" + who + " --why=upgrading sleep infinity")
			l.Eventually("the lock", func() bool { return strings.Contains(g.Sh("systemd-inhibit --list"), who) })
		}

		block("apt")
		command := g.Start("drainhold", "reboot")
		command.WaitLine("blocked by apt")
		if wantHolders(l); !g.Eligible() {
			l.Fatalf("the node was drained under the lock")
		}
		g.Sh("systemctl stop apt")
		l.Eventually("the drain to begin", func() bool { return !g.Eligible() })

		block("fwupd")
		_, _, err := l.Nomad.Jobs().Deregister("report", false, nil)
		l.Must(err)
		command.WaitLine("blocked by fwupd")
		l.Consistently(2*time.Second, "the host to stay up", func() bool { return g.BootID() == boot })
		g.Sh("systemctl stop fwupd")
		g.WaitRebooted(boot)
		awaitFree(l)
	})
}
