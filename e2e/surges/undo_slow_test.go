//go:build slow

package surges

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var slowly = watchedFor(4 * time.Second)

func TestACancelledDrainPutsTheCountBack(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		place(l, node.Node, service("web", slowly))
		caller, before := l.Call("default", "web"), node.LiveAllocs()[0]
		// No service runs, so the command's own agent has to do it.
		command := node.StartDrainhold("drain")
		awaitCount(l, "web", 2)
		_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, true, nil)
		l.Must(err)
		lab.WantText(l, command.Wait().WantExit(1).Stdout, "eligible again")
		wantJob(l, "web", 1, 2)
		awaitDeployment(l, "web", nomad.DeploymentStatusSuccessful)
		startAgent(l.Clients[1])
		awaitEnd(l, "web")
		wantNoMiss(l, caller, 1)
		if l.Alloc(before.ID).DesiredStatus != nomad.AllocDesiredStatusRun {
			l.Errorf("the instance that was there has been stopped")
		}
	})
}

func TestResumeCallsASurgeOff(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		place(l, node.Node, service("web", slowly))
		startAgent(node)
		node.Drainhold("drain", "-detach").WantExit(0)
		awaitCount(l, "web", 2)
		node.Drainhold("resume").WantExit(0)
		awaitEnd(l, "web")
		if wantJob(l, "web", 1, 2); !node.Eligible() || len(l.Events().Node(node.Name).Kind(lab.Signalled)) > 0 {
			l.Errorf("want the node in service with its instance, got %s and %v", node.Standing(), l.Events())
		}
	})
}

func TestAnExtraInstanceThatNeverStartsHoldsNoDrainPastItsDeadline(t *testing.T) {
	run(t, lab.Options{ServerHCL: "server {\n heartbeat_grace = \"5m\"\n}\n"}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		place(l, node.Node, service("web"))
		startAgent(node)
		other.Freeze()
		story := l.ReadStory(node.Drainhold("drain", "-json", "-deadline", "10s").WantExit(0))
		story.Want(drain.KindWarning, "surge_skipped", "no extra instance was healthy")
		story.Want(drain.KindHarm, "downtime", "the service is down")
		story.Want(drain.KindWarning, "surge_open")
		node.WantVacated()
		other.Thaw()
		awaitEnd(l, "web")
		wantJob(l, "web", 1, 2)
	})
}

func TestASurgeGoesOnAfterACrash(t *testing.T) {
	run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		place(l, node.Node, service("web", slowly))
		caller, agent := l.Call("default", "web"), startAgent(node)
		node.Drainhold("drain", "-detach").WantExit(0)
		awaitCount(l, "web", 2)
		agent.Kill()
		node.StartDrainhold("agent").WaitLine("its count is back at 1")
		awaitEnd(l, "web")
		wantJob(l, "web", 1, 2)
		wantNoMiss(l, caller, 3)
	})
}

func TestAnotherNodeUndoesTheSurgeOfOneThatNeverReturns(t *testing.T) {
	run(t, lab.Options{ServerHCL: "server {\n heartbeat_grace = \"3s\"\n min_heartbeat_ttl = \"3s\"\n}\n"}, func(l *lab.Lab) {
		node := l.Clients[0]
		place(l, node.Node, service("web", slowly))
		command := node.StartDrainhold("drain")
		awaitCount(l, "web", 2)
		command.Kill()
		node.Kill()
		l.Eventually("the node to be down", func() bool { return node.Info().Status == nomad.NodeStatusDown })
		wantJob(l, "web", 2, 1)
		l.Clients[1].StartDrainhold("agent").WaitLine("its count is back at 1")
		awaitEnd(l, "web")
		wantJob(l, "web", 1, 2)
	})
}

