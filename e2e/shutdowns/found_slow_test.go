//go:build slow

package shutdowns

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestNomadThatWasFoundIsHeldReturnedAndSwept(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: ownAddress})
		renameNomadsUnit(guest)
		install(l, guest, `shutdown { server_wait = "5s" }`)
		guest.Sh("systemctl restart nomad-client")
		allocs := place(l, guest, job("web", lab.Service, slowStop))
		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)

		guest.Boot()
		l.Eventually("the service's return", func() bool { return len(l.Events().Kind(lab.Started)) == 2 })
		awaitStatus(l, guest, "in service with 1")
		allocs = guest.LiveAllocs()
		guest.CutLink()
		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantCleanExit(l, allocs...)
		wantLog(l, guest, sweepUnit, "the sweep dealt with 1")
	})
}

// Nomad never answers here, so drainhold knows of no client, and only the process shows that one runs.
func TestSweepSparesTheTasksOfAFoundNomadThatStillRuns(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: ownAddress})
		guest.Sh(`systemctl disable --now nomad
			systemd-run --unit=late -p DefaultDependencies=no sh -c 'setsid -f nomad agent -config /etc/nomad.d; exec sleep infinity'`)
		l.Retry("Nomad to answer", func() error { _, err := guest.API.Agent().Self(); return err })
		install(l, guest, `shutdown { server_wait = "1s" }`)
		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()
		wantLog(l, guest, sweepUnit, "not sweeping: Nomad still listens")
	})
}

func TestOnlyOneClientIsFoundAndOnlyAServiceGetsTheToken(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, TLS: true}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.CopyIn(l.Build("cmd/drainhold"), "/usr/bin/drainhold")
		guest.Env = append(guest.Env, "NOMAD_ADDR=")
		await := func(exit int, text string) {
			l.Helper()
			l.Retry("status to say "+text, func() error {
				if got := guest.Exec("drainhold", "status", "-json"); got.ExitCode != exit || !strings.Contains(got.Stdout+got.Stderr, text) {
					return fmt.Errorf("exit %d: %s%s", got.ExitCode, got.Stdout, got.Stderr)
				}
				return nil
			})
		}
		const run = "nomad agent -config /etc/nomad.d -config /etc/"

		// The client is on another port, and a server of another cluster has the usual one.
		guest.WriteFile("/etc/nomad.d/99-port.hcl", "ports { http = 5656 }")
		guest.WriteFile("/etc/server.hcl", "data_dir = \"/opt/server\"\nserver {\n enabled = true\n bootstrap_expect = 1\n}\n")
		guest.Sh(`systemctl restart nomad; mkdir /etc/server.d; sed '/^client {/,$d' /etc/nomad.d/00-lab.hcl > /etc/server.d/lab.hcl
			systemd-run --unit=server -p Type=notify nomad agent -config /etc/server.d -config /etc/server.hcl`)
		await(0, guest.ID)

		guest.WriteFile("/etc/second.hcl", "name = \"second\"\ndata_dir = \"/opt/second\"\nports { http = 6666 }")
		guest.Sh("systemd-run --unit=second " + run + "second.hcl")
		await(2, "several Nomad clients")
		guest.WriteFile(configFile, `nomad { unit = "second" }`)
		await(0, `"second"`)
		guest.Sh("rm " + configFile + "; systemctl stop second server nomad")

		// With the management token it would answer.
		guest.Start("systemd-run", "--scope", "--unit=by-hand", "nomad", "agent", "-config", "/etc/nomad.d")
		await(2, "gets no token")
		guest.Env = append(guest.Env, "NOMAD_ADDR=https://127.0.0.1:5656")
		await(0, guest.ID)
	})
}

func TestAgentThatIsAlsoAServerIsFoundAmongItsPorts(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.CopyIn(l.Build("cmd/drainhold"), "/usr/bin/drainhold")
		guest.WriteFile("/etc/nomad.d/99-alone.hcl", ownAddress+`
			name = "alone"
			ports {
			  rpc  = 5001
			  serf = 5002
			  http = 5003
			}
			server {
			  enabled          = true
			  bootstrap_expect = 1
			}`)
		guest.Sh(`sed -i '/^  servers /d; /endpoint  *=/d' /etc/nomad.d/00-lab.hcl; mkdir /etc/systemd/system/nomad.service.d
			printf '[Service]\nEnvironment=DOCKER_HOST=unix:///run/elsewhere.sock\n' > /etc/systemd/system/nomad.service.d/docker.conf
			mv /run/docker.sock /run/elsewhere.sock; systemctl daemon-reload; systemctl restart nomad`)
		l.Eventually("the node's status", func() bool { return strings.Contains(guest.Exec("drainhold", "status").Stdout, "alone") })
		l.Eventually("Nomad to use Docker", func() bool {
			return strings.Contains(guest.Exec("nomad", "node", "status", "-self", "-verbose", "-address", "http://"+guest.IP+":5003").Stdout, "driver.docker.version")
		})

		// A drain begins by asking the daemon that Nomad uses.
		guest.Exec("drainhold", "drain").WantExit(0)
		lab.WantText(l, guest.Sh("nomad node status -self -address http://"+guest.IP+":5003"), "ineligible")
	})
}
