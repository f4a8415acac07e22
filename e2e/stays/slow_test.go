//go:build slow

package stays

import (
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestBatchWorkThatIsRepeatedForItsPoststopTaskIsAHarm(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, Nomad: "1.9.7"}, func(l *lab.Lab) {
		node := l.Clients[0]
		// The first command builds the program, which can outlast the poststop task.
		node.Drainhold("version").WantExit(0)
		node.Place(lab.Job{Name: "report", Type: lab.Batch, Tasks: []lab.Task{{FinishAfter: time.Second}, {Hook: lab.Poststop, FinishAfter: 15 * time.Second}}})
		l.Eventually("the poststop task", func() bool { return len(l.Events().Task("task2")) > 0 })

		story := l.ReadStory(node.Drainhold("drain", "-force", "-timeout", "2m", "-fail-on-harm", "-json").WantExit(3))
		story.Want(drain.KindHarm, "batch_rerun", "its work was done")
		l.Eventually("the second run", func() bool { return len(starts(l, "report").Task("task")) == 2 })
	})
}

func TestNodeMetadataStopsNoOutdatedSystemJobOutOfTurn(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node, logs := l.Clients[0], shape("logs", lab.System, 1)
		logs.Edit = func(job *nomad.Job) {
			job.TaskGroups[0].Update = &nomad.UpdateStrategy{Canary: new(50), MinHealthyTime: new(time.Second)}
		}
		l.Submit(logs)
		// The new version waits for its canary's promotion, so one node keeps the old one.
		spec := l.Spec(logs)
		spec.TaskGroups[0].Tasks[0].Env["VERSION"] = "2"
		_, _, err := l.Nomad.Jobs().Register(spec, nil)
		l.Must(err)
		l.Eventually("the canary", func() bool { return len(starts(l, "logs")) == 3 })
		if len(starts(l, "logs").Node(node.Name)) == 2 {
			node = l.Clients[1]
		}
		l.Eventually("its health", func() bool {
			return !slices.ContainsFunc(running(l, "logs"), func(a *nomad.AllocationListStub) bool {
				return a.DeploymentStatus == nil || a.DeploymentStatus.Healthy == nil
			})
		})
		l.Submit(shape("report", lab.Batch, 1, pinnedTo(node.Node)))

		draining := node.StartDrainhold("drain")
		l.Consistently(20*time.Second, "the system job to outlast the workloads", func() bool {
			return len(l.Events().Job("logs").Node(node.Name).Kind(lab.Signalled)) == 0
		})
		_, _, err = l.Nomad.Jobs().Deregister("report", false, nil)
		l.Must(err)
		draining.Wait().WantExit(0)
		l.Eventually("the state on the servers", func() bool { return state(node) == "clear" })
	})
}

func TestOfTwoDisksThatArePromisedOnePlaceTheSecondStays(t *testing.T) {
	onBothVersions(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.InstallDrainhold()
		l.Clients[0].Place(shape("ballast", lab.Service, 1, memory(50_000)))
		writeData(l, guest, guest.Place(shape("one", lab.Service, 1, sticky(true), memory(30_000)), shape("two", lab.Service, 1, sticky(true), memory(30_000)))...)

		guest.Reboot()
		awaitBack(l, guest)
		l.Eventually("both to run with their data", func() bool { return hasData(l, guest, "one") && hasData(l, guest, "two") })
		if here := guest.LiveAllocs(); len(here) != 1 {
			l.Errorf("want one moved and one in place, got %d here", len(here))
		}
	})
}

