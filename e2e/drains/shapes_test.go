package drains

import (
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestOneCommandStopsFourAllocationsAndSaysClearLast(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(
			lab.Job{Name: "web", Count: 4, MaxParallel: 2, Register: lab.InNomad},
			lab.Job{Name: "agent", Type: lab.System, Tasks: stopsIn(time.Second)},
		)

		result := node.Drainhold("drain").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		for _, alloc := range allocs {
			if status := l.Alloc(alloc.ID).ClientStatus; status != "complete" {
				t.Errorf("the servers say that %s is %s", alloc.Name, status)
			}
			rest := result.Stdout
			for _, step := range []string{"must leave", "stopping", "stopped", "reported: the servers say complete"} {
				line := alloc.JobID + ".group " + alloc.ID[:8] + ": " + step
				var found bool
				if _, rest, found = strings.Cut(rest, line); !found {
					t.Fatalf("%q is missing or out of order:\n%s", line, result.Stdout)
				}
			}
		}
		services, _, err := l.Nomad.Services().Get("web", nil)
		l.Must(err)
		for _, service := range services {
			if service.NodeID == node.ID {
				t.Errorf("%s is still registered", service.ID)
			}
		}
		if !strings.HasPrefix(result.LastLine(), "clear: 5 allocations") || strings.Count(result.Stdout, "clear:") != 1 {
			t.Errorf("want the verdict once, and last:\n%s", result.Stdout)
		}
	})
}

func TestOneJobNameInThreeNamespacesStopsBeforeTheDeadline(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web"}, lab.Job{Name: "web", Namespace: "blue"}, lab.Job{Name: "web", Namespace: "green"})

		result := node.Drainhold("drain", "-json", "-deadline", "1h").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		story := l.ReadStory(result)
		story.WantNo(drain.KindHarm)
		namespaces := map[string]bool{}
		for _, event := range story.Find(drain.KindConfirmed, "") {
			namespaces[event.Alloc.Namespace] = true
		}
		if len(namespaces) != 3 || story.Verdict.Allocations != 3 {
			t.Errorf("want three allocations in three namespaces:\n%s", story)
		}
		l.Eventually("three replacements", func() bool { return len(l.Events().Node(l.Clients[1].Name).Kind(lab.Started)) == 3 })
	})
}

func TestFinishedBatchJobStaysFinished(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		proxy := node.Proxy()
		batch := node.Place(
			lab.Job{Name: "report", Type: lab.Batch, Tasks: []lab.Task{{Leader: true, FinishAfter: 2 * time.Second}, {}}},
			lab.Job{Name: "web"},
		)[0]
		l.Eventually("the batch job's end", func() bool { return l.Alloc(batch.ID).ClientStatus == "complete" })

		story := l.ReadStory(node.Drainhold("drain", "-json", "-force").WantExit(0))

		node.WantVacated()
		story.WantNo(drain.KindHarm)
		if sent := proxy.Requests("(PUT|POST) .*(report|" + batch.ID + ")"); len(sent) > 0 {
			t.Errorf("requests for the finished job: %v", sent)
		}
		allocs, _, err := l.Nomad.Jobs().Allocations("report", true, nil)
		l.Must(err)
		if len(allocs) != 1 || allocs[0].ClientStatus != "complete" || len(l.Events().Job("report").Kind(lab.Started)) != 2 {
			t.Errorf("the job has %d allocations, and events %v", len(allocs), l.Events().Job("report"))
		}
	})
}

func TestServersKnowOfASlowSystemTaskBeforeTheClientCanExit(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		alloc := node.Place(lab.Job{Name: "agent", Type: lab.System, Tasks: stopsIn(6 * time.Second)})[0]

		result := node.Drainhold("drain").WantExit(0)
		node.Kill()

		if status := l.Alloc(alloc.ID).ClientStatus; status != "complete" {
			t.Errorf("the servers say %s", status)
		}
		node.WantVacated()
		node.WantCleanExits(result)
	})
}

func TestLogShipperOutlivesWhatItShipsFor(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(
			lab.Job{Name: "web", Tasks: []lab.Task{{StopTakes: time.Second}, {Name: "flush", Hook: lab.Poststop, FinishAfter: time.Second}}},
			lab.Job{Name: "proxy", Type: lab.System, Priority: 40, Tasks: stopsIn(time.Second)},
			lab.Job{Name: "shipper", Type: lab.System, Priority: 90},
		)

		// At a deadline Nomad's own drain would stop all three at once.
		result := node.Drainhold("drain", "-json", "-force").WantExit(0)

		node.WantVacated()
		node.WantCleanExits(result)
		l.ReadStory(result).WantNo(drain.KindHarm)
		events := l.Events().Node(node.Name)
		if timeOf(l, events.Job("proxy").Kind(lab.Signalled)).Before(timeOf(l, events.Task("flush").Kind(lab.Exited))) ||
			timeOf(l, events.Job("shipper").Kind(lab.Signalled)).Before(timeOf(l, events.Job("proxy").Kind(lab.Exited))) {
			t.Errorf("want web, proxy and shipper to stop one after another: %v", events)
		}
	})
}

func TestEmptyNodeWithoutDockerIsClear(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		for range 2 {
			story := l.ReadStory(node.Drainhold("drain", "-json").WantExit(0))
			node.WantVacated()
			story.WantNo(drain.KindWarning, drain.KindFound, drain.KindHarm)
		}
	})
}

func TestEachHarmIsNamed(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1}, func(l *lab.Lab) {
		node := l.Clients[0]
		stubborn := []lab.Task{{IgnoreSignals: true, KillTimeout: 4 * time.Second}}
		allocs := node.Place(
			lab.Job{Name: "stubborn", Type: lab.System, Tasks: stubborn},
			lab.Job{Name: "stubborn-process", Type: lab.System, Driver: lab.RawExec, Tasks: stubborn},
			endlessBatch, lab.Job{Name: "homeless"},
		)

		result := node.Drainhold("drain", "-deadline", "2s").WantExit(0)

		node.WantVacated()
		for i, harm := range []string{
			"task task was killed", "task task was killed", "the batch job was cut short", "it was stopped with no replacement placed: no eligible node",
		} {
			lab.WantText(l, result.Stdout, "\nharm: "+allocs[i].JobID+".group "+allocs[i].ID[:8]+": "+harm)
		}
		lab.WantText(l, result.LastLine(), "clear: 4 allocations", "4 harms")
		events := l.Events()
		if len(events.Kind(lab.Signalled)) != 4 || len(events.Kind(lab.Exited)) != 2 || len(events.Kind(lab.Started)) != 4 {
			t.Errorf("want four tasks signalled, two killed and none replaced: %v", events)
		}
	})
}
