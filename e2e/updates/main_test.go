// Package updates checks that no event or change of state is dropped on its way
// to a follower, to the node's metadata or to a webhook.
package updates

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// plain is a lab whose tasks are bare processes.
var plain = lab.Options{NoDocker: true}

func slowJob(name string, stopTakes time.Duration) lab.Job {
	return lab.Job{Name: name, Tasks: []lab.Task{{StopTakes: stopTakes}}}
}

func startAgent(node *lab.Client) *lab.Process {
	agent := node.StartDrainhold("agent")
	agent.WaitLine("the agent has started")
	return agent
}

// stubbornJob keeps a drain open until killTask.
func stubbornJob(name string) lab.Job {
	return lab.Job{Name: name, Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 30 * time.Second}}}
}

func killTask(l *lab.Lab, allocID string) {
	l.Helper()
	environs, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environs {
		if environ, _ := os.ReadFile(path); bytes.Contains(environ, []byte("NOMAD_ALLOC_ID="+allocID)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			l.Must(err)
			l.Must(syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
	l.Fatalf("no process belongs to %s", allocID)
}
