package health

import (
	"os"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

const (
	etcUnits = "/etc/systemd/system/"
	oneshot  = "[Service]\nType=oneshot\nRemainAfterExit=yes\n"
	atBoot   = "[Install]\nWantedBy=multi-user.target\n"
)

// change is something that an administrator does to a host.
type change struct {
	files    map[string]string
	do, undo string
	want     []string
}

func dropIn(unit, content string, want ...string) change {
	return change{files: map[string]string{etcUnits + unit + ".d/site.conf": content + "\n"}, want: want}
}

func (c change) try(h host, g *lab.Guest) {
	h.Helper()
	for path, content := range c.files {
		g.WriteFile(path, content)
	}
	g.Sh("systemctl daemon-reload\n" + c.do)
	h.wantFindings(c.want...)
	g.Sh(c.undo)
	for path := range c.files {
		h.Must(os.Remove(g.Path(path)))
	}
}

var (
	everydayChanges = []change{
		dropIn("nomad.service", "[Service]\nExecStop=/usr/bin/nomad node drain -enable -self -yes",
			"critical other_drain "+etcUnits+"nomad.service.d/site.conf"),
		dropIn("docker.service", "[Unit]\nAfter=nomad.service", "critical ordering_cycle "+etcUnits+"docker.service.d/site.conf"),
		dropIn("poweroff.target", "[Unit]\nJobTimeoutSec=2min", "warning time_limit_short "+etcUnits+"poweroff.target.d/"),
	}
	rarerChanges = []change{
		{
			files: map[string]string{
				etcUnits + "leave.service": oneshot + "ExecStop=/bin/sh /usr/local/bin/leave\n",
				"/usr/local/bin/leave":     "#!/bin/sh\nexit\nnomad node eligibility \\\n -self -disable\n",
			},
			do: "systemctl start leave", undo: "systemctl stop leave", want: []string{"critical other_drain /usr/local/bin/leave"},
		},
		{
			files: map[string]string{"/lib/systemd/system/last.service": "[Unit]\nDefaultDependencies=no\n" + oneshot +
				"ExecStart=/bin/sh -c 'docker stop $(docker ps -q)'\n[Install]\nWantedBy=reboot.target\n"},
			do: "systemctl enable last", undo: "systemctl disable last", want: []string{"warning other_stop " + etcUnits + "last.service.d/"},
		},
		{
			files: map[string]string{etcUnits + "own.service": oneshot + "ExecStop=-/usr/bin/docker stop own\n"},
			do:    "systemctl start own", undo: "systemctl stop own",
		},
		{
			files: map[string]string{
				etcUnits + "first.service":  "[Unit]\nBefore=nomad.service\nAfter=second.service\n" + oneshot + "ExecStart=/bin/true\n" + atBoot,
				etcUnits + "second.service": "[Unit]\nAfter=nomad.service\n" + oneshot + "ExecStart=/bin/true\n" + atBoot,
			},
			do: "systemctl enable first second", undo: "systemctl disable first second", want: []string{"critical ordering_cycle second.service"},
		},
		// A unit that never starts closes no cycle.
		dropIn("nomad.service", "[Unit]\nBefore=haproxy.service"),
		dropIn("nomad.service", "[Unit]\nAfter=multi-user.target"),
		dropIn("nomad.service", "[Service]\nExecStartPost=/usr/bin/nomad node eligibility -self -enable", "warning other_return ExecStartPost"),
		dropIn("nomad.service", "[Service]\nKillMode=mixed", "warning other_stop KillMode=process"),
		dropIn("drainhold-hold.service", "[Unit]\nJobTimeoutSec=90", "warning time_limit_short JobTimeoutSec"),
		dropIn("drainhold-sweep.service", "[Service]\nNotifyAccess=none", "warning time_limit_short NotifyAccess=exec"),
		dropIn("drainhold-hold.service", "[Service]\nTimeoutStopSec=2", "warning time_limit_short TimeoutStopSec"),
		dropIn("drainhold-hold.service", "[Service]\nExecStop=\nExecStop=/bin/true", "critical unit_altered hook stop"),
		dropIn("drainhold-hold.service", "[Unit]\nRequires=nomad.service", "warning unit_altered nomad.service"),
		{
			files: map[string]string{etcUnits + "runtime.service": "[Service]\nType=notify\nExecStart=/usr/bin/containerd\nKillMode=process\n" + atBoot},
			do:    "systemctl stop --job-mode=ignore-requirements containerd; systemctl enable --now runtime",
			undo:  "systemctl disable --now runtime; systemctl start containerd", want: []string{"critical unit_order After=runtime.service"},
		},
		{do: "mount -t tmpfs tmpfs /var/lib/drainhold", undo: "umount /var/lib/drainhold", want: []string{"warning journal_volatile /etc/fstab"}},
		{do: "systemctl disable nomad", undo: "systemctl enable nomad", want: []string{"warning unit_disabled nomad.service"}},
		{do: "systemctl mask drainhold-arm", undo: "systemctl unmask drainhold-arm", want: []string{"warning unit_disabled drainhold-arm.service"}},
		{do: "systemctl mask drainhold-boot", undo: "systemctl unmask drainhold-boot", want: []string{"warning unit_disabled drainhold-boot.service"}},
	}
)

func TestDoctorAndTheUnitsGoByWhatIsInForce(t *testing.T) {
	t.Parallel()
	for _, debian := range lab.Matrix([]string{""}, provision.Debian11, provision.Debian13) {
		t.Run("debian "+debian, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: lab.None, ACL: true}, func(l *lab.Lab) {
				const envFile = "/etc/drainhold/drainhold.env"
				g := l.AddGuest(lab.GuestOptions{Debian: debian, Files: map[string]string{
					"/etc/systemd/logind.conf": "[Login]\nInhibitDelayMaxSec=900\n", envFile: "export NOMAD_TOKEN=" + l.Token + "\n",
				}})
				g.Sh("dpkg --purge procps; test ! -e /bin/kill")
				g.InstallDrainhold()
				h := inGuest(l, g)
				h.awaitCheck("ready", 0, "")
				l.Eventually("logind to keep the higher limit", func() bool { return h.doctor().DelayCap == 900 })
				h.wantFindings("warning environment_line line 1 of " + envFile)
				g.Sh("sed -i 's/^export //' " + envFile)

				g.Sh("systemctl reload drainhold && systemctl isolate multi-user.target")
				g.WaitArmed()
				lab.WantText(l, g.Journal("-u", "drainhold"), "Reloaded")
				h.awaitCheck("armed", 0, "")

				for _, c := range lab.Matrix(everydayChanges, rarerChanges...) {
					c.try(h, g)
				}
				g.Sh("systemctl daemon-reload")
				h.wantFindings()
			})
		})
	}
}
