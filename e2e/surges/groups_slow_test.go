//go:build slow

package surges

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// alone leaves room for the extra instance on a second node, but none for the replacement.
func alone(job *nomad.Job) {
	job.TaskGroups[0].Constrain(nomad.NewConstraint("", nomad.ConstraintDistinctHosts, "true"))
}

func TestTwoGroupsOfAnOddlyNamedJobSurgeInTurn(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		const id = `shop/ü?#%"/x`
		node := l.Clients[0]
		place(l, node.Node, service(id, func(job *nomad.Job) {
			second := l.Spec(service("cart", alone)).TaskGroups[0]
			second.Name, job.TaskGroups[0].Services[0].Name = new("the cart.1"), "shop"
			job.AddTaskGroup(second)
		}))
		shop, cart := l.Call("default", "shop"), l.Call("default", "cart")
		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))
		if story.WantNo(drain.KindWarning); len(story.Verdict.Harms) > 0 {
			l.Errorf("want no harm:\n%s", story)
		}
		node.WantVacated()
		if job := jobOf(l, id); *job.Version != 4 || *job.TaskGroups[0].Count != 1 || *job.TaskGroups[1].Count != 1 {
			l.Errorf("want both counts at 1 in version 4, got %d and %d in %d", *job.TaskGroups[0].Count, *job.TaskGroups[1].Count, *job.Version)
		}
		wantNoMiss(l, shop, 2)
		wantNoMiss(l, cart, 2)
	})
}

func TestTheRoomThatTheExtraInstanceHasTakenKeepsNothingHere(t *testing.T) {
	run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		guest.InstallDrainhold()
		place(l, guest.Node, service("web", alone, watchedFor(6*time.Second)))
		caller := l.Call("default", "web")
		guest.Start("drainhold", "reboot", "-allow-downtime", "-detach")
		l.Eventually("the extra instance", func() bool { return len(l.Clients[0].LiveAllocs()) == 1 })
		extra := l.Clients[0].LiveAllocs()[0]
		// The drain goes on with a new forecast, which finds the other node taken.
		guest.Sh("systemctl restart drainhold")
		l.Eventually("the count to be put back", func() bool { return *jobOf(l, "web").Version == 2 })
		awaitDeployment(l, "web", nomad.DeploymentStatusSuccessful)
		if l.Alloc(extra.ID).DesiredStatus != nomad.AllocDesiredStatusRun {
			l.Errorf("the extra instance was stopped in place of the one here")
		}
		wantNoMiss(l, caller, 2)
	})
}
