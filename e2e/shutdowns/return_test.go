package shutdowns

import (
	"slices"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestNodeReturnsOnceItIsHealthy(t *testing.T) {
	// Nomad's own drain at its exit overwrites the mark on drainhold's.
	const drainOnShutdown = `leave_on_interrupt = true
		client {
		  drain_on_shutdown { deadline = "20s" }
		}`
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: drainOnShutdown})
		install(l, guest, `boot {
			  check "disk" { command = ["test", "-e", "/opt/mounted"] }
			}`)
		allocs := place(l, guest, job("web", lab.Service, time.Second), job("logs", lab.System, time.Second))
		guest.Sh("systemctl mask docker.socket docker")
		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)
		if meta := guest.Info().LastDrain.Meta; meta["message"] != "shutting down" {
			l.Fatalf("drain_on_shutdown did not run: the last drain has %v", meta)
		}

		guest.Boot()
		awaitStatus(l, guest, "waiting for the docker driver")
		guest.Sh("systemctl unmask docker.socket docker; systemctl start docker; systemctl kill --kill-whom=main -s KILL nomad")
		awaitStatus(l, guest, `waiting for check "disk"`)
		if guest.Eligible() {
			l.Fatalf("the node is eligible before its check has passed")
		}

		guest.WriteFile("/opt/mounted", "")
		l.Eventually("the node's return", guest.Eligible)
		awaitLog(l, guest, agentUnit, "system jobs are running again")
		if !slices.ContainsFunc(guest.LiveAllocs(), func(a *nomad.Allocation) bool { return a.JobID == "logs" && a.ClientStatus == "running" }) {
			l.Errorf("the system job is not running")
		}
	})
}

func TestShutdownFinishesAnOperatorsDrainWithoutTakingIt(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, `shutdown { timeout = "30s" }`)
		allocs := place(l, guest, lab.Job{Name: "report", Type: lab.Batch}, lab.Job{Name: "logs", Type: lab.System})
		operatorDrains(l, guest, true)
		guest.Poweroff()
		guest.WaitOff()
		wantDrained(l, allocs)

		guest.Boot()
		wantToStayOut(l, guest)
		if meta := guest.Info().LastDrain.Meta; len(meta) != 1 || meta["message"] != "bad disk" {
			l.Errorf("the operator's drain now has %v", meta)
		}
	})
}

func TestManualDrainCanAskForTheReturnAfterBoot(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		guest.Sh("drainhold drain -resume-after-boot; systemctl restart drainhold")
		wantToStayOut(l, guest)
		guest.Reboot()
		l.Eventually("the node's return", guest.Eligible)

		// Once an operator has put the node back, what takes it out next is theirs.
		guest.Sh("drainhold drain -resume-after-boot")
		for _, eligible := range []bool{true, false} {
			_, err := l.Nomad.Nodes().ToggleEligibility(guest.ID, eligible, nil)
			l.Must(err)
			awaitStatus(l, guest, map[bool]string{true: "in service", false: "out of service"}[eligible])
		}
		guest.Reboot()
		wantToStayOut(l, guest)
	})
}

// wantToStayOut waits until the agent has no return under way, and checks that it made none.
func wantToStayOut(l *lab.Lab, guest *lab.Guest) {
	l.Helper()
	guest.WaitReady()
	awaitStatus(l, guest, "out of service")
	l.Consistently(3*time.Second, "the node to stay ineligible", func() bool { return !guest.Eligible() })
}

func TestPowerCutInTheMiddleOfADrainForcesNothingAfterBoot(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := protect(l, "")
		place(l, guest, lab.Job{Name: "report", Type: lab.Batch}, lab.Job{Name: "logs", Type: lab.System})
		guest.Poweroff()
		l.Eventually("the drain", func() bool { return guest.Info().Drain })
		guest.CutPower()

		guest.Boot()
		l.Eventually("the node's return", guest.Eligible)
		l.Eventually("both jobs to run again", func() bool { return len(l.Events().Kind(lab.Started)) == 4 })
		if signals := l.Events().Kind(lab.Signalled); guest.Info().Drain || len(signals) > 0 {
			l.Errorf("draining: %t; signalled: %v", guest.Info().Drain, signals)
		}
		awaitLog(l, guest, agentUnit, "the host went down before the drain had ended")
	})
}

func TestForcedPoweroffIsReportedAndItsLeftoversCleared(t *testing.T) {
	lab.Run(t, guestsOnly, func(l *lab.Lab) {
		guest := protect(l, "")
		ended := guest.Place(lab.Job{Name: "report", Type: lab.Batch, Tasks: []lab.Task{{FinishAfter: time.Second}}})[0]
		l.Eventually("the job to end", func() bool { return len(guest.LiveAllocs())+len(guest.Containers()) == 0 })
		// As if the host had gone down before Nomad removed it.
		_, err := guest.Docker.CreateContainer(docker.CreateContainerOptions{
			Name:   "nomad_init_" + ended.ID,
			Config: &docker.Config{Image: lab.PauseImage, Labels: map[string]string{lab.AllocLabel: ended.ID}},
		})
		l.Must(err)
		guest.Exec("systemctl", "poweroff", "--force")
		guest.WaitOff()

		guest.Boot()
		awaitLog(l, guest, agentUnit, "the last shutdown was not held")
		l.Eventually("the leftover to go", func() bool { return len(guest.Containers()) == 0 })
		awaitLog(l, guest, agentUnit, "clearing a leftover")
		wantUntouched(l, guest)
	})
}
