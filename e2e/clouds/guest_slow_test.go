//go:build slow

package clouds

import (
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// mixedJobs has work that stops at once, work that would outlast any notice, and a system job.
var mixedJobs = []lab.Job{
	{Name: "web", Count: 2, Register: lab.InNomad, ShutdownDelay: 2 * time.Second},
	{Name: "shop", Register: lab.InConsul, Tasks: []lab.Task{{StopTakes: time.Second, ShutdownDelay: 5 * time.Second}}},
	{Name: "stubborn", Register: lab.InNomad, Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 30 * time.Second}}},
	{Name: "report", Type: lab.Batch},
	logs,
}

func watchedGuest(l *lab.Lab, provider, more string) (*lab.Guest, *fake) {
	l.Helper()
	g := l.AddGuest(lab.GuestOptions{})
	return g, installWatch(g, provider, more)
}

func installWatch(g *lab.Guest, provider, more string) *fake {
	f := newFake()
	url := g.Serve(f)
	g.WriteFile("/etc/drainhold/drainhold.hcl", settings(provider, url, url, more))
	g.InstallDrainhold()
	return f
}

// registered returns the guest's services in Nomad and in Consul's catalog.
func registered(l *lab.Lab, g *lab.Guest) (names []string) {
	l.Helper()
	for _, job := range mixedJobs {
		inNomad, _, err := l.Nomad.Services().Get(job.Name, nil)
		l.Must(err)
		for _, r := range inNomad {
			if r.NodeID == g.Info().ID {
				names = append(names, r.ServiceName)
			}
		}
		inConsul, _, err := l.Consul.Catalog().Service(job.Name, "", nil)
		l.Must(err)
		for _, entry := range inConsul {
			if entry.Address == g.IP {
				names = append(names, entry.ServiceName)
			}
		}
	}
	return names
}

func placeMixedJobs(l *lab.Lab, g *lab.Guest) []*nomad.Allocation {
	l.Helper()
	g.Place(mixedJobs...)
	l.Eventually("the four services to be registered", func() bool { return len(registered(l, g)) == 4 })
	return g.LiveAllocs()
}

// wantNothingLeft holds from the moment at which the power is cut, since the host can tell nobody after that.
func wantNothingLeft(l *lab.Lab, g *lab.Guest, allocs []*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		if status := l.Alloc(alloc.ID).ClientStatus; status != nomad.AllocClientStatusComplete {
			l.Errorf("the servers show %s as %s", alloc.Name, status)
		}
	}
	if left := registered(l, g); len(left) > 0 {
		l.Errorf("still registered: %v", left)
	}
}

func TestAGuestWhosePowerIsCutAfterANoticeLeavesNothingBehind(t *testing.T) {
	for provider, c := range map[string]struct {
		limit time.Duration
		give  func(*fake)
	}{
		"azure": {30 * time.Second, func(f *fake) { f.azure("Preempt", 30*time.Second, vm, "workers_4") }},
		"aws":   {2 * time.Minute, func(f *fake) { f.spot(2 * time.Minute) }},
	} {
		t.Run(provider, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, Consul: true}, func(l *lab.Lab) {
				g, f := watchedGuest(l, provider, "")
				allocs := placeMixedJobs(l, g)

				c.give(f)
				time.Sleep(c.limit)
				g.CutPower()

				wantNothingLeft(l, g, allocs)
				l.Eventually("the batch work to run again elsewhere", func() bool {
					return len(l.Events().Node(l.Clients[0].Name).Job("report").Kind(lab.Started)) == 1
				})
			})
		})
	}
}

func TestAPoweroffAloneIsBoundByTheCloudsLimit(t *testing.T) {
	const limit = 30 * time.Second
	for name, c := range map[string]struct{ setting, preempted string }{
		"the setting":  {`shutdown_limit = "30s"`, "FALSE"},
		"a preemption": {"", "TRUE"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, Consul: true}, func(l *lab.Lab) {
				g, f := watchedGuest(l, "gcp", c.setting)
				allocs := placeMixedJobs(l, g)
				if c.setting != "" {
					lab.WantText(l, g.Exec("drainhold", "doctor").Stdout, "timeout_too_short", "the cloud gives a shutdown no more than 30s")
				}

				end := time.Now().Add(limit)
				f.set(gce+"preempted", c.preempted)
				g.Poweroff()
				for g.On() && time.Now().Before(end) {
					time.Sleep(50 * time.Millisecond)
				}
				l.Logf("off by itself: %t, with %s left", !g.On(), time.Until(end))
				if g.On() {
					g.CutPower()
				}
				wantNothingLeft(l, g, allocs)
			})
		})
	}
}

func TestAServerIsAcknowledgedOnlyOnceTheOthersKeepTheirQuorum(t *testing.T) {
	lab.Run(t, lab.Options{Servers: 2, Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddServerGuests(1)[0]
		f := installWatch(g, "azure", "")
		l.Servers[1].Kill()
		l.Retry("a leader", func() error { _, _, err := l.Nomad.Nodes().List(nil); return err })

		f.azure("Reboot", 15*time.Minute, vm)
		l.Eventually("the wait for the quorum", func() bool {
			return strings.Contains(g.Journal("-u", "drainhold.service"), "not telling the cloud")
		})
		if f.heard("StartRequests") > 0 {
			l.Errorf("the event was acknowledged with one of three servers down")
		}
		l.Servers[1].Start()
		l.Eventually("the acknowledgement", func() bool { return f.heard("StartRequests") == 1 })
	})
}
