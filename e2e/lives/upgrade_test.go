package lives

import (
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

// release is the last release, in a lab.
type release struct {
	provision.Release
	l *lab.Lab
}

// runUpgrade builds the release before the sandbox, which has no network, and finds it cached inside.
func runUpgrade(t *testing.T, opts lab.Options, scenario func(*lab.Lab, release)) {
	t.Helper()
	built, err := provision.Released(t.Context())
	if err != nil {
		t.Log(err)
	}
	lab.Run(t, opts, func(l *lab.Lab) {
		if err != nil {
			l.Skipf("needs the last release: %v", err)
		}
		scenario(l, release{built, l})
	})
}

func (r release) start(node *lab.Client, args ...string) *lab.Process {
	return r.l.Start(slices.Concat([]string{"env"}, node.Env, []string{r.Binary}, args)...)
}

// drain has the released agent begin a drain, and stops it once the command has ended.
func (r release) drain(node *lab.Client, flags ...string) {
	r.l.Helper()
	agent := r.start(node, "agent")
	agent.WaitLine("in service")
	r.start(node, append([]string{"drain"}, flags...)...).Wait().WantExit(0)
	agent.Stop().WantExit(0)
}

func (r release) install(g *lab.Guest) {
	r.l.Helper()
	g.CopyIn(r.Deb, "/opt/released.deb")
	g.Sh("dpkg --force-confold --force-unsafe-io --install /opt/released.deb")
	g.WaitArmed()
	if version := guestStatus(r.l, g).Version; version != provision.ReleasedVersion {
		r.l.Fatalf("before the upgrade the agent's version is %s", version)
	}
}

func upgrade(l *lab.Lab, g *lab.Guest) {
	l.Helper()
	g.InstallDrainhold()
	if now := guestStatus(l, g); now.Version != lab.PackageVersion || !now.Agent {
		l.Fatalf("after the upgrade the status is %+v", now)
	}
}

func TestAnOpenDrainOfTheLastReleaseGoesOnWithItsClock(t *testing.T) {
	runUpgrade(t, oneClient, func(l *lab.Lab, old release) {
		node := l.Clients[0]
		node.Drainhold("version").WantExit(0)
		allocs := node.Place(endless, logs)
		old.drain(node, "-detach", "-deadline", "25s", "-m", "disk-swap")
		before := node.Info()
		// A clock that started afresh would end this much later.
		const idle = 12 * time.Second
		l.Consistently(idle, "the batch work to run on", func() bool { return len(l.Events().Kind(lab.Signalled)) == 0 })

		startAgent(l, node)
		story := l.ReadStory(node.Drainhold("drain", "-monitor", "-json").WantExit(0))
		node.WantVacated()
		wantDrained(l, allocs)
		if id := story.Events[0].Drain; id != before.LastDrain.Meta["drainhold"] || story.Verdict.Allocations != len(allocs) {
			l.Errorf("Nomad's drain had %v, but the story is:\n%s", before.LastDrain.Meta, story)
		}
		if after := node.Info().LastDrain; after.Meta["message"] != "disk-swap" || !after.StartedAt.Equal(before.LastDrain.StartedAt) {
			l.Errorf("Nomad's record went from %+v to %+v", before.LastDrain, after)
		}
		for _, signal := range l.Events().Job(endless.Name).Kind(lab.Signalled) {
			if off := signal.Time.Sub(before.DrainStrategy.ForceDeadline); off < -4*time.Second || off > idle-time.Second {
				l.Errorf("the batch work was stopped %s from the deadline", off)
			}
		}
	})
}

func TestAPendingReturnOfTheLastReleaseWaitsForTheBootAndItsChecks(t *testing.T) {
	runUpgrade(t, oneClient, func(l *lab.Lab, old release) {
		node := l.Clients[0]
		node.Configure(checkFor(l.Path("mounted")))
		node.Place(logs)
		old.drain(node, "-resume-after-boot")

		l.WriteFile("mounted", "")
		agent := startAgent(l, node)
		l.Consistently(settle, "the node to stay out until a boot", func() bool { return !node.Eligible() })
		agent.Stop()

		node.Configure(checkFor(l.Path("mounted-again")))
		newBoot(l)
		startAgent(l, node)
		awaitCheck(l, func() status { return statusOf(l, node) })
		if node.Eligible() {
			l.Fatalf("the node is eligible before its check has passed")
		}
		l.WriteFile("mounted-again", "")
		l.Eventually("the node's return, with its system job", func() bool { return node.Eligible() && runs(node.Node, logs) })
	})
}

func TestASlotOfTheLastReleaseIsKeptUntilTheNodeIsBack(t *testing.T) {
	runUpgrade(t, twoClients, func(l *lab.Lab, old release) {
		node, next := l.Clients[0], l.Clients[1]
		old.drain(node, "-fleet")

		startAgent(l, node)
		lab.WantText(l, next.Drainhold("drain", "-fleet", "-timeout", "12s").WantExit(1).Stderr, node.Name)
		if turn := statusOf(l, node).Fleet; turn == nil || !turn.Held || !slices.Equal(holders(l), []string{node.ID}) {
			l.Fatalf("the status has %+v, and the slots are held by %v", turn, holders(l))
		}
		_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, true, nil)
		l.Must(err)
		awaitFree(l)
	})
}

func TestAnUpgradeFromTheLastReleasesPackageDrainsNothing(t *testing.T) {
	runUpgrade(t, guestsOnly, func(l *lab.Lab, old release) {
		g := l.AddGuest(lab.GuestOptions{})
		old.install(g)
		allocs := g.Place(logs, lab.Job{Name: "worker", Type: lab.System, Driver: lab.RawExec})

		upgrade(l, g)
		l.Consistently(settle, "the node and its tasks to be left alone", func() bool {
			return g.Eligible() && g.Info().LastDrain == nil && len(l.Events()) == len(allocs)
		})

		g.Poweroff()
		g.WaitOff()
		wantDrained(l, allocs)
	})
}
