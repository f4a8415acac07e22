package limits

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func plan(l *lab.Lab, node *lab.Client, flags ...string) map[string]drain.PlannedAlloc {
	l.Helper()
	var preview drain.Preview
	l.Must(json.Unmarshal([]byte(node.Drainhold(append([]string{"drain", "-dry-run", "-json"}, flags...)...).WantExit(0).Stdout), &preview))
	byJob := map[string]drain.PlannedAlloc{}
	for _, alloc := range preview.Stages[0].Allocs {
		if alloc.LatestStart == nil {
			l.Fatalf("the dry run gives %s no latest start", alloc.Ref)
		}
		byJob[alloc.Job] = alloc
	}
	return byJob
}

func TestSlowGroupsStartEarlyAndTheOthersKeepTheirPace(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ClientHCL: `client { max_kill_timeout = "5m" }`}, func(l *lab.Lab) {
		const minHealthy = time.Second
		node := l.Clients[0]
		node.Place(
			lab.Job{Name: "db", Count: 2, MinHealthy: time.Minute, Tasks: []lab.Task{{StopTakes: time.Second, KillTimeout: 2 * time.Minute}}},
			lab.Job{Name: "proxy", Register: lab.InNomad, ShutdownDelay: 5 * time.Minute, Tasks: []lab.Task{{KillTimeout: 2 * time.Minute}}},
			lab.Job{Name: "web", Count: 2, MinHealthy: minHealthy},
			lab.Job{Name: "logs", Type: lab.System, Tasks: []lab.Task{{KillTimeout: 2 * time.Minute}}})

		// A third of the timeout is the system job's, and web's own stop takes 11 s with its margin.
		planned := plan(l, node, "-timeout", "90s")
		if db, web := *planned["db"].LatestStart, *planned["web"].LatestStart; db != 0 || web != 49 || planned["proxy"].Delay != 0 {
			t.Errorf("the dry run starts db by %v s and web by %v s, and gives proxy a delay of %v s", db, web, planned["proxy"].Delay)
		}

		result := node.Drainhold("drain", "-json", "-timeout", "90s").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		story := l.ReadStory(result)
		story.Want(drain.KindHarm, "delay_cut")
		web := signalledAt(l, node.Node, "web")
		if replacement := l.Events().Node(l.Clients[1].Name).Job("web").Kind(lab.Started)[0]; web[1].Sub(l.LaunchedAt(replacement)) < minHealthy/2 {
			t.Errorf("web's second instance was stopped before the first one's replacement was healthy:\n%s", story)
		}
		if slices.ContainsFunc(story.Find(drain.KindRequest, "stop"), func(e drain.Event) bool { return e.Alloc.Job == "web" }) {
			t.Errorf("web was not left to Nomad's drainer:\n%s", story)
		}
		if logs := signalledAt(l, node.Node, "logs"); logs[0].Before(web[1]) {
			t.Errorf("the system job was stopped before the workloads:\n%s", story)
		}
	})
}
