//go:build slow

package costs

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// Nomad's client saves its state once a minute, whether or not anything has changed.
func TestAQuietNodeDoesNotReadItsHistoryEachMinute(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.GrowHistory("past", ended, padding)
		node.Place(lab.Job{Name: "web"})
		proxy := node.Proxy()
		startSettled(l, node, proxy)
		lists := proxy.Meter(wholeList)
		// The client may still have been collecting directories, which is worth one list.
		l.Consistently(140*time.Second, "the list to be left alone", func() bool { return lists().Requests <= 1 })
		singles := proxy.Meter("GET /v1/allocation")
		l.Consistently(70*time.Second, "the live allocation to be left alone", func() bool { return singles().Requests == 0 })
	})
}

func TestAHeavyNodeIsDrainedAtItsPaceThroughAPurge(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.GrowHistory("past", ended, padding)
		node.Place(lab.Job{Name: "web", Count: 3, Register: lab.InNomad}, lab.Job{Name: "report", Namespace: "other", Type: lab.Batch})
		proxy := node.Proxy()
		startSettled(l, node, proxy)
		lists, all := proxy.Meter(wholeList), proxy.Meter("")

		command := node.StartDrainhold("drain", "-json", "-deadline", "10m")
		command.WaitLine("batch_running")
		_, _, err := l.Nomad.Jobs().Deregister("report", true, &nomad.WriteOptions{Namespace: "other"})
		l.Must(err)
		_, _, err = l.Nomad.Jobs().Deregister("past", true, nil)
		l.Must(err)
		l.Must(l.Nomad.System().GarbageCollect())

		story := l.ReadStory(command.Wait().WantExit(0))
		node.WantVacated()
		story.WantNo(drain.KindCleanup)
		l.Logf("the drain cost %+v, with %+v of whole lists:\n%s", all(), lists(), story)
		if moved := len(l.Clients[1].LiveAllocs()); moved != 3 {
			l.Errorf("%d allocations run elsewhere, want 3", moved)
		}
	})
}
