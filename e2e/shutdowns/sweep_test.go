package shutdowns

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/config"
)

func TestSweepGivesEachTaskItsTimeWhenNoServerAnswers(t *testing.T) {
	const delay = 4 * time.Second
	lab.Run(t, lab.Options{Clients: lab.None, Consul: true}, func(l *lab.Lab) {
		guest := protect(l, "")
		web := job("web", lab.Service, slowStop)
		web.Register, web.ShutdownDelay, web.Tasks[0].KillSignal = lab.InConsul, delay, "SIGUSR1"
		stuck := lab.Job{Name: "stuck", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 2 * time.Second, ShutdownDelay: delay}}}
		logs, proxy := job("logs", lab.System, time.Second), job("proxy", lab.System, 0)
		logs.Priority, proxy.Priority = 40, 60
		allocs := place(l, guest, web, logs, proxy, stuck)
		registered := func() bool {
			services, _, err := l.Consul.Catalog().Service("web", "", nil)
			l.Must(err)
			return len(services) > 0
		}
		l.Eventually("the service in the catalog", registered)

		l.Servers[0].Freeze()
		asked := time.Now()
		guest.Poweroff()
		l.Eventually("the service to leave the catalog", func() bool { return !registered() })
		deregistered := time.Now()
		if took := guest.WaitOff().Sub(asked); took > 2*time.Minute {
			l.Errorf("the poweroff took %s; systemd's last words on the units that stop after the sweep:\n%s", took,
				guest.Journal("-n", "30", "-u", "docker*", "-u", "containerd.service", "-u", "consul.service"))
		}
		l.Servers[0].Thaw()
		heldFor(l, guest)

		wantCleanExit(l, allocs[:3]...)
		signal := await(l, "web", lab.Signalled)
		if signal.Detail != "user defined signal 1" || signal.Time.Before(deregistered) {
			l.Errorf("want SIGUSR1 after the deregistration at %s, got %v", deregistered, signal)
		}
		began := loggedAt(l, guest, sweepBegins)
		for _, name := range []string{"web", "stuck"} {
			if waited := await(l, name, lab.Signalled).Time.Sub(began); waited < delay {
				l.Errorf("%s was signalled %s into the sweep, within its shutdown_delay", name, waited)
			}
		}
		if killed := loggedAt(l, guest, "was killed"); !killed.Before(await(l, "web", lab.Exited).Time) {
			l.Errorf("the stuck task outlived its own kill_timeout")
		}
		wantInOrder(l, await(l, "web", lab.Exited), await(l, "logs", lab.Signalled), await(l, "logs", lab.Exited), await(l, "proxy", lab.Signalled))
	})
}

// onceOnly is a batch job that Nomad neither restarts nor reschedules after a failure.
func onceOnly(name string, stopTakes time.Duration) lab.Job {
	batch := job(name, lab.Batch, stopTakes)
	batch.Edit = func(spec *nomad.Job) {
		spec.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
		spec.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	}
	return batch
}

func wantRunAgain(l *lab.Lab, alloc *nomad.Allocation) {
	l.Helper()
	l.Eventually(alloc.Name+" to run again", func() bool {
		if status := l.Alloc(alloc.ID).ClientStatus; status == nomad.AllocClientStatusComplete {
			l.Fatalf("%s was cut short, and is recorded as a success", alloc.Name)
		}
		return len(l.Events().Job(alloc.JobID).Kind(lab.Started)) == 2
	})
}

