package podman

import (
	"slices"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestLeftoversAreRemovedAndOthersAreNot(t *testing.T) {
	lab.Run(t, oneClient, func(l *lab.Lab) {
		node := l.Clients[0]
		ours := node.Place(job("web", lab.Service, lab.Task{}))[0].ID
		const foreign = "0badc0de-0000-4000-8000-000000000000"
		l.Podman.Command("create", "--name", "labelled", "--label", lab.AllocLabel+"="+ours, lab.PodmanImage)
		l.Podman.Command("create", "--name", "debug-"+ours, "--volume", node.DataDir+"/alloc/"+ours+"/alloc:/alloc", lab.PodmanImage)
		l.Podman.Command("create", "--name", "task-"+foreign, "--label", lab.AllocLabel+"="+foreign, lab.PodmanImage)

		story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))

		node.WantVacated()
		if left := slices.Sorted(slices.Values(l.Podman.Names())); !slices.Equal(left, []string{"debug-" + ours, "task-" + foreign}) {
			t.Fatalf("Podman has %q, want only the two that are not Nomad's", left)
		}
		story.Want(drain.KindCleanup, "", "is not removed")

		// No task is left to show that Podman is in use, and its silence still proves nothing.
		l.Podman.Stop()
		lab.WantText(t, node.Drainhold("drain", "-deadline", "1s", "-timeout", "3s").WantExit(1).LastLine(), "unknown: podman")
	})
}