func TestTwoNodesSurgeOneJobInTurn(t *testing.T) {
	run(t, lab.Options{Clients: 3}, func(l *lab.Lab) {
		job := service("web", func(job *nomad.Job) {
			job.TaskGroups[0].Spreads = []*nomad.Spread{{Attribute: "${node.unique.id}", Weight: new(int8(100))}}
		})
		job.Count = 2
		_, err := l.Nomad.Nodes().ToggleEligibility(l.Clients[2].ID, false, nil)
		l.Must(err)
		l.Submit(job)
		awaitDeployment(l, "web", nomad.DeploymentStatusSuccessful)
		_, err = l.Nomad.Nodes().ToggleEligibility(l.Clients[2].ID, true, nil)
		l.Must(err)
		caller := l.Call("default", "web")
		for _, command := range []*lab.Process{l.Clients[0].StartDrainhold("drain", "-json"), l.Clients[1].StartDrainhold("drain", "-json")} {
			story := l.ReadStory(command.Wait().WantExit(0))
			story.Want(drain.KindNotice, "surge_ready")
			story.WantNo(drain.KindHarm, drain.KindWarning)
		}
		wantJob(l, "web", 2, 4)
		wantNoMiss(l, caller, 4)
	})
}

func TestSomeonesChangeIsNeverOverwritten(t *testing.T) {
	scale := func(group string, count int) func(*lab.Lab) {
		return func(l *lab.Lab) {
			l.Retry("scaling", func() error {
				_, _, err := l.Nomad.Jobs().Scale("web", group, &count, "autoscaler", false, map[string]any{"load": 0.9}, nil)
				return err
			})
		}
	}
	deploy := func(count int, edit func(*nomad.TaskGroup)) func(*lab.Lab) {
		return func(l *lab.Lab) {
			job := jobOf(l, "web")
			job.TaskGroups[0].Count, job.TaskGroups[0].Tasks[0].Env["RELEASE"] = &count, "2"
			edit(job.TaskGroups[0])
			_, _, err := l.Nomad.Jobs().Register(job, nil)
			l.Must(err)
		}
	}
	neverHealthy := func(g *nomad.TaskGroup) {
		g.Tasks[0].Config["command"], g.Tasks[0].RestartPolicy = "/nonexistent", &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
		g.Update.ProgressDeadline = new(time.Duration(0))
	}
	for name, c := range map[string]struct {
		change func(*lab.Lab)
		want   int
	}{
		"scaled further":        {scale("group", 3), 3},
		"scaled to the same":    {scale("group", 2), 2},
		"another group scaled":  {scale("other", 1), 1},
		"deployed with two":     {deploy(2, func(*nomad.TaskGroup) {}), 2},
		"deployed and reverted": {deploy(1, neverHealthy), 1},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, lab.Options{}, func(l *lab.Lab) {
				node := l.Clients[0]
				// The replacement's long trial keeps the count up while the job is changed.
				job := service("web", func(job *nomad.Job) {
					other := l.Spec(lab.Job{Name: "other"}).TaskGroups[0]
					other.Name, other.Count, job.TaskGroups[0].Update.AutoRevert = new("other"), new(0), new(true)
					job.AddTaskGroup(other)
				})
				job.MinHealthy = 8 * time.Second
				place(l, node.Node, job)
				agent := startAgent(node)
				command := node.StartDrainhold("drain")
				command.WaitLine(": stopping")
				agent.Freeze()
				c.change(l)
				agent.Thaw()
				command.Wait().WantExit(0)
				awaitEnd(l, "web")
				if got := countOf(l, "web"); got != c.want {
					l.Errorf("the count is %d, want %d:\n%s", got, c.want, agent.Stderr())
				}
				l.Logf("version %d\n%s", *jobOf(l, "web").Version, command.Stdout())
			})
		})
	}
}

func TestOldServersAndShortDrainsDoWithout(t *testing.T) {
	for version, c := range map[string]struct{ flag, reason string }{
		"1.7.7": {"-deadline=1m", "before 1.8.2"}, "1.9.7": {"-force", "there is no time"}, "1.11.3": {"-deadline=1s", "there is no time"},
	} {
		t.Run(version, func(t *testing.T) {
			run(t, lab.Options{Nomad: version}, func(l *lab.Lab) {
				node := l.Clients[0]
				place(l, node.Node, service("web"))
				lab.WantText(l, dryRun(node, c.flag), c.reason)
				l.ReadStory(node.Drainhold("drain", "-json", c.flag).WantExit(0)).Want(drain.KindHarm, "downtime", "the service is down")
				wantJob(l, "web", 1, 0)
			})
		})
	}
}
