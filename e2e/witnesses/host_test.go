package witnesses

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestBridgeModeJobLeavesNoPauseContainer(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, Bridge: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Bridge: true}, lab.Job{Name: "proxy", Type: lab.System, Bridge: true})
		pauses := slices.DeleteFunc(node.Containers(), func(c docker.APIContainers) bool { return !strings.HasPrefix(c.Names[0], "/nomad_init_") })
		if len(pauses) != 2 {
			l.Fatalf("the pause containers are %+v", pauses)
		}

		result := node.Drainhold("drain", "-deadline", "1m")
		left := node.Containers()
		wantClear(l, result)
		if len(left) > 0 {
			l.Errorf("these containers are left: %+v", left)
		}
	})
}

// A client that has lost its state never stops the tasks that it had started.
func TestForgottenTasksDaemonIsEndedAndBystandersAreNot(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		l.NeedTaskCgroups("setsid")
		if hostHasCgroupV1() && !l.NomadAtLeast("1.7") {
			l.Skipf("on cgroup v1, Nomad names its cgroups only from 1.7")
		}
		node, labtask := l.Clients[0], l.Path("bin", "labtask")
		task := labtask + " -events=" + l.Path("shared", "events")
		forker := func(name string) lab.Job {
			return lab.Job{Name: name, Edit: func(job *nomad.Job) {
				job.TaskGroups[0].Tasks[0].SetConfig("command", "/bin/sh").
					SetConfig("args", []string{"-c", "setsid --fork " + task + " -ignore-signals; exec " + task})
			}}
		}
		ours, theirs := node.Place(forker("ours"))[0], l.Clients[1].Place(forker("theirs"))[0]
		l.Eventually("the daemons to start", func() bool { return len(l.Events().Kind(lab.Started)) == 4 })
		bystander := l.Start(labtask)

		node.Kill()
		l.Must(os.Remove(filepath.Join(node.DataDir, "client", "state.db")))
		_, _, err := l.Nomad.Nodes().Purge(node.ID, nil)
		l.Must(err)
		l.Eventually("the allocation to be lost", func() bool { return l.Alloc(ours.ID).ClientStatus == nomad.AllocClientStatusLost })
		node.Start()
		node.WaitReady()
		l.Consistently(time.Second, "Nomad leaves the task running", func() bool { return len(taskPIDs(ours.ID)) == 2 })

		result := wantClear(l, node.Drainhold("drain", "-deadline", "1m"))
		wantSaid(l, result.Stdout, `clearing a leftover: task "task" has 2 processes running`)
		wantUnsaid(l, result.Stdout, "rests on Nomad's word")
		if left, events := taskPIDs(ours.ID), l.Events().Alloc(ours.ID); len(left) > 0 || len(events.Kind(lab.Signalled)) != 2 || len(events.Kind(lab.Exited)) != 1 {
			l.Errorf("want both signalled and the daemon killed, but %v run and they recorded %+v", left, events)
		}
		if len(taskPIDs(theirs.ID)) != 2 || len(l.Events().Job("theirs").Kind(lab.Signalled)) > 0 || !bystander.Running() {
			l.Errorf("a bystander was signalled: %+v", l.Events())
		}
	})
}
