//go:build slow

package fleets

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

// offerUpgrade installs version 1 of a package, and makes a folder with version 2 apt's only source.
const offerUpgrade = `mkdir -p /srv/repo /tmp/widget/DEBIAN; cd /srv/repo
for version in 1 2; do
	printf 'Package: widget\nVersion: %s\nArchitecture: all\nMaintainer: Lab <lab@example.org>\nDescription: widget\n' $version >/tmp/widget/DEBIAN/control
	dpkg-deb --build /tmp/widget widget$version.deb
done
dpkg --install widget1.deb
{ cat /tmp/widget/DEBIAN/control; echo "Filename: ./widget2.deb"; echo "Size: $(stat -c %s widget2.deb)"; echo "SHA256: $(sha256sum <widget2.deb | cut -c1-64)"; } >Packages
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list`

func tokenOf(l *lab.Lab, policies ...string) string {
	l.Helper()
	token := &nomad.ACLToken{Type: "client"}
	for _, file := range policies {
		token.Policies = append(token.Policies, l.NewToken(l.ShippedPolicy(file)).Policies...)
	}
	token, _, err := l.Nomad.ACLTokens().Create(token, nil)
	l.Must(err)
	return token.SecretID
}

func TestAPatchNightHasNoOutageAndIsSteeredThroughTheServersAddress(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, Timeout: 20 * time.Minute}, func(l *lab.Lab) {
		// The first node waits in its turn until the roll is paused.
		paused := l.Path("shared", "paused")
		guests := l.AddGuests(3, lab.GuestOptions{Files: map[string]string{
			settingsFile: step("lists", "before_drain", "5m", "/usr/bin/apt-get", "update") +
				step("wait", "before_reboot", "5m", "/bin/sh", "-c", `until test -e "$0"; do sleep 0.2; done`, paused) +
				step("upgrade", "before_reboot", "5m", "/usr/bin/apt-get", "--yes", "upgrade"),
		}})
		token, boots := tokenOf(l, "nomad-drainhold.hcl", "nomad-drainhold-scale-job.hcl"), map[*lab.Guest]string{}
		for _, g := range guests {
			g.Env = []string{"NOMAD_TOKEN=" + token}
			g.InstallDrainhold()
			g.Sh(offerUpgrade)
			boots[g] = g.BootID()
		}
		jobs := []lab.Job{
			{Name: "single", Count: 1, Driver: lab.RawExec, Register: lab.InNomad, ShutdownDelay: 3 * time.Second, MinHealthy: time.Second, Edit: lab.Surging},
			{Name: "pair", Count: 2, Driver: lab.RawExec, Register: lab.InNomad, ShutdownDelay: 3 * time.Second, MinHealthy: time.Second},
		}
		l.Submit(jobs...)
		var callers []lab.Caller
		for _, job := range jobs {
			l.Eventually(job.Name+" to be deployed", func() bool {
				d, _, err := l.Nomad.Jobs().LatestDeployment(job.Name, nil)
				return err == nil && d != nil && d.Status == nomad.DeploymentStatusSuccessful
			})
			callers = append(callers, l.Call("default", job.Name))
		}

		// The laptop has no agent, and knows only a server.
		watcher, steerer := tokenOf(l, "nomad-fleet-watch.hcl"), tokenOf(l, "nomad-fleet-watch.hcl", "nomad-fleet-steer.hcl")
		laptop := func(token string, args ...string) *lab.Process {
			return l.Start(append([]string{
				"env", "NOMAD_ADDR=" + l.Servers[0].Addr, "NOMAD_TOKEN=" + token, "DRAINHOLD_CONFIG=" + l.WriteFile("laptop.hcl", ""),
				"DRAINHOLD_STATE_DIR=" + l.Path("laptop"), l.Build("cmd/drainhold"), "fleet",
			}, args...)...)
		}
		watch := laptop(watcher, "nodes", "-watch", "-json")
		awaitWatch := func(what string, nodes int, shows func(api.FleetNode) bool) {
			l.Helper()
			l.Within(10*time.Minute, "the watch to show "+what, func() bool {
				var fleet api.FleetNodes
				lines := strings.Split(strings.TrimSpace(watch.Stdout()), "\n")
				_ = json.Unmarshal([]byte(lines[len(lines)-1]), &fleet)
				return len(slices.DeleteFunc(fleet.Nodes, func(n api.FleetNode) bool { return n.News == nil || !shows(n) })) == nodes
			})
		}
		rebooted := func() int {
			return len(slices.DeleteFunc(slices.Clone(guests), func(g *lab.Guest) bool { return g.BootID() == boots[g] }))
		}
		patched := func(n api.FleetNode) bool {
			v := n.News.LastVerdict
			return n.News.State == "in service" && n.HoldsSlot == "" && v != nil && v.Outcome == "clear" && len(v.Harms) == 0
		}

		began := time.Now()
		for _, g := range guests {
			g.Exec("drainhold", "reboot", "-detach").WantExit(0)
		}
		awaitWatch("a node in its step", 1, func(n api.FleetNode) bool { return strings.Contains(n.News.WaitsFor, `step "wait"`) })
		laptop(steerer, "pause", "-m", "one first").Wait().WantExit(0)
		l.WriteFile("shared/paused", "")
		awaitWatch("one node back", 1, patched)
		awaitWatch("the others waiting", 2, func(n api.FleetNode) bool { return strings.Contains(n.News.WaitsFor, "one first") })
		l.Consistently(5*time.Second, "the roll stands still", func() bool { return len(holders(l)) == 0 && rebooted() == 1 })
		laptop(steerer, "continue").Wait().WantExit(0)
		awaitWatch("all nodes back", 3, patched)
		l.Logf("the roll took %s", time.Since(began))

		for i, job := range jobs {
			calls := callers[i].End()
			if l.Logf("%s: %+v", job.Name, calls); calls.Missed > 0 || calls.Instances <= job.Count {
				l.Errorf("%s was down, or never moved", job.Name)
			}
			l.Eventually(job.Name+" to have its count", func() bool {
				status, _, err := l.Nomad.Jobs().ScaleStatus(job.Name, nil)
				return err == nil && status.TaskGroups["group"].Desired == job.Count && status.TaskGroups["group"].Running == job.Count
			})
		}
		for _, g := range guests {
			if version := g.Sh("dpkg-query --show --showformat '${Version}' widget"); version != "2" || g.BootID() == boots[g] || !g.Eligible() {
				l.Errorf("%s has version %s; rebooted: %t; eligible: %t", g.Name, version, g.BootID() != boots[g], g.Eligible())
			}
		}
	})
}
