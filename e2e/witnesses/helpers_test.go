package witnesses

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	// patientServers keep a frozen or cut-off client's allocations from being lost.
	patientServers = `server { heartbeat_grace = "10m" }`
	// patientClients let a task take as long to stop as its scenario needs.
	patientClients = `client { max_kill_timeout = "10m" }`
)

// stubborn is a task that stops only through signalTask.
var stubborn = []lab.Task{{IgnoreSignals: true, KillTimeout: 10 * time.Minute}}

// brisk is a task that takes little of a short timeout's budget.
var brisk = []lab.Task{{KillTimeout: time.Second}}

// taskPIDs finds an allocation's labtask processes, in containers too.
func taskPIDs(allocID string) (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		program, _ := os.Readlink(dir + "/exe")
		environ, _ := os.ReadFile(dir + "/environ")
		if filepath.Base(program) == "labtask" && slices.Contains(strings.Split(string(environ), "\x00"), "NOMAD_ALLOC_ID="+allocID) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

func signalTask(l *lab.Lab, allocID string, signal syscall.Signal) {
	l.Helper()
	pids := taskPIDs(allocID)
	if len(pids) != 1 {
		l.Fatalf("allocation %s has the processes %v, want one", allocID, pids)
	}
	l.Must(syscall.Kill(pids[0], signal))
}

func stopJob(l *lab.Lab, name string) {
	l.Helper()
	_, _, err := l.Nomad.Jobs().Deregister(name, false, nil)
	l.Must(err)
}

func setEligible(l *lab.Lab, node *lab.Client, eligible bool) {
	l.Helper()
	_, err := l.Nomad.Nodes().ToggleEligibility(node.ID, eligible, nil)
	l.Must(err)
}

func onePerNode(job *nomad.Job) {
	job.Constrain(nomad.NewConstraint("", nomad.ConstraintDistinctHosts, "true"))
}

func migrateDisk(job *nomad.Job) {
	job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(100), Sticky: new(true), Migrate: new(true)}
}

// replacementOf waits until the servers have placed an allocation's replacement.
func replacementOf(l *lab.Lab, id string) (next string) {
	l.Helper()
	l.Eventually("a replacement", func() bool { next = l.Alloc(id).NextAllocation; return next != "" })
	return next
}

// registeredNodes gives the node of each instance of a service in Nomad's registry.
func registeredNodes(l *lab.Lab, service string) (nodeIDs []string) {
	l.Helper()
	entries, _, err := l.Nomad.Services().Get(service, nil)
	l.Must(err)
	for _, entry := range entries {
		nodeIDs = append(nodeIDs, entry.NodeID)
	}
	return nodeIDs
}

func wantSaid(l *lab.Lab, output string, texts ...string) {
	l.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			l.Errorf("drainhold did not say %q in:\n%s", text, output)
		}
	}
}

func wantUnsaid(l *lab.Lab, output, text string) {
	l.Helper()
	if strings.Contains(output, text) {
		l.Errorf("drainhold said %q in:\n%s", text, output)
	}
}

// wantHeld checks that a drain whose allocation has stopped goes on holding the node.
func wantHeld(l *lab.Lab, drain *lab.Process, allocID string, period time.Duration) {
	l.Helper()
	drain.WaitLine(allocID[:8] + ": stopped")
	l.Consistently(period, "the drain holds the node", drain.Running)
}

// wantClear ends the scenario unless a drain said clear, and shows its timeline under -v.
func wantClear(l *lab.Lab, result lab.Result) lab.Result {
	l.Helper()
	result.WantExit(0)
	l.Logf("%s", result.Stdout)
	if !strings.HasPrefix(result.LastLine(), "clear: ") {
		l.Fatalf("the verdict is %q", result.LastLine())
	}
	return result
}

// wantUnknown ends the scenario unless a drain's verdict names just these sources as unknown.
func wantUnknown(l *lab.Lab, result lab.Result, sources string) lab.Result {
	l.Helper()
	result.WantExit(1)
	l.Logf("%s", result.Stdout)
	if verdict := result.LastLine(); !slices.Contains(strings.Split(verdict, "; "), "unknown: "+sources) || strings.Contains(verdict, "left: ") {
		l.Fatalf("the verdict is %q, want only %s unknown", verdict, sources)
	}
	return result
}
