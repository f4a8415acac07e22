package shutdowns

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

const (
	nomadDropIn = "/etc/systemd/system/nomad.service.d/site.conf"
	// cloudFinal is ordered as cloud-init's last stage is.
	cloudFinal = "[Unit]\nAfter=multi-user.target\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
	// neverReady starts as Consul does while it cannot join.
	neverReady = "[Service]\nType=notify\nExecStart=/bin/sleep infinity\nTimeoutStartSec=infinity\n[Install]\nWantedBy=multi-user.target\n"

	bypassLogind = "systemctl start --no-block poweroff.target"
)

var plainTask = lab.Job{Name: "web", Driver: lab.RawExec}

func enable(guest *lab.Guest, unit, content string) {
	guest.WriteFile("/etc/systemd/system/"+unit, content)
	guest.Sh("systemctl enable " + unit)
}

// bootUntilTheTaskRuns cuts the power, so that Nomad starts the task again without anyone's help.
func bootUntilTheTaskRuns(l *lab.Lab, guest *lab.Guest, alloc *nomad.Allocation) {
	l.Helper()
	starts := func() int { return len(l.Events().Alloc(alloc.ID).Kind(lab.Started)) }
	before := starts()
	guest.CutPower()
	guest.PowerOn()
	l.Eventually("Nomad to start the task again", func() bool { return starts() > before })
}

// wantHeld checks that the shutdown stopped the task through Nomad, and then ran the sweep.
func wantHeld(l *lab.Lab, guest *lab.Guest, alloc *nomad.Allocation) {
	l.Helper()
	exits, status := l.Events().Alloc(alloc.ID).Kind(lab.Exited), l.Alloc(alloc.ID).ClientStatus
	if len(exits) != 1 || status != nomad.AllocClientStatusComplete || guest.Eligible() {
		l.Errorf("the task's exits are %v, its allocation is %s, and the node eligible: %t", exits, status, guest.Eligible())
	}
	wantLog(l, guest, sweepUnit, "Stopped ")
	if journal := guest.Journal("--identifier", "systemd"); strings.Contains(journal, "ordering cycle") {
		l.Errorf("the shutdown had a cycle:\n%s", journal)
	}
}

// wantNoCycle has systemd plan the boot again, because it planned the real one before there was a journal.
func wantNoCycle(l *lab.Lab, guest *lab.Guest) {
	l.Helper()
	if plan := guest.Sh("systemd-analyze verify --man=no default.target 2>&1 || true"); strings.Contains(plan, "ordering cycle") {
		l.Fatalf("the boot has a cycle:\n%s", plan)
	}
}

func TestNomadStartsAndIsHeldHoweverTheBootIsOrdered(t *testing.T) {
	t.Parallel()
	for _, debian := range lab.Matrix([]string{""}, provision.Debian11, provision.Debian13) {
		t.Run("debian "+debian, func(t *testing.T) {
			lab.Run(t, patientServers, func(l *lab.Lab) {
				guest := l.AddGuest(lab.GuestOptions{Debian: debian})
				install(l, guest, "")
				alloc := place(l, guest, plainTask)[0]

				enable(guest, "cloud-final.service", cloudFinal)
				guest.WriteFile(nomadDropIn, "[Unit]\nAfter=cloud-final.service multi-user.target\n")
				guest.CutPower()
				guest.Boot()
				wantNoCycle(l, guest)
				guest.WaitArmed()
				l.Eventually("doctor to be content", func() bool { return guest.Exec("drainhold", "doctor").ExitCode == 0 })

				guest.Sh("rm " + nomadDropIn)
				enable(guest, "consul.service", neverReady)
				bootUntilTheTaskRuns(l, guest, alloc)
				lab.WantText(l, guest.Sh("systemctl is-active "+holdUnit+" "+sweepUnit), "active\nactive")
				guest.WaitArmed()
				// No start of drainhold's is queued, for Nomad's to wait behind.
				guest.Sh("timeout 60 systemctl restart nomad")
				lab.WantText(l, guest.Sh("systemctl is-system-running || true"), "starting")
				guest.Sh(bypassLogind)
				guest.WaitOff()
				wantHeld(l, guest, alloc)
			})
		})
	}
}
