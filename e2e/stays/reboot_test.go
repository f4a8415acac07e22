package stays

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// dataFile is a file on an allocation's ephemeral disk, wherever that is.
func dataFile(l *lab.Lab, guest *lab.Guest, alloc, nodeID string) string {
	inAlloc := filepath.Join("alloc", alloc, "alloc", "data", "kept")
	if nodeID == guest.ID {
		return guest.Path(guest.DataDir, inAlloc)
	}
	return filepath.Join(l.Clients[0].DataDir, inAlloc)
}

func writeData(l *lab.Lab, guest *lab.Guest, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		l.Must(os.WriteFile(dataFile(l, guest, alloc.ID, alloc.NodeID), nil, 0o644))
	}
}

func hasData(l *lab.Lab, guest *lab.Guest, job string) bool {
	l.Helper()
	return slices.ContainsFunc(running(l, job), func(a *nomad.AllocationListStub) bool {
		_, err := os.Stat(dataFile(l, guest, a.ID, a.NodeID))
		return err == nil
	})
}

// wantStayed waits until each allocation has exited cleanly, and runs a second time where it was.
func wantStayed(l *lab.Lab, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		l.Eventually(alloc.Name+" to run again in place", func() bool {
			if now := l.Alloc(alloc.ID); now.DesiredStatus != "run" || now.ClientTerminalStatus() {
				l.Fatalf("%s is %s, and Nomad wants it to %s", alloc.Name, now.ClientStatus, now.DesiredStatus)
			}
			return len(l.Events().Alloc(alloc.ID).Kind(lab.Started)) == 2
		})
		if events := l.Events().Alloc(alloc.ID); len(events.Kind(lab.Exited)) != 1 {
			l.Errorf("%s was not left to exit: %v", alloc.Name, events)
		}
	}
}

func inDocker(jobs ...lab.Job) []lab.Job {
	for i := range jobs {
		jobs[i].Driver = lab.DockerDriver
	}
	return jobs
}

func holders(l *lab.Lab) (names []string) {
	l.Helper()
	paths, _, err := l.Nomad.Variables().PrefixList("drainhold/fleet/", nil)
	l.Must(err)
	for _, path := range paths {
		variable, _, err := l.Nomad.Variables().Read(path.Path, nil)
		l.Must(err)
		for key := range variable.Items {
			if strings.HasPrefix(key, "node_") {
				names = append(names, path.Path+"/"+key)
			}
		}
	}
	return names
}

func awaitBack(l *lab.Lab, guest *lab.Guest) {
	l.Helper()
	l.Eventually("the node to be in service, with its slot free", func() bool { return guest.Eligible() && len(holders(l)) == 0 })
}

func TestOnOneHostAllWorkStaysAndStartsAgainWithItsData(t *testing.T) {
	onBothVersions(t, lab.Options{Clients: lab.None, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.InstallDrainhold()
		services := guest.Place(inDocker(shape("db", lab.Service, 1, sticky(true)), shape("web", lab.Service, 2), shape("logs", lab.System, 1))...)
		writeData(l, guest, services[0])

		asked := time.Now()
		guest.Poweroff()
		// With the default timeout, a wait for room would last over three minutes.
		if took := guest.WaitOff().Sub(asked); took > time.Minute {
			l.Errorf("the poweroff took %s", took)
		}
		l.Logf("off after %s", time.Since(asked).Round(100*time.Millisecond))
		if guest.Eligible() || guest.Info().LastDrain != nil {
			l.Errorf("want the node ineligible and never drained, got %s", guest.Standing())
		}
		if web, logs := l.Events().Job("web").Kind(lab.Exited), l.Events().Job("logs").Kind(lab.Signalled); len(web) != 2 || len(logs) != 1 || logs[0].Time.Before(web[1].Time) {
			l.Errorf("want the system job stopped last, got %v", l.Events())
		}
		guest.WriteFile(configFile, `shutdown { timeout = "45s" }`)
		guest.Boot()
		wantStayed(l, services...)
		awaitBack(l, guest)
		l.Eventually("the service to run with its data", func() bool { return hasData(l, guest, "db") })
		report := strings.Join(strings.Fields(guest.Sh("drainhold report -shutdowns")), " ")
		if lab.WantText(l, report, "work stays: 4 allocations kept in place"); strings.Contains(report, "clear") {
			l.Errorf("the report speaks of clear: %s", report)
		}

		batch := guest.Place(inDocker(shape("report", lab.Batch, 1, neverRetried), shape("scan", lab.SysBatch, 1, neverRetried))...)
		guest.Poweroff()
		guest.WaitOff()
		// An operator's own change, which leaves the node as drainhold left it, is theirs.
		setEligible(l, guest.Node, true)
		setEligible(l, guest.Node, false)
		guest.Boot()
		wantStayed(l, batch...)
		l.Eventually("the agent to leave the node out", func() bool { return strings.Contains(guest.Journal("-u", "drainhold"), "the node stays ineligible") })
		if guest.Eligible() {
			l.Errorf("the node was made eligible against its operator")
		}
	})
}

