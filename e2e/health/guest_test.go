package health

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// optional is all that doctor finds with the shipped policy.
const optional = "info capability_optional submit-job"

// scrapeIn needs only bash, since the guest has no HTTP client.
func scrapeIn(g *lab.Guest, path string) string {
	return g.Exec("bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/4656; printf 'GET %s HTTP/1.0\r\n\r\n' "$0" >&3; cat <&3`, path).Stdout
}

func TestArmedOutlastsARebootButNotTheTokensRevocation(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true}, func(l *lab.Lab) {
		token := l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl"))
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/drainhold/drainhold.env": "NOMAD_TOKEN=" + token.SecretID + "\n"}})
		g.InstallDrainhold()
		h := inGuest(l, g)
		h.awaitCheck("armed", 0, "")
		h.wantFindings(optional)
		l.Logf("%s", h.run("doctor").WantExit(0).Stdout)
		g.Sh("test -s /usr/share/drainhold/monitoring/consul-drainhold.json -a -s /usr/share/drainhold/monitoring/prometheus-rules.yml")

		g.Reboot()
		h.awaitCheck("armed", 0, "")
		h.awaitCheck("ready", 0, "")
		scrape := scrapeIn(g, "/metrics")
		for series, want := range map[string]float64{
			`drainhold_last_drain_result{result="clear"}`: 1, "drainhold_last_drain_shutdown": 1, `drainhold_drains_total{result="clear"}`: 0,
			"drainhold_delay_lock_held": 1, "drainhold_delay_lock_cap_seconds": 300,
		} {
			if got := sample(scrape, series); got != want {
				l.Errorf("after the reboot %s is %v, want %v", series, got, want)
			}
		}
		if sample(scrape, "drainhold_last_drain_duration_seconds") <= 0 {
			l.Errorf("the last drain has no duration in:\n%s", scrape)
		}

		_, err := l.Nomad.ACLTokens().Delete(token.AccessorID, nil)
		l.Must(err)
		revoked := time.Now()
		l.Within(75*time.Second, "armed to fail", func() bool {
			time.Sleep(500 * time.Millisecond)
			return h.run("check", "armed").ExitCode == 2
		})
		l.Logf("armed failed %s after the revocation", time.Since(revoked).Round(time.Second))
		h.wantCheck("armed", 2, "token_refused")
		h.wantCheck("live", 0, "")
		h.wantFindings("critical token_refused")
	})
}

func TestDoctorFindsWhatIsWrongWithTheUnits(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		g.InstallDrainhold()
		h := inGuest(l, g)
		h.awaitCheck("armed", 0, "")
		h.wantFindings()

		// The agent notices this one by itself.
		g.Sh("systemctl stop drainhold-hold")
		h.awaitCheck("armed", 2, "unit_inactive")
		h.wantFindings("critical unit_inactive drainhold-hold.service is inactive")
		g.Sh("systemctl mask drainhold-hold")
		h.wantFindings("warning units_missing")
		g.Sh("systemctl unmask drainhold-hold && systemctl start drainhold-hold")
		g.WaitArmed()

		g.Sh("systemctl stop drainhold-sweep && systemctl disable drainhold-hold")
		h.wantFindings("warning unit_inactive drainhold-sweep.service", "warning unit_disabled drainhold-hold.service")
		h.wantCheck("armed", 1, "unit_")
		if reply := scrapeIn(g, "/v1/health/armed"); !strings.HasPrefix(reply, "HTTP/1.0 429") {
			l.Errorf("a warning is served as %q", reply)
		}
		g.Sh("systemctl start drainhold-sweep && systemctl enable drainhold-hold")

		const lateFile = "/etc/systemd/logind.conf.d/zzz-other.conf"
		g.WriteFile(lateFile, "[Login]\nInhibitDelayMaxSec=30\n")
		g.Sh("systemctl restart systemd-logind")
		h.wantFindings("warning delay_cap_short " + lateFile)
		g.Sh("rm " + lateFile + " && systemctl restart systemd-logind")

		g.Sh("systemctl mask --now systemd-logind && systemctl stop drainhold")
		h.wantFindings("critical agent_not_running")
		g.Sh("systemctl start drainhold")
		h.awaitCheck("armed", 1, "lock_not_held")
		h.wantFindings("warning lock_not_held")
		g.Sh("systemctl unmask systemd-logind && systemctl start systemd-logind")
		h.awaitCheck("armed", 0, "")

		// Docker under another name, with a slice of its own for the containers.
		g.Sh(`systemctl stop docker.service
sed 's|^ExecStart=[^ ]*|& --cgroup-parent=tasks.slice|' /lib/systemd/system/docker.service >/etc/systemd/system/moby.service
mkdir -p /etc/systemd/system/docker.socket.d
printf '[Socket]\nService=moby.service\n' >/etc/systemd/system/docker.socket.d/moby.conf
systemctl stop docker.socket; systemctl daemon-reload; systemctl enable --now moby`)
		h.wantFindings("critical unit_order After=moby.service to drainhold-hold.service", "warning slice_stops_early tasks.slice")
		g.WriteFile("/etc/systemd/system/tasks.slice.d/drainhold.conf", "[Unit]\nDefaultDependencies=no\n")
		order := func(name, lines string, units ...string) {
			for _, unit := range units {
				g.WriteFile("/etc/systemd/system/"+unit+".service.d/"+name+".conf", "[Unit]\n"+lines+"\n")
			}
			g.Sh("systemctl daemon-reload")
		}
		order("moby", "After=moby.service", "drainhold-hold", "drainhold-sweep")
		h.wantFindings()

		// Nomad under another name, and then under none.
		g.Sh("systemctl stop nomad && cp /lib/systemd/system/nomad.service /etc/systemd/system/client.service")
		h.wantFindings("critical nomad_unreachable nothing is listening")
		g.Sh("systemctl enable --now client")
		// The agent adds the rest of the order itself, but too late for the next boot.
		h.awaitCheck("armed", 1, "unit_order")
		h.wantFindings("warning unit_order /etc/systemd/system/drainhold-boot.service.d/")
		order("client", "Before=client.service", "drainhold-boot")
		h.wantFindings()
		g.WriteFile("/etc/drainhold/drainhold.hcl", `nomad { unit = "wrong.service" }`)
		g.Sh("systemctl reload drainhold")
		h.awaitCheck("armed", 2, "nomad_unit_differs")
		h.wantFindings(`critical nomad_unit_differs unit = "client.service"`)
		g.WriteFile("/etc/drainhold/drainhold.hcl", `nomad { unit = "client.service" }`)
		g.Sh("systemctl reload drainhold")
		h.awaitCheck("armed", 0, "")

		g.Sh("systemctl stop client")
		g.Start("systemd-run", "--scope", "--unit=by-hand", "nomad", "agent", "-config", "/etc/nomad.d")
		h.awaitCheck("armed", 1, "nomad_not_a_service")
		h.wantFindings("warning nomad_not_a_service by-hand.scope")
	})
}
