//go:build slow

package podman

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/config"
)

func TestDrainIsConfirmedByPodmanItself(t *testing.T) {
	forRootAndAUser(t, func(l *lab.Lab) {
		node := l.Clients[0]
		id := node.Place(job("web", lab.Service, lab.Task{StopTakes: time.Second}))[0].ID
		l.Podman.Command("create", "--label", lab.AllocLabel+"="+id, lab.PodmanImage)

		output := node.Drainhold("drain").WantExit(0).Stdout

		wantStopped(l, "web", "terminated")
		if left := l.Podman.Names(); len(left) > 0 || strings.Contains(output, "Nomad's word") {
			l.Errorf("Podman has %q after:\n%s", left, output)
		}
	})
}

func TestExitedContainersStayWhereTheDriverKeepsThem(t *testing.T) {
	opts := oneClient
	opts.KeepContainers = true
	lab.Run(t, opts, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(job("web", lab.Service, lab.Task{}))
		// As the podman-docker package has it.
		node.Setenv("DOCKER_HOST", "unix://"+l.Podman.Socket)

		l.ReadStory(node.Drainhold("drain", "-json").WantExit(0)).WantNo(drain.KindCleanup)

		if kept := l.Podman.Names(); len(kept) != 1 {
			t.Errorf("want the exited container kept, got %q", kept)
		}
	})
}

func TestPluginCalledPodmanIsAskedBesideTheRuntime(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(job("web", lab.Service, lab.Task{}))
		node.Configure(fmt.Sprintf(`plugin "podman" { path = %q }`, l.Path("absent")))
		brief := []string{"drain", "-deadline", "1s", "-timeout", "15s"}
		if verdict := node.Drainhold(brief...).WantExit(1).LastLine(); !strings.Contains(verdict, "unknown: podman") || strings.Contains(verdict, "podman/driver") {
			t.Errorf("want the plugin alone unknown: %s", verdict)
		}
		l.Podman.Stop()
		lab.WantText(t, node.Drainhold(brief...).WantExit(1).LastLine(), "podman/driver")
	})
}

// sweep runs it on a plain client whose agent has seen the allocations, and returns its log and its error.
func sweep(l *lab.Lab, meanwhile func()) (string, error) {
	client := l.Clients[0]
	service := client.StartDrainhold("agent")
	service.WaitLine("is in service")
	client.Drainhold("status").WantExit(0)
	service.Stop()
	client.Stop()
	meanwhile()

	l.Must(os.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+l.Path("no-bus.sock")))
	settings := config.Default()
	settings.Nomad.Address, settings.Docker.Host = client.Addr, "unix://"+l.Podman.Socket
	var log strings.Builder
	err := agent.Sweep(context.Background(), agent.Options{
		Config: settings, Paths: config.Paths{StateDir: client.StateDir}, Log: hclog.New(&hclog.LoggerOptions{Output: &log}),
	})
	return log.String(), err
}

func TestSweepNeedsNoService(t *testing.T) {
	forRootAndAUser(t, func(l *lab.Lab) {
		l.Clients[0].Place(job("web", lab.Service, lab.Task{Image: lab.RealTimeImage, StopTakes: time.Second}))

		_, err := sweep(l, func() { l.Podman.Kill() })

		wantStopped(l, "web", "signal 37")
		lab.WantText(l, fmt.Sprint(err), "next boot")
	})
}

func TestSweepAsksNomadsDockerToo(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, Podman: true}, func(l *lab.Lab) {
		l.Clients[0].Place(job("web", lab.Service, lab.Task{Driver: lab.DockerDriver, KillSignal: "SIGUSR1"}))

		// The settings name Podman's socket as Docker's.
		_, err := sweep(l, func() {})

		l.Must(err)
		wantStopped(l, "web", "user defined signal 1")
	})
}

func TestSweepRemovesContainersThatShareANetwork(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		l.Clients[0].Place(lab.Job{
			Name: "web", Driver: lab.PodmanDriver,
			Tasks: []lab.Task{{Name: "server", KillSignal: "SIGUSR1"}, {Name: "exporter", Hook: lab.Poststart, Sidecar: true}},
			Edit: func(spec *nomad.Job) {
				tasks := spec.TaskGroups[0].Tasks
				tasks[0].SetConfig("labels", []map[string]string{{lab.AllocLabel: "${NOMAD_ALLOC_ID}"}})
				tasks[1].SetConfig("network_mode", "task:server")
			},
		})

		log, err := sweep(l, func() {})

		signals := l.Events().Kind(lab.Signalled)
		if left := l.Podman.Names(); len(left) > 0 || err != nil || strings.Contains(log, "WARN") || len(signals) != 2 || signals[0].Detail != "terminated" {
			t.Errorf("Podman has %q after the signals %v, and the sweep gave %v:\n%s", left, signals, err, log)
		}
	})
}

// With recover_stopped, an exited container would keep Nomad from starting.
func TestSweepLeavesNoContainerForTheDriverToHangOn(t *testing.T) {
	opts := oneGuest
	opts.ClientHCL = `plugin "nomad-driver-podman" { config { recover_stopped = true } }`
	lab.Run(t, opts, func(l *lab.Lab) {
		guest, allocs := protect(l, batch("cut", lab.Task{}))
		guest.Sh("systemctl stop nomad")
		bypassLogind(guest)
		wantStopped(l, "cut", "terminated")
		guest.Boot()
		wantRunAgain(l, allocs[0])
	})
}

func TestNodeWithAnIdlePodmanGoesDownAtOnceAndReturns(t *testing.T) {
	lab.Run(t, oneGuest, func(l *lab.Lab) {
		guest, _ := protect(l)
		service := func() string { return guest.Sh("systemctl show -p InvocationID -p ActiveState podman.service") }
		l.Eventually("Podman's service", func() bool { return strings.Contains(service(), "=active") })
		first := service()
		l.Consistently(20*time.Second, "Podman's service stays up", func() bool { return service() == first })

		if took := bypassLogind(guest); took > time.Minute {
			t.Errorf("the poweroff took %s", took)
		}
		lab.WantText(t, guest.Journal("-u", "drainhold-hold"), "the agent's verdict: clear")
		guest.Boot()
		l.Eventually("the node to return", guest.Eligible)
	})
}

func TestDoctorFindsWhatWouldSpoilAShutdown(t *testing.T) {
	lab.Run(t, oneGuest, func(l *lab.Lab) {
		guest, _ := protect(l, job("web", lab.Service, lab.Task{}))
		doctor := func(after string, wanted ...string) {
			l.Helper()
			guest.Sh("cd /etc/systemd/system; " + after)
			wantFindings(l, guest.Exec("drainhold", "doctor", "-json"), wanted...)
		}
		doctor("mkdir nomad.slice.d; touch nomad.slice.d/drainhold.conf; systemctl daemon-reload", "warning slice_stops_early nomad.slice")
		// The driver's open connection keeps the task running as far as Nomad knows.
		doctor(`rm -r nomad.slice.d /run/podman/podman.sock; systemctl daemon-reload
			systemd-run --unit=pods podman --root=/var/lib/other --runroot=/run/other --tmpdir=/run/other/tmp system service --time=0 unix:///run/podman/podman.sock
			until test -S /run/podman/podman.sock; do sleep 0.1; done`, "critical podman_not_nomads", "critical unit_order After=pods.service",
			"warning unit_disabled enable pods.service")
		doctor("systemctl stop pods", "critical podman_unreachable podman.socket")
	})
}