func TestServersInDifferentGroupsRebootOneAtATime(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true}, func(l *lab.Lab) {
		guests := addServers(l, 2)
		var boots []string
		for _, guest := range guests {
			guest.WriteFile(configFile, `fleet { group = "`+guest.Name+`" }`)
			guest.InstallDrainhold()
			boots = append(boots, guest.BootID())
		}
		for _, guest := range guests {
			guest.Start("drainhold", "reboot")
		}
		for i, guest := range guests {
			guest.WaitRebooted(boots[i])
		}
		awaitBack(l, guests[0])

		first, second := guests[0], guests[1]
		if lastLine(l, second, "rebooting").Before(lastLine(l, first, "rebooting")) {
			first, second = second, first
		}
		if back, began := lastLine(l, first, "made the node eligible again"), lastLine(l, second, "draining on request"); began.Before(back) {
			l.Errorf("the second began at %s, and the first was back at %s", began, back)
		}
	})
}

func lastLine(l *lab.Lab, guest *lab.Guest, text string) (at time.Time) {
	l.Helper()
	for line := range strings.Lines(guest.Journal("-u", "drainhold", "--output", "short-iso-precise")) {
		if strings.Contains(line, text) {
			var err error
			at, err = time.Parse("2006-01-02T15:04:05.999999Z0700", strings.Fields(line)[0])
			l.Must(err)
		}
	}
	if at.IsZero() {
		l.Fatalf("%s has not logged %q", guest.Name, text)
	}
	return at
}

func TestALoneServerRebootsOnlyIfDowntimeIsAllowed(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, ServerHCL: "leave_on_interrupt = true\nleave_on_terminate = true"}, func(l *lab.Lab) {
		guest := addServers(l, 1)[0]
		l.Servers[0].Stop()
		l.Eventually("the guest to be the only server", func() bool {
			peers, err := guest.API.Status().Peers()
			return err == nil && len(peers) == 1
		})
		guest.InstallDrainhold()
		boot := guest.BootID()
		lab.WantText(l, guest.Exec("drainhold", "reboot").WantExit(1).Stderr, "the only Nomad server", "-allow-downtime")

		guest.Exec("drainhold", "doctor").WantExit(0)
		guest.Sh("systemctl start drainhold-reboot.timer")
		lab.WantText(l, guest.Exec("drainhold", "doctor").WantExit(1).Stdout, "lone_server")
		guest.WriteFile(configFile, "fleet { allow_downtime = true }")
		guest.Sh("systemctl restart drainhold")
		guest.WaitArmed()
		guest.Exec("drainhold", "doctor").WantExit(0)

		guest.Start("drainhold", "reboot")
		guest.WaitRebooted(boot)
		l.Eventually("the slot's release", func() bool { return strings.Contains(guest.Journal("-u", "drainhold"), "gave back the fleet slot") })
	})
}

func TestAConsulServerKeepsItsQuorumToo(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, Consul: true}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{"/etc/consul.d/server.hcl": "server = true\n"}})
		l.Eventually("two voters", func() bool {
			raft, err := l.Consul.Operator().RaftGetConfiguration(nil)
			return err == nil && len(raft.Servers) == 2 && raft.Servers[0].Voter && raft.Servers[1].Voter
		})
		guest.InstallDrainhold()
		lab.WantText(l, guest.Exec("drainhold", "reboot", "-slot-wait", "3s").WantExit(1).Stderr, "one of 2 Consul servers")
		if !guest.Eligible() || guest.Info().LastDrain != nil {
			l.Errorf("the refusal has changed the node: %s", guest.Standing())
		}
	})
}

func TestAStatelessServiceDoesNotTakeTheRoomPromisedToADisk(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{configFile: `shutdown { timeout = "60s" }`}})
		proxy := guest.Proxy()
		guest.InstallDrainhold()
		l.Clients[0].Place(shape("ballast", lab.Service, 1, memory(50_000)))
		db := guest.Place(shape("db", lab.Service, 1, sticky(true), memory(30_000)), shape("web", lab.Service, 1, memory(30_000)))[0]
		writeData(l, guest, db)
		proxy.On("/v1/allocation/"+db.ID+"/stop", lab.Delay(300*time.Millisecond))

		guest.Reboot()
		awaitBack(l, guest)
		l.Eventually("both to run, the database with its data", func() bool { return hasData(l, guest, "db") && len(running(l, "web")) == 1 })
	})
}
