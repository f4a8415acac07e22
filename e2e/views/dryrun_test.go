package views

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func dryRun(l *lab.Lab, node *lab.Client, flags ...string) (preview drain.Preview) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(node.Drainhold(append([]string{"drain", "-dry-run", "-json"}, flags...)...).WantExit(0).Stdout), &preview))
	return preview
}

// wantWarnings takes each as "code job", or as its code alone.
func wantWarnings(l *lab.Lab, preview drain.Preview, want ...string) {
	l.Helper()
	var got []string
	for _, warning := range preview.Warnings {
		if lab.SlowAnswer(warning.Code, warning.Message) && !slices.Contains(want, warning.Code) {
			continue
		}
		if warning.Alloc != nil && warning.Alloc.Job != "" {
			warning.Code += " " + warning.Alloc.Job
		}
		got = append(got, warning.Code)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		l.Errorf("the dry run warns of %q, want %q: %+v", got, want, preview.Warnings)
	}
}

func startCanary(l *lab.Lab, node *lab.Client, job lab.Job) {
	spec := l.Spec(job)
	spec.TaskGroups[0].Update.Canary = new(1)
	spec.TaskGroups[0].Tasks[0].SetMeta("version", "2")
	_, _, err := l.Nomad.Jobs().Register(spec, nil)
	l.Must(err)
	l.Eventually("a canary", func() bool {
		return slices.ContainsFunc(node.LiveAllocs(), func(a *nomad.Allocation) bool {
			return a.DeploymentStatus != nil && a.DeploymentStatus.Canary && a.ClientStatus == nomad.AllocClientStatusRunning
		})
	})
}

func TestDryRunWarnsOfEachHarmAndChangesNothing(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		api := lab.Job{Name: "api", Count: 3, MinHealthy: 30 * time.Second}
		node.Place(api, lab.Job{Name: "db", Namespace: "data"}, lab.Job{Name: "backup", Type: lab.Batch}, lab.Job{Name: "logs", Type: lab.System})
		_, err := l.Nomad.Nodes().ToggleEligibility(l.Clients[1].ID, false, nil)
		l.Must(err)
		startCanary(l, node, api)
		for _, alloc := range dryRun(l, node).Stages[0].Allocs {
			if alloc.Type == drain.Service && (alloc.Fate != drain.FateNowhere || !alloc.RoomMayCome) {
				l.Errorf("with the only other node out of service, the forecast is %+v", alloc)
			}
		}
		_, err = l.Nomad.Nodes().ToggleEligibility(l.Clients[1].ID, true, nil)
		l.Must(err)
		batch := "batch_cut_short backup"
		if l.NomadAtLeast("1.11") {
			batch = "batch_lost backup"
		}
		always := []string{"all_instances api", "canary api", "canary_counted api", "single_instance db"}
		proxy, before := node.Proxy(), node.Standing()

		wantWarnings(l, dryRun(l, node), append(always, batch)...)
		wantWarnings(l, dryRun(l, node, "-no-deadline"), always...)
		wantWarnings(l, dryRun(l, node, "-deadline", "20s", "-timeout", "25s"), append(always, batch, "pacing api", "budget")...)
		text := node.Drainhold("drain", "-dry-run", "-deadline", "5m").WantExit(0).Stdout
		l.Logf("\n%s", text)
		wantTexts(l, "the dry run", text, "1. workloads", "2. system jobs of priority 50", "only instance", "canary", "cut short", "worst case: 5m")
		if strings.Contains(text, "clear") {
			l.Errorf("a dry run says clear:\n%s", text)
		}
		if files, _ := os.ReadDir(node.StateDir); len(files) > 0 {
			l.Errorf("the dry runs left %v in the state directory", files)
		}
		if writes := proxy.Requests("^(PUT|POST|DELETE) "); len(writes) > len(proxy.Requests("^PUT /v1/job/.*/plan")) || node.Standing() != before {
			l.Errorf("the dry runs changed the node: %v", writes)
		}

		node.Setenv("NOMAD_TOKEN", l.NewToken(`node { policy = "write" }
agent { policy = "read" }
namespace "default" { policy = "write" }`).SecretID)
		wantWarnings(l, dryRun(l, node), "all_instances api", "canary api", "canary_counted api", batch, "hidden")
		node.Setenv("NOMAD_TOKEN", l.Token)

		agent := startAgent(l, node)
		agent.WaitLine("is in service")
		journal := func() []byte {
			data, err := os.ReadFile(filepath.Join(node.StateDir, "journal.db"))
			l.Must(err)
			return data
		}
		l.Eventually("a dry run through the agent that leaves the journal as it was", func() bool {
			old := journal()
			wantWarnings(l, dryRun(l, node), append(always, batch)...)
			return bytes.Equal(old, journal())
		})
		readAsAnotherUser(l, node)

		_, err = l.Nomad.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: 10 * time.Minute, IgnoreSystemJobs: true}, false, nil)
		l.Must(err)
		adopted := dryRun(l, node, "-force")
		if !slices.ContainsFunc(adopted.Warnings, func(w drain.Warning) bool { return w.Code == "adopted" }) || *adopted.Deadline < 500 || len(adopted.Ignored) != 1 {
			l.Errorf("want the other drain's terms, got %+v", adopted)
		}
	})
}

// readAsAnotherUser opens the lab's socket to a group, as the package does.
func readAsAnotherUser(l *lab.Lab, node *lab.Client) {
	const nobody = 65534
	if os.Geteuid() != 0 || os.Chown(node.Socket, -1, nobody) != nil {
		l.Logf("not root, so no other user reads the socket")
		return
	}
	l.Must(os.Chmod(node.Socket, 0o660))
	as := func(args ...string) lab.Result {
		return l.Exec(append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
			"env", "-i", "DRAINHOLD_SOCKET=" + node.Socket, l.Build("cmd/drainhold")}, args...)...)
	}
	wantTexts(l, "the group's dry run", as("drain", "-dry-run").WantExit(0).Stdout, "only instance")
	wantTexts(l, "the group's report", as("report").WantExit(0).Stdout, "no drain is on record")
}
