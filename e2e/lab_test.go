package e2e

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestLabPlacesJobsThatAreFreeToMove(t *testing.T) {
	for _, version := range lab.Matrix([]string{"", "1.3.14"}, "1.6.3", "1.9.7") {
		t.Run("nomad"+version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version}, func(l *lab.Lab) {
				from, to := l.Clients[0], l.Clients[1]
				allocs := from.Place(
					lab.Job{Name: "web", Namespace: "shop", Count: 2, Register: lab.InNomad, Tasks: []lab.Task{{StopTakes: time.Second}}},
					lab.Job{Name: "plain", Driver: lab.RawExec, Tasks: []lab.Task{{Leader: true}, {Hook: lab.Poststop}}},
					lab.Job{Name: "logs", Type: lab.System},
				)
				if here, there := len(from.LiveAllocs()), len(to.Allocs()); len(allocs) != 4 || here != 4 || there != 0 {
					t.Fatalf("placed %d allocations, %d here and %d there; want all 4 here", len(allocs), here, there)
				}
				if got := len(from.Containers()); l.Docker != nil && got != 3 {
					t.Errorf("%d containers, want 3", got)
				}
				deployment, _, err := l.Nomad.Jobs().LatestDeployment("plain", nil)
				l.Must(err)
				if deployment.Status != nomad.DeploymentStatusSuccessful {
					t.Errorf("the job's deployment is %s, so its migrate block would not pace a drain", deployment.Status)
				}

				_, err = l.Nomad.Nodes().UpdateDrain(from.ID, &nomad.DrainSpec{Deadline: time.Hour}, false, nil)
				l.Must(err)
				l.Eventually("the services to move", func() bool {
					return len(from.LiveAllocs()) == 0 && len(l.Events().Node(to.Name).Kind(lab.Started)) == 3
				})
				if exits := l.Events().Node(from.Name).Kind(lab.Exited); len(exits) != 5 {
					t.Errorf("want 5 clean exits, got %v", exits)
				}
			})
		})
	}
}
