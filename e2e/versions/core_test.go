package versions

import (
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

func TestCoreScenariosWithTheShippedPolicy(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.3.14", "1.11.3"}, "1.6.3", "1.9.7") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, ACL: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
				agent := node.StartDrainhold("agent")
				agent.WaitLine("is in service")

				forcedDrain(l, node)
				pacedDrain(l, node)
				adoptedDrain(l, node)
				publishedState(l, node, agent)
				agent.Stop()
				hiddenNamespace(l, node)
			})
		})
	}
}

func forcedDrain(l *lab.Lab, node *lab.Client) {
	allocs := node.Place(
		lab.Job{Name: "web", Namespace: "red", Register: lab.InNomad, Tasks: slow()},
		lab.Job{Name: "web", Namespace: "blue", Register: lab.InNomad, Tasks: slow(), Driver: lab.RawExec},
		lab.Job{Name: "report", Namespace: "red", Type: lab.Batch, Driver: lab.RawExec},
		lab.Job{Name: "logs", Namespace: "ops", Type: lab.System, Register: lab.InNomad, Driver: lab.RawExec})
	shown := wantClear(l, node, node.StartDrainhold("drain", "-json", "-force"), allocs)
	wantStoppedLast(l, node, "logs")
	if len(shown.Code("batch_cut_short")) != 1 {
		l.Errorf("the batch job is not named as a harm:\n%s", shown)
	}
}

func pacedDrain(l *lab.Lab, node *lab.Client) {
	system := resume(l, node)
	paced := node.Place(lab.Job{Name: "api", Namespace: "blue", Count: 2, Register: lab.InNomad, Tasks: slow(), Driver: lab.RawExec})
	batch := node.Place(lab.Job{Name: "short", Type: lab.Batch, Driver: lab.RawExec, Tasks: []lab.Task{{FinishAfter: 6 * time.Second}}})[0]
	shown := wantClear(l, node, node.StartDrainhold("drain", "-json", "-deadline", "3m"), append(paced, system))
	wantStoppedLast(l, node, "logs")

	signals, moved := l.Events().Job("api").Kind(lab.Signalled), l.Events().Job("api").Node(l.Clients[1].Name).Kind(lab.Started)
	if len(signals) != 2 || len(moved) == 0 || signals[1].Time.Before(l.LaunchedAt(moved[0])) {
		l.Errorf("the second instance did not wait for the first one's replacement: %v", l.Events().Job("api"))
	}
	if events := l.Events().Alloc(batch.ID); len(events.Kind(lab.Signalled)) > 0 || len(shown.Last().Verdict.Harms) > 0 {
		l.Errorf("a drain with time to spare did harm: %v\n%s", events, shown)
	}
}

func adoptedDrain(l *lab.Lab, node *lab.Client) {
	resume(l, node)
	node.Place(lab.Job{Name: "cache", Driver: lab.RawExec, Tasks: []lab.Task{{FinishAfter: time.Hour}}, Type: lab.Batch})
	_, err := l.Nomad.Nodes().UpdateDrainOpts(node.ID, &nomad.DrainOptions{
		DrainSpec: &nomad.DrainSpec{Deadline: time.Hour}, Meta: map[string]string{"message": "the operator's"},
	}, nil)
	l.Must(err)
	command := node.StartDrainhold("drain", "-json", "-monitor")
	command.WaitLine(`"code":"adopted"`)
	// The batch job kept the drain open until here.
	_, _, err = l.Nomad.Jobs().Deregister("cache", false, nil)
	l.Must(err)
	wantClear(l, node, command, nil)
	if meta := node.Info().LastDrain.Meta; meta["message"] != "the operator's" || meta["drainhold"] != "" {
		l.Errorf("the adopted drain's metadata became %v", meta)
	}
}

func publishedState(l *lab.Lab, node *lab.Client, agent *lab.Process) {
	if l.NomadAtLeast("1.5") {
		l.Eventually("the state in the node's metadata", func() bool { return node.Info().Meta[stateKey] == "clear" })
	} else if told := strings.Count(agent.Stderr(), "dynamic node metadata needs Nomad 1.5"); told != 1 {
		l.Errorf("the lack of node metadata was told %d times, want once", told)
	}
}

func hiddenNamespace(l *lab.Lab, node *lab.Client) {
	resume(l, node)
	hidden := node.Place(
		lab.Job{Name: "vault-a", Namespace: "secret", Type: lab.Batch},
		lab.Job{Name: "vault-b", Namespace: "secret", Type: lab.Batch, Driver: lab.RawExec})
	token := l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl") + `namespace "secret" { policy = "deny" }`)
	node.Setenv("NOMAD_TOKEN", token.SecretID)
	// Long enough for a cleanup, which must not come, and short of the deadline.
	result := node.Drainhold("drain", "-json", "-deadline", "1h", "-timeout", "12s").WantExit(1)
	shown := observer.ParseTimeline(l, result.Stdout)
	if !strings.Contains(result.Stdout, `read-job in namespace \"secret\"`) {
		l.Errorf("the missing capability is not named:\n%s", shown)
	}
	for _, alloc := range hidden {
		if !slices.Contains(idsOf(node.LiveAllocs()), alloc.ID) || len(l.Events().Alloc(alloc.ID)) != 1 {
			l.Errorf("the hidden %s was touched:\n%s", alloc.Name, shown)
		}
	}
}
