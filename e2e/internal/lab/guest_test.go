package lab_test

import (
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestPoweroffWithoutDrainholdKillsASlowContainer(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.Place(
			lab.Job{Name: "slow", Tasks: []lab.Task{{StopTakes: 13 * time.Second}}},
			lab.Job{Name: "quick"},
		)
		guest.Poweroff()
		guest.WaitOff()

		slow, quick := l.Events().Job("slow"), l.Events().Job("quick")
		if len(slow.Kind(lab.Signalled)) == 0 || len(slow.Kind(lab.Exited)) != 0 {
			t.Errorf("want the slow task signalled and then killed, got %v", slow)
		}
		if len(quick.Kind(lab.Exited)) != 1 {
			t.Errorf("want the quick task to exit cleanly, got %v", quick)
		}
		if journal := guest.Journal("-u", "docker.service"); !strings.Contains(journal, "failed to exit within") {
			t.Errorf("Docker's journal does not show the kill:\n%s", journal)
		}
	})
}

func TestGuestsKeepTheirDisksAcrossBoots(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		guests := l.AddGuests(2, lab.GuestOptions{Files: map[string]string{"/etc/motd": "hello"}})
		guest, neighbour := guests[0], guests[1]
		guest.CopyIn(l.Path("bin", "labtask"), "/usr/local/bin/labtask")
		guest.Sh("labtask -finish-after 1ms; echo ' again' >> /etc/motd")
		if got := guest.Sh("nomad node status -address http://" + neighbour.IP + ":4646 -self -t '{{.Name}}'"); got != neighbour.Name {
			t.Errorf("the neighbour answers as %q", got)
		}

		boots := map[string]bool{guest.BootID(): true}
		guest.Reboot()
		boots[guest.BootID()] = true
		guest.CutPower()
		guest.Boot()
		boots[guest.BootID()] = true
		if len(boots) != 3 {
			t.Errorf("three boots had the IDs %v", boots)
		}
		if ours, theirs := guest.Sh("cat /etc/motd"), neighbour.Sh("cat /etc/motd"); ours != "hello again" || theirs != "hello" {
			t.Errorf("the disks hold %q and %q", ours, theirs)
		}
		if failed := guest.Sh("systemctl --failed --no-legend"); failed != "" {
			t.Errorf("failed units: %s", failed)
		}

		guest.CutLink()
		l.Eventually("the servers to miss the guest", func() bool { return guest.Info().Status == nomad.NodeStatusDown })
		guest.RestoreLink()
		guest.WaitReady()
		guest.Place(lab.Job{Name: "web"})
		if got := len(guest.Containers()); got != 1 {
			t.Errorf("%d containers, want 1", got)
		}
	})
}

func TestGuestJoinsASecuredCluster(t *testing.T) {
	opts := lab.Options{Clients: lab.None, ACL: true, TLS: true, ConsulACL: true, ConsulTLS: true}
	lab.Run(t, opts, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.Place(lab.Job{Name: "web", Register: lab.InConsul})
		l.Eventually("the service in the catalog", func() bool {
			services, _, err := l.Consul.Catalog().Service("web", "", nil)
			return err == nil && len(services) == 1 && services[0].Node == guest.Name
		})
		if got := guest.Sh("nomad job status -short web; consul catalog services"); strings.Count(got, "web") < 2 {
			t.Errorf("the guest's own commands show:\n%s", got)
		}
	})
}

// The last step of a shutdown stops and continues every process in the guest.
func TestGuestCommandEndsAfterItWasStoppedAndContinued(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		command := l.AddGuest(lab.GuestOptions{}).Start("sh", "-c",
			`{ until grep -q stopped /proc/$$/status; do sleep 0.1; done; kill -CONT $$; } & kill -STOP $$; exit 7`)
		l.Eventually("the command to end", func() bool { return !command.Running() })
		command.Wait().WantExit(7)
	})
}
