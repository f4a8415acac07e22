// Package proofs holds the scenarios in which "clear" is easy to get wrong: nodes that look empty
// and are not, and empty nodes that are hard to confirm.
package proofs

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	// ample is the timeout of a drain that should end clear, and scant of one that should not.
	ample = "40s"
	scant = "8s"

	// patientServers keep a frozen client's allocations from being lost.
	patientServers = `server { heartbeat_grace = "10m" }`
)

// oneNode is the cheapest lab: nothing can move, and tasks are plain processes.
var oneNode = lab.Options{Clients: 1, NoDocker: true}

// brisk is a task that takes little of a short timeout's budget.
var brisk = []lab.Task{{KillTimeout: time.Second}}

func startDrain(node *lab.Client, timeout string, flags ...string) *lab.Process {
	return node.StartDrainhold(append([]string{"drain", "-json", "-timeout", timeout}, flags...)...)
}

// awaitClear ends the scenario unless the drain ends clear.
func awaitClear(l *lab.Lab, running *lab.Process) lab.Story {
	l.Helper()
	result := running.Wait()
	story := l.ReadStory(result)
	if result.ExitCode != 0 || !story.Verdict.Clear {
		l.Fatalf("want clear, got exit %d with %+v outstanding:\n%s", result.ExitCode, story.Verdict.Outstanding, story)
	}
	return story
}

// awaitHeldBy ends the scenario unless the drain runs out of time on this source's answer, which it returns.
func awaitHeldBy(l *lab.Lab, running *lab.Process, source string, answer drain.Answer) drain.Outstanding {
	l.Helper()
	result := running.Wait()
	story := l.ReadStory(result)
	items := story.Verdict.Outstanding
	i := slices.IndexFunc(items, func(item drain.Outstanding) bool { return item.Source == source && item.State == answer })
	if result.ExitCode != 1 || i < 0 {
		l.Fatalf("want %s: %s, got exit %d with %+v outstanding:\n%s", answer, source, result.ExitCode, items, story)
	}
	lab.WantText(l, story.Events[len(story.Events)-1].Message, string(answer)+": "+source)
	return items[i]
}

func startAgent(node *lab.Client) *lab.Process {
	agent := node.StartDrainhold("agent")
	agent.WaitLine("is in service")
	return agent
}

func restartAgent(agent *lab.Process) {
	agent.Restart()
	agent.WaitLine("the agent has started")
}

// status is the part of `status -json` that says whether the node is clear.
type status struct {
	Clear       *bool
	Allocations []drain.Ref
	Outstanding []drain.Outstanding
}

func readStatus(l *lab.Lab, node *lab.Client) (s status) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(node.Drainhold("status", "-json").Stdout), &s))
	return s
}

// awaitKnown waits until the agent has seen the allocations.
func awaitKnown(l *lab.Lab, node *lab.Client, allocs ...*nomad.Allocation) {
	l.Helper()
	for _, alloc := range allocs {
		l.Eventually("the agent to see "+alloc.Name, func() bool {
			return slices.ContainsFunc(readStatus(l, node).Allocations, func(ref drain.Ref) bool { return ref.ID == alloc.ID })
		})
	}
}

func register(l *lab.Lab, spec *nomad.Job) {
	l.Helper()
	_, _, err := l.Nomad.Jobs().Register(spec, nil)
	l.Must(err)
}

func purge(l *lab.Lab, job string) {
	l.Helper()
	_, _, err := l.Nomad.Jobs().Deregister(job, true, nil)
	l.Must(err)
}

// collect runs `nomad system gc` until the servers have dropped the allocation. Newer
// versions drop those of a purged job at once, running or not.
func collect(l *lab.Lab, node *lab.Client, alloc *nomad.Allocation) {
	l.Helper()
	l.Eventually("the servers to collect "+alloc.Name, func() bool {
		l.Must(l.Nomad.System().GarbageCollect())
		return !slices.ContainsFunc(node.Allocs(), func(a *nomad.Allocation) bool { return a.ID == alloc.ID })
	})
}

func setEligible(l *lab.Lab, node *lab.Client, eligible bool) {
	l.Helper()
	_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, eligible, nil)
	l.Must(err)
}

func taskState(l *lab.Lab, alloc *nomad.Allocation, task string) string {
	l.Helper()
	if state := l.Alloc(alloc.ID).TaskStates[task]; state != nil {
		return state.State
	}
	return ""
}

// download is an artifact that keeps its task pending until finish is called.
type download struct {
	artifacts []*nomad.TaskArtifact
	begun     atomic.Bool
	finish    func()
}

func newDownload() *download {
	finished := make(chan struct{})
	d := &download{finish: sync.OnceFunc(func() { close(finished) })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		d.begun.Store(true)
		<-finished
		_, _ = io.WriteString(w, "content")
	}))
	d.artifacts = []*nomad.TaskArtifact{{GetterSource: new(server.URL + "/file")}}
	return d
}
