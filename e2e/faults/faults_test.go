package faults

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

type fault struct {
	name string
	// prepare runs before the drain.
	prepare func(*rig)
	// cause brings the fault about, and returns what ends it.
	cause func(*rig) (mend func())
	// lasts keeps the fault until the verdict, and stalls says that this may then be a timeout.
	lasts, stalls bool
	// blinds is set if no drain can be confirmed during the fault.
	blinds bool
	// silences lists what the observer cannot ask during the fault.
	silences        []observer.Source
	killsContainers bool
	// warns is the code of an event that the fault must cause, if it comes early enough.
	warns string
}

// program is one that can be killed, frozen and restarted.
type program struct {
	name     string
	process  func(*rig) *lab.Process
	silences []observer.Source
}

var (
	// The observer finds a node's containers by the servers' list.
	server      = program{"server", func(r *rig) *lab.Process { return r.Servers[0].Process }, []observer.Source{observer.Nomad, observer.Docker}}
	client      = program{"client", func(r *rig) *lab.Process { return r.node.Process }, nil}
	dockerd     = program{"docker", func(r *rig) *lab.Process { return r.Docker.Process }, []observer.Source{observer.Docker}}
	consulAgent = program{"consul", func(r *rig) *lab.Process { return r.node.Consul.Process }, []observer.Source{observer.Consul}}
	agent       = program{"drainhold", func(r *rig) *lab.Process { return r.agent }, nil}
)

func (p program) fault(verb string, cause func(*lab.Process) (mend func())) fault {
	return fault{
		name: verb + " " + p.name, cause: func(r *rig) func() { return cause(p.process(r)) },
		silences: p.silences, blinds: p.name != agent.name, killsContainers: p.name == dockerd.name,
	}
}

func (p program) kill() fault {
	return p.fault("kill", func(process *lab.Process) func() {
		process.Kill()
		return process.Start
	})
}

func (p program) freeze() fault {
	f := p.fault("freeze", func(process *lab.Process) func() {
		process.Freeze()
		return process.Thaw
	})
	f.lasts, f.stalls, f.killsContainers = true, true, false
	return f
}

func (p program) restart() fault {
	f := p.fault("restart", func(process *lab.Process) func() {
		process.Restart()
		return func() {}
	})
	f.blinds = false
	return f
}

func (p program) faults() []fault { return []fault{p.kill(), p.freeze(), p.restart()} }

var election = fault{name: "kill the leader", cause: func(r *rig) func() {
	leader := r.Leader()
	leader.Kill()
	return leader.Start
}, lasts: true}

func badAPI(name, pattern string, reply lab.Fault) fault {
	return fault{name: name, blinds: true, cause: func(r *rig) func() {
		r.apiFault.Store(&apiFault{regexp.MustCompile(pattern), reply})
		return func() { r.apiFault.Store(nil) }
	}}
}

// emptyList leaves the node readable, so that only the lists lie, and the single reads that stand in for a heavy one.
func emptyList(body string, withIndex bool) fault {
	const lists = `GET /v1/(node/.*/allocations|services|service/.*|allocations|allocation/.*)$`
	if !withIndex {
		return badAPI("reply "+body, lists, lab.Reply(http.StatusOK, body))
	}
	return badAPI("reply "+body+" with an index", lists, lab.Rewrite(func(http.Header, []byte) []byte { return []byte(body) }))
}

var (
	forbidden   = badAPI("reply 403", "", lab.Reply(http.StatusForbidden, "Permission denied"))
	tooMany     = badAPI("reply 429", "", lab.Reply(http.StatusTooManyRequests, "Your IP is issuing too many concurrent connections"))
	serverError = badAPI("reply 500", "", lab.Reply(http.StatusInternalServerError, "rpc error: No cluster leader"))
	noBody      = badAPI("reply nothing", "", lab.Reply(http.StatusOK, ""))
)

// newDisk gives the agent a small file system, mounted with the given flags. The
// journal on it is new, and so has no spare pages that would outlast a full disk.
func (r *rig) newDisk(flags uintptr) {
	r.agent.Stop()
	r.Must(syscall.Mount("tmpfs", r.node.StateDir, "tmpfs", flags, "size=8m,mode=700"))
	r.webhook = observer.NewWebhook(r.Lab, "127.0.0.1")
	r.node.Configure(r.webhook.HCL())
	r.agent.Start()
	r.agent.WaitLine("the agent has started")
}

var fullDisk = fault{name: "fill the disk", prepare: func(r *rig) { r.newDisk(0) }, cause: func(r *rig) func() {
	filler := filepath.Join(r.node.StateDir, "filler")
	if err := os.WriteFile(filler, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		r.Fatalf("the disk did not fill up: %v", err)
	}
	return func() { r.Must(os.Remove(filler)) }
}, lasts: true, warns: "journal"}

// A file system cannot be made read-only under a process that writes to it.
var readOnlyDisk = fault{name: "read-only disk", cause: func(r *rig) func() {
	r.newDisk(syscall.MS_RDONLY)
	return func() { r.Must(syscall.Mount("", r.node.StateDir, "", syscall.MS_REMOUNT, "")) }
}, lasts: true, warns: "journal"}
