package proofs

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestMetadataStopsSayingClearWhenNomadPutsTheNodeBack(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		startAgent(node)
		awaitState := func(want string) {
			l.Within(40*time.Second, "the metadata to say "+want, func() bool { return node.Info().Meta["unique.drainhold.state"] == want })
		}
		setEligible(l, node, false)
		awaitState("clear")
		setEligible(l, node, true)
		awaitState("in_service")
	})
}

func TestMonitorKeepsAWaitForReplacementsThatRanOutOfTime(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: brisk})
		startAgent(node)
		node.Drainhold("drain", "-force", "-wait-replacements", "-timeout", "6s").WantExit(1)
		lab.WantText(l, node.Drainhold("drain", "-monitor", "-timeout", "4s").WantExit(1).Stdout, "replacement")
		node.Drainhold("check", "drained").WantExit(2)
	})
}

func TestServiceThatRegistersLateIsNotTakenForGoneWhenConsulDies(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, Consul: true}, func(l *lab.Lab) {
		node, artifact := l.Clients[0], newDownload()
		startAgent(node)
		spec := l.Spec(lab.Job{Name: "sys", Type: lab.System, Register: lab.InConsul, Tasks: []lab.Task{{KillTimeout: time.Second}, {Name: "side", KillTimeout: time.Second}}})
		group := spec.TaskGroups[0]
		group.Tasks[0].Services, group.Services, group.Tasks[0].Artifacts = group.Services, nil, artifact.artifacts
		// Without one of its own, the task gets a constraint that the lab's Consul is too old for.
		group.Tasks[0].Constrain(nomad.NewConstraint("${attr.consul.version}", "semver", ">= 1.7.0"))
		register(l, spec)
		l.Eventually("one task to run", func() bool {
			allocs := node.Allocs()
			return len(allocs) == 1 && allocs[0].ClientStatus == nomad.AllocClientStatusRunning
		})
		setEligible(l, node, false)
		// A status has every witness asked.
		node.Drainhold("status").WantExit(0)
		artifact.finish()
		awaitInCatalog(l, node, "sys")
		node.Consul.Kill()
		lab.WantText(l, node.Drainhold("drain", "-timeout", "12s").WantExit(1).LastLine(), "consul")
	})
}
