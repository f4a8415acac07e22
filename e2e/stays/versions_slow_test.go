//go:build slow

package stays

import (
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Without canaries, Nomad places a replacement with the version whose deployment has failed.
func TestAGoodInstanceIsNotTradedForAFailedVersion(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.InstallDrainhold()
		first := guest.Place(shape("web", lab.Service, 2))

		spec := l.Spec(shape("web", lab.Service, 2))
		group := spec.TaskGroups[0]
		group.Tasks[0].Env["VERSION"], group.Update.MaxParallel, group.Update.MinHealthyTime = "2", new(1), new(2*time.Minute)
		setEligible(l, guest.Node, false)
		_, _, err := l.Nomad.Jobs().Register(spec, nil)
		l.Must(err)
		l.Eventually("one instance of the new version", func() bool { return len(l.Clients[0].LiveAllocs()) == 1 && len(guest.LiveAllocs()) == 1 })
		deployment, _, err := l.Nomad.Jobs().LatestDeployment("web", nil)
		l.Must(err)
		_, _, err = l.Nomad.Deployments().Fail(deployment.ID, nil)
		l.Must(err)
		setEligible(l, guest.Node, true)
		good := slices.DeleteFunc(first, func(a *nomad.Allocation) bool { return l.Alloc(a.ID).DesiredStatus != "run" })

		lab.WantText(l, guest.Exec("drainhold", "drain", "-dry-run").WantExit(0).Stdout, "newer")
		guest.Reboot()
		wantStayed(l, good...)
	})
}

func TestAFailedCanaryThatFitsNowhereKeepsNothingHere(t *testing.T) {
	lab.Run(t, twoNodes, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(shape("web", lab.Service, 1))
		spec := l.Spec(shape("web", lab.Service, 1, memory(10*overHalf)))
		spec.TaskGroups[0].Update.Canary = new(1)
		_, _, err := l.Nomad.Jobs().Register(spec, nil)
		l.Must(err)
		l.Eventually("the canary to find no room", func() bool {
			evals, _, err := l.Nomad.Jobs().Evaluations("web", nil)
			return err == nil && slices.ContainsFunc(evals, func(e *nomad.Evaluation) bool { return e.Status == nomad.EvalStatusComplete && e.BlockedEval != "" })
		})
		failDeployment(l, "web")
		l.Eventually("a forecast that it moves", func() bool { return dryRun(l, node).Stages[0].Allocs[0].Fate == drain.FateMoves })
		node.Drainhold("drain", "-require-room", "-fail-on-harm").WantExit(0)
		l.Eventually("the replacement", func() bool { return len(running(l, "web")) == 1 })
	})
}
