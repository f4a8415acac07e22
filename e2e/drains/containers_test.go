package drains

import (
	"testing"

	docker "github.com/fsouza/go-dockerclient"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestLeftoverPauseContainerIsRemovedAndOthersAreNot(t *testing.T) {
	lab.Run(t, lab.Options{Bridge: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		ours := node.Place(lab.Job{Name: "web"}, lab.Job{Name: "bridged", Bridge: true})[0]
		theirs := l.Clients[1].Place(lab.Job{Name: "neighbour"})[0]
		// Nomad does not know of this one, as when it has lost track of its own.
		l.Docker.RunContainer("nomad_init_"+ours.ID, map[string]string{lab.AllocLabel: ours.ID})
		const foreign = "0badc0de-0000-4000-8000-000000000000"
		bystanders := []string{
			l.Docker.RunContainer("nomad_init_"+theirs.ID, map[string]string{lab.AllocLabel: theirs.ID}),
			l.Docker.RunContainer("nomad_init_"+foreign, map[string]string{lab.AllocLabel: foreign}),
			l.Docker.RunContainer("unlabelled-"+ours.ID, nil),
		}

		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))

		node.WantVacated()
		story.Want(drain.KindCleanup, "", "pause container")
		wantUntouched(l, theirs)
		for _, id := range bystanders {
			container, err := l.Docker.API.InspectContainerWithOptions(docker.InspectContainerOptions{ID: id})
			l.Must(err)
			if !container.State.Running {
				t.Errorf("%s was stopped", container.Name)
			}
		}
	})
}

func TestExitedContainersStayWhereNomadKeepsThem(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true, KeepContainers: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web"})

		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))

		node.WantVacated()
		story.WantNo(drain.KindCleanup)
		if kept := node.Containers(); len(kept) != 1 {
			t.Errorf("want the exited container kept, got %v", kept)
		}
	})
}
