package proofs

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// opinions is what each of drainhold's outlets says of the node.
type opinions struct{ Check, Status, Metric, Meta string }

var (
	allClear = opinions{Check: "0", Status: "true", Metric: "0", Meta: "clear"}
	notClear = opinions{Check: "2", Status: "false", Metric: "2", Meta: "not_clear"}

	drainedMetric = regexp.MustCompile(`(?m)^drainhold_check_status\{check="drained"\} (\d+)$`)
)

func readOpinions(l *lab.Lab, node *lab.Client) (o opinions) {
	l.Helper()
	o.Check = fmt.Sprint(node.Drainhold("check", "drained").ExitCode)
	if isClear := readStatus(l, node).Clear; isClear != nil {
		o.Status = fmt.Sprint(*isClear)
	}
	if response, err := http.Get("http://" + node.HTTPAddr + "/metrics"); err == nil {
		defer response.Body.Close()
		scrape, _ := io.ReadAll(response.Body)
		if match := drainedMetric.FindSubmatch(scrape); match != nil {
			o.Metric = string(match[1])
		}
	}
	// The client has the metadata some seconds before the servers do.
	meta, err := node.API.Nodes().Meta().Read(node.ID, nil)
	l.Must(err)
	o.Meta = meta.Meta["unique.drainhold.state"]
	return o
}

func awaitOpinions(l *lab.Lab, node *lab.Client, want opinions) {
	l.Helper()
	l.Retry(fmt.Sprintf("all to say %+v", want), func() error {
		got := readOpinions(l, node)
		if want == notClear && (got.Check == allClear.Check || got.Status == allClear.Status || got.Metric == allClear.Metric || got.Meta == allClear.Meta) {
			l.Fatalf("the node is not clear, but is called so: %+v", got)
		}
		if got != want {
			return fmt.Errorf("they say %+v", got)
		}
		return nil
	})
}

func TestEveryOutletSaysNotClearUntilTheAwaitedReplacementIsHealthy(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		node.Place(lab.Job{Name: "web", Tasks: brisk})
		setEligible(l, other, false)
		agent := startAgent(node)
		wantNotClear := func() {
			l.Helper()
			awaitOpinions(l, node, notClear)
			l.Consistently(3*time.Second, "all say not clear", func() bool { return readOpinions(l, node) == notClear })
		}

		awaitHeldBy(l, startDrain(node, scant, "-force", "-wait-replacements"), "replacements", drain.Left)
		node.WantVacated()
		wantNotClear()
		restartAgent(agent)
		wantNotClear()

		setEligible(l, other, true)
		awaitOpinions(l, node, allClear)
		if live := other.LiveAllocs(); len(live) != 1 || !isHealthy(live[0]) {
			l.Errorf("the node is called clear, but %s has no healthy replacement", other.Name)
		}
	})
}

func isHealthy(alloc *nomad.Allocation) bool {
	status := alloc.DeploymentStatus
	return status != nil && status.Healthy != nil && *status.Healthy
}

// deployBadly replaces the job's allocation on a node with one that does not get healthy in time.
func deployBadly(l *lab.Lab, job lab.Job, on *lab.Client) {
	l.Helper()
	l.Eventually("a healthy replacement", func() bool { live := on.LiveAllocs(); return len(live) == 1 && isHealthy(live[0]) })
	spec := l.Spec(job)
	spec.Constrain(nomad.NewConstraint("${node.unique.name}", "=", on.Name))
	spec.TaskGroups[0].Update.MinHealthyTime = new(4 * time.Minute)
	spec.TaskGroups[0].Tasks[0].SetMeta("version", "2")
	register(l, spec)
	l.Eventually("the bad version alone to run", func() bool {
		live := on.LiveAllocs()
		return len(live) == 1 && *live[0].Job.Version == 1 && live[0].ClientStatus == nomad.AllocClientStatusRunning
	})
}

func TestDrainAwaitsAndCountsOnlyWhatItMoved(t *testing.T) {
	t.Parallel()
	for name, resumed := range map[string]bool{"after a resume": true, "with no resume": false} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
				node, old := l.Clients[0], lab.Job{Name: "old", Tasks: brisk}
				node.Place(old)
				awaitClear(l, startDrain(node, ample, "-force"))
				deployBadly(l, old, l.Clients[1])
				var moved []*nomad.Allocation
				if resumed {
					node.Drainhold("resume").WantExit(0)
					moved = node.Place(lab.Job{Name: "new", Tasks: brisk})
				}

				story := awaitClear(l, startDrain(node, ample, "-force", "-wait-replacements"))

				node.WantVacated()
				if story.Verdict.Allocations != len(moved) {
					l.Errorf("the verdict counts %d allocations, want %d:\n%s", story.Verdict.Allocations, len(moved), story)
				}
				for _, alloc := range moved {
					if next := l.Alloc(alloc.ID).NextAllocation; next == "" || !isHealthy(l.Alloc(next)) {
						l.Errorf("%s has no healthy replacement", alloc.Name)
					}
				}
			})
		})
	}
}