func TestRebootRefusesForPinnedWorkUnlessDowntimeIsAllowed(t *testing.T) {
	onBothVersions(t, lab.Options{Clients: 1, NoDocker: true, ACL: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: hostVolume})
		guest.Env = []string{"NOMAD_TOKEN=" + tokenWith(l, "drainhold")}
		guest.InstallDrainhold()
		boot, web := guest.BootID(), shape("web", lab.Service, 2)
		web.MinHealthy, web.Tasks = 4*time.Second, []lab.Task{{StopTakes: time.Second}}

		// The released policy does not show that the other node is full.
		l.Clients[0].Place(shape("ballast", lab.Service, 1, memory(overHalf)))
		guest.Place(shape("big", lab.Service, 1, memory(overHalf)))
		result := guest.Exec("drainhold", "reboot").WantExit(1)
		if lab.WantText(l, result.Stderr, "big.group", "memory"); result.Took() > time.Minute {
			l.Errorf("it gave up after %s", result.Took())
		}
		awaitBack(l, guest)
		l.Eventually("the service's return", func() bool { return len(running(l, "big")) == 1 })
		// The service was down, which has paused the roll.
		lab.WantText(l, guest.Sh("drainhold fleet status"), "paused", "big.group")
		guest.Sh("NOMAD_TOKEN=" + l.Token + " drainhold fleet continue")
		_, _, err := l.Nomad.Jobs().Deregister("ballast", false, nil)
		l.Must(err)

		soon := func(job *nomad.Job) {
			job.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Delay: new(15 * time.Second), Unlimited: new(true)}
		}
		queue := guest.Place(shape("queue", lab.Service, 1, onHostVolume), inDocker(shape("db", lab.Service, 1, onHostVolume, soon))[0], web)[0]
		addCanary(l, guest.Node, web, 2)
		signals, standing := len(l.Events().Node(guest.Name).Kind(lab.Signalled)), guest.Info().LastDrain.StartedAt
		lab.WantText(l, guest.Exec("drainhold", "reboot", "-timeout", "90s").WantExit(1).Stderr, "db.group", `host volume "data"`, "-allow-downtime")
		if len(l.Events().Node(guest.Name).Kind(lab.Signalled)) != signals || !guest.Eligible() || len(holders(l)) > 0 || guest.BootID() != boot {
			l.Fatalf("the refusal has changed something: %v, %s, slots %v", l.Events(), guest.Standing(), holders(l))
		}

		// While Docker is away after boot, the database fails, and comes back only as a replacement.
		guest.Sh("systemctl mask docker.socket docker")
		guest.Start("drainhold", "reboot", "-allow-downtime")
		guest.WaitRebooted(boot)
		if len(holders(l)) != 1 || len(running(l, "db")) > 0 {
			l.Errorf("want the slot kept while the database is down, got %v", holders(l))
		}
		guest.Sh("systemctl unmask docker.socket docker; systemctl start docker; systemctl restart nomad")
		awaitBack(l, guest)
		if len(running(l, "db")) != 1 {
			l.Errorf("the slot was given back before the database ran again")
		}
		// On older versions it too runs in Docker, and has failed with the database.
		if l.NomadAtLeast("1.10.0") {
			wantStayed(l, queue)
		}
		if moved := starts(l, "web").Node(l.Clients[0].Name); len(moved) != 3 || downtime(l, "web") > 0 || !guest.Info().LastDrain.StartedAt.Equal(standing) {
			l.Errorf("want the canary and two replacements, one at a time and with no drain, got %v", l.Events().Job("web"))
		}
	})
}

func TestTheShutdownLeavesWhatTheRebootsDrainHasLeft(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{Files: map[string]string{configFile: `shutdown { timeout = "70s" }`}})
		guest.InstallDrainhold()
		never := func(job *nomad.Job) { job.TaskGroups[0].Migrate.MaxParallel = new(0) }
		allocs, boot := guest.Place(shape("never", lab.Service, 1, never), shape("logs", lab.System, 1)), guest.BootID()

		guest.Start("drainhold", "reboot", "-allow-downtime")
		guest.WaitRebooted(boot)
		wantStayed(l, allocs...)
		awaitBack(l, guest)
	})
}
