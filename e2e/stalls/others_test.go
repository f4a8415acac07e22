package stalls

import (
	"maps"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var operatorMeta = map[string]string{"message": "new disk", "ticket": "4711"}

func operatorSets(l *lab.Lab, node *lab.Client, options nomad.DrainOptions) {
	l.Helper()
	_, err := l.Nomad.Nodes().UpdateDrainOpts(node.ID, &options, nil)
	l.Must(err)
}

func wantOperatorsRecord(l *lab.Lab, node *lab.Client) {
	l.Helper()
	if last := node.Info().LastDrain; !maps.Equal(last.Meta, operatorMeta) || last.Status != nomad.DrainStatusComplete {
		l.Errorf("the drain's record is %+v", last)
	}
}

func TestAdoptedDrainKeepsItsTermsAndMetadataEvenWhenCured(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(lab.Job{Name: "backup", Type: lab.SysBatch}, lab.Job{Name: "agent", Type: lab.System})
		operatorSets(l, node, nomad.DrainOptions{DrainSpec: &nomad.DrainSpec{Deadline: time.Hour, IgnoreSystemJobs: true}, Meta: operatorMeta})
		theirs := node.Info().DrainStrategy

		running := node.StartDrainhold("drain", "-json", "-force", "-m", "mine")
		running.WaitLine("batch_running")
		if now := node.Info().DrainStrategy; !now.Equal(theirs) {
			t.Errorf("the terms changed from %+v to %+v", theirs, now)
		}
		wantUntouched(l, allocs...)
		finish(l, allocs[0])

		story := l.ReadStory(running.Wait().WantExit(0))
		story.Want(drain.KindNotice, "adopted", "not applied")
		story.Want(drain.KindCure, "renew")
		story.Want(drain.KindVerdict, "clear", "system jobs ignored")
		wantOperatorsRecord(l, node)
		wantUntouched(l, allocs[1])
	})
}

func TestMonitorConfirmsWhatNomadCallsComplete(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web"}, lab.Job{Name: "agent", Type: lab.System, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}})
		proxy := node.Proxy()
		operatorSets(l, node, nomad.DrainOptions{DrainSpec: &nomad.DrainSpec{Deadline: time.Hour}, Meta: operatorMeta})

		wantClear(l, node, node.StartDrainhold("drain", "-json", "-monitor"))

		wantOperatorsRecord(l, node)
		wantNoRequest(l, proxy, drainRequests)
	})
}

func TestMonitorJoinsAfterNomadHasCalledTheDrainComplete(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "agent", Type: lab.System, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}})
		operatorSets(l, node, nomad.DrainOptions{DrainSpec: &nomad.DrainSpec{Deadline: time.Hour}, Meta: operatorMeta})
		l.Eventually("Nomad to close its drain", func() bool { return node.Info().DrainStrategy == nil })

		wantClear(l, node, node.StartDrainhold("drain", "-json", "-monitor"))

		wantOperatorsRecord(l, node)
	})
}

func TestCancelledDrainIsReportedAndNotFought(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(endlessBatch, lab.Job{Name: "agent", Type: lab.System})
		proxy := node.Proxy()

		for round, eligible := range []bool{false, true} {
			running := node.StartDrainhold("drain", "-json")
			l.Eventually("the drain", func() bool { return node.Info().DrainStrategy != nil })
			operatorSets(l, node, nomad.DrainOptions{MarkEligible: eligible})

			l.ReadStory(running.Wait().WantExit(1)).Want(drain.KindVerdict, "cancelled", "not clear")
			if writes := proxy.Requests("^PUT /v1/(node|allocation|job)/"); len(writes) != round+1 || node.Info().DrainStrategy != nil || node.Eligible() != eligible {
				t.Errorf("the cancellation was fought: %v", writes)
			}
			wantUntouched(l, allocs...)
		}
	})
}

func TestDrainThatSomeoneReplacesIsFollowedOnTheNewTerms(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		batch := node.Place(endlessBatch)[0]
		running := node.StartDrainhold("drain", "-json", "-deadline", "10m")
		l.Eventually("the drain", func() bool { return node.Info().DrainStrategy != nil })

		operatorSets(l, node, nomad.DrainOptions{DrainSpec: &nomad.DrainSpec{Deadline: time.Hour}, Meta: operatorMeta})
		running.WaitLine("terms_changed")
		finish(l, batch)

		wantClear(l, node, running).Want(drain.KindNotice, "taken_over")
		wantOperatorsRecord(l, node)
	})
}