func TestSweepStopsWhatACrashedNomadLeft(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := protect(l, "")
		allocs := place(l, guest, onceOnly("cut", time.Second), onceOnly("done", 0), job("logs", lab.System, 0))
		cut, done := allocs[0], allocs[1]
		guest.Sh("systemctl kill --kill-whom=main -s KILL nomad; systemctl stop nomad; systemctl restart drainhold-hold drainhold-sweep")
		wantUntouched(l, guest)
		// To the sweep, this one has ended by itself.
		l.Must(guest.Docker.KillContainer(docker.KillContainerOptions{ID: "task-" + done.ID, Signal: docker.SIGTERM}))
		_, err := guest.Docker.WaitContainer("task-" + done.ID)
		l.Must(err)

		guest.Poweroff()
		guest.WaitOff()
		wantCleanExit(l, allocs...)
		wantInOrder(l, await(l, "cut", lab.Exited), await(l, "logs", lab.Signalled))
		wantLog(l, guest, agentUnit, "Nomad's agent is not running")

		guest.Boot()
		wantRunAgain(l, cut)
		l.Eventually("the finished work's result", func() bool { return l.Alloc(done.ID).ClientStatus == nomad.AllocClientStatusComplete })
		if runs := l.Events().Job("done").Kind(lab.Started); len(runs) != 1 {
			l.Errorf("finished work ran again: %v", runs)
		}
	})
}

func TestSweepWithoutAJournalGoesByDockersOwnData(t *testing.T) {
	lab.Run(t, patientServers, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		allocs := guest.Place(onceOnly("cut", slowStop))
		guest.Sh("systemctl kill --kill-whom=main -s KILL nomad; systemctl stop nomad")
		install(l, guest, fmt.Sprintf("nomad { data_dir = %q }", guest.DataDir))

		guest.Poweroff()
		guest.WaitOff()
		wantCleanExit(l, allocs...)
		guest.Boot()
		wantRunAgain(l, allocs[0])
	})
}

func TestInterruptedSweepLeavesNoFalseSuccess(t *testing.T) {
	t.Parallel()
	for _, fault := range lab.Matrix([]string{"power cut"}, "killed") {
		t.Run(fault, func(t *testing.T) {
			lab.Run(t, patientServers, func(l *lab.Lab) {
				guest := protect(l, "")
				cut := place(l, guest, onceOnly("cut", 10*time.Second))[0]
				guest.Sh("systemctl stop nomad; systemctl poweroff")
				await(l, "cut", lab.Signalled)

				if fault == "killed" {
					guest.Sh("systemctl kill -s KILL " + sweepUnit)
					guest.WaitOff()
				} else {
					guest.Sh("systemctl kill -s STOP " + sweepUnit)
					status, err := guest.Docker.WaitContainer("task-" + cut.ID)
					if err != nil || status != 0 {
						l.Fatalf("want the task to exit 0, got %d, %v", status, err)
					}
					guest.CutPower()
				}
				guest.Boot()
				wantRunAgain(l, cut)
			})
		})
	}
}

// A guest's Nomad has no cgroups to put processes in, so this runs on a plain client.
func TestSweepStopsProcessesButOnlyOnceNomadHasExited(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		l.NeedTaskCgroups()
		client := l.Clients[0]
		web := job("web", lab.Service, 2*time.Second)
		web.Tasks[0].KillSignal = "SIGUSR2"
		allocs := client.Place(web, job("logs", lab.System, 0))
		service := client.StartDrainhold("agent")
		service.WaitLine("is in service")
		client.Drainhold("status").WantExit(0)
		service.Stop()

		l.Must(os.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+l.Path("no-bus.sock")))
		settings := config.Default()
		settings.Nomad.Address, settings.Docker.Host = client.Addr, "unix://"+l.Path("no-docker.sock")
		options := agent.Options{Config: settings, Paths: config.Paths{StateDir: client.StateDir}, Log: hclog.Default()}
		l.Must(agent.Sweep(context.Background(), options))
		if signals := l.Events().Kind(lab.Signalled); len(signals) > 0 {
			l.Fatalf("signalled while Nomad runs: %v", signals)
		}

		client.Stop()
		l.Must(agent.Sweep(context.Background(), options))
		wantCleanExit(l, allocs...)
		wantInOrder(l, await(l, "web", lab.Exited), await(l, "logs", lab.Signalled))
		if signal := await(l, "web", lab.Signalled).Detail; signal != "user defined signal 2" {
			l.Errorf("the task got %q, want its own signal", signal)
		}
	})
}
