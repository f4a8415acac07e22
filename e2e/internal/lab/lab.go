package lab

import (
	"cmp"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

// Options shape a lab. The zero value gives one server and two clients, with Docker where the
// host allows it and raw_exec alone elsewhere.
type Options struct {
	Servers int // default 1
	Clients int // default 2; None for a lab of guests only
	// Combined makes the first client and the first server one agent.
	Combined bool
	// Nomad is the version; by default DRAINHOLD_LAB_NOMAD, or else provision.DefaultNomad.
	Nomad string
	// ACL turns Nomad's ACLs on, and TLS its mutual TLS.
	ACL, TLS bool
	// ServerHCL and ClientHCL are each one more configuration file for those agents.
	ServerHCL, ClientHCL string

	// NeedDocker skips the scenario where Docker cannot run, and NoDocker leaves Docker out.
	NeedDocker, NoDocker bool
	// AllInDocker runs every job's tasks in Docker, whatever driver the job names.
	AllInDocker bool
	// DockerIfPossible goes on without Docker if it is installed but cannot run a container.
	DockerIfPossible bool
	// KeepContainers turns Nomad's removal of exited containers off.
	KeepContainers bool
	// Bridge allows jobs with CNI bridge networking. It implies NeedDocker.
	Bridge bool
	// Podman gives the clients and guests Podman, with Nomad's driver for it.
	Podman bool
	// RootlessPodman has an ordinary user run Nomad and the clients' Podman, on the driver's default socket.
	RootlessPodman bool

	// Consul starts a Consul server, and an agent for each client and guest. The other two imply it.
	Consul, ConsulACL, ConsulTLS bool
	// ConsulACLOnServerOnly is ConsulACL with agents that have no acl block. They check nothing
	// themselves, and pass tokens on to the server.
	ConsulACLOnServerOnly bool

	// Timeout bounds the scenario, from the start of the first program. The default is 10 minutes.
	Timeout time.Duration
}

// None asks for no clients.
const None = -1

// patience bounds each wait. It is generous because tests must pass on a loaded machine.
const patience = 2 * time.Minute

// probeTimeout bounds one try within a wait.
const probeTimeout = 5 * time.Second

// Lab is a running cluster. Its T is the scenario's test.
type Lab struct {
	T
	Servers []*Server
	Clients []*Client
	// Nomad talks to the first server, with the management token.
	Nomad *nomad.Client
	// NomadVersion is the version that runs.
	NomadVersion string
	// Token is Nomad's management token, if ACLs are on.
	Token string
	// Cert is the client certificate for Nomad's API, if TLS is on.
	Cert Cert
	// Docker is shared by the Clients, and nil in a lab without it.
	Docker *Docker
	// Podman is shared by the Clients, and nil in a lab without it.
	Podman *Podman
	// Consul talks to the ConsulServer, with ConsulToken. All are unset in a lab without Consul.
	Consul       *consul.Client
	ConsulServer *ConsulAgent
	ConsulToken  string

	opts                Options
	box                 *sandbox.Inside
	outside             *rpc.Client
	nomadBin, consulBin string
	ca                  *authority
	serverRPC           []string
	consulJoin          string
	nodes               []*Node
	hasLAN              bool
	otherHosts          int
	portsTaken          map[int]bool

	mu   sync.Mutex
	logs []logSource
}

// play runs inside the sandbox. It stops nothing, because the sandbox's end does.
func play(t T, opts Options, scenario func(*Lab)) {
	t.Helper()
	opts.Servers = cmp.Or(opts.Servers, 1)
	opts.Clients = max(cmp.Or(opts.Clients, 2), 0)
	opts.ConsulACL = opts.ConsulACL || opts.ConsulACLOnServerOnly
	opts.Consul = opts.Consul || opts.ConsulACL || opts.ConsulTLS
	opts.NeedDocker = opts.NeedDocker || opts.Bridge
	opts.Timeout = cmp.Or(opts.Timeout, 10*time.Minute)
	l := &Lab{T: t, opts: opts, box: sandbox.Current, outside: rpc.NewClient(sandbox.Current.Link), portsTaken: map[int]bool{}}
	l.Must(l.outside.Call("outside.Report", Progress{Began: true}, nil))

	l.provide()
	timeout := time.AfterFunc(opts.Timeout, func() {
		l.Errorf("the scenario took more than %s", opts.Timeout)
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		l.dumpLogs()
		os.Exit(1)
	})
	defer timeout.Stop()
	defer func() {
		if l.Failed() {
			l.dumpLogs()
		}
	}()
	l.startCluster()
	scenario(l)
}

func (l *Lab) provide() {
	l.Helper()
	if l.opts.NeedDocker {
		l.NeedRoot("Docker", dockerPrograms...)
	}
	if l.opts.Bridge {
		l.NeedRoot("bridge networking", filepath.Join(cniPlugins, "bridge"))
	}
	for _, dir := range []string{"bin", "logs", "shared"} {
		l.Must(os.Mkdir(l.Path(dir), 0o755))
	}
	l.Must(os.Chmod(l.WriteFile(eventFile, ""), 0o666))

	var program provision.Program
	if err := l.outside.Call("outside.Nomad", l.opts.Nomad, &program); err != nil {
		l.Skipf("needs Nomad: %v", err)
	}
	l.nomadBin, l.NomadVersion = program.Path, program.Version
	if l.opts.Consul {
		if err := l.outside.Call("outside.Consul", struct{}{}, &program); err != nil {
			l.Skipf("needs Consul: %v", err)
		}
		l.consulBin = program.Path
	}
	if l.opts.Podman {
		l.providePodman()
	}
	l.Build(labtaskPackage)
}

func (l *Lab) startCluster() {
	l.Helper()
	l.createLAN()
	withDocker := (!l.opts.NoDocker || l.opts.AllInDocker) && l.opts.Clients > 0 && l.lacks(dockerPrograms...) == ""
	if withDocker {
		l.startDocker()
		if l.opts.DockerIfPossible {
			l.dropBrokenDocker()
		}
	}
	if l.opts.Podman && l.opts.Clients > 0 {
		l.startPodman()
	}
	if l.opts.Consul {
		l.startConsulServer()
	}
	l.startNomad()
}

// Skipf ends a scenario that this host cannot run. With CI=true that is a failure.
func (l *Lab) Skipf(format string, args ...any) {
	l.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		l.Fatalf("with CI=true nothing may be skipped, but this scenario %s", reason)
	}
	l.Must(l.outside.Call("outside.Report", Progress{Began: true, Skipped: reason}, nil))
	if _, isProgram := l.T.(*console); isProgram {
		l.Logf("%s", reason)
	}
	l.SkipNow()
}

// NeedRoot skips the scenario unless it runs as root and the programs are installed.
func (l *Lab) NeedRoot(purpose string, programs ...string) {
	l.Helper()
	if lack := l.lacks(programs...); lack != "" {
		l.Skipf("needs %s for %s", lack, purpose)
	}
}

// NeedTaskCgroups is NeedRoot for a scenario in which Nomad must put its tasks in cgroups.
func (l *Lab) NeedTaskCgroups(programs ...string) {
	l.Helper()
	l.NeedRoot("tasks in cgroups", programs...)
	if missing := sandbox.MissingControllers(); len(missing) > 0 {
		l.Skipf("needs the cgroup controllers %s", strings.Join(missing, ", "))
	}
}

// NeedPrograms skips the scenario unless the programs are installed.
func (l *Lab) NeedPrograms(programs ...string) {
	l.Helper()
	if missing := firstMissing(programs); missing != "" {
		l.Skipf("needs %s", missing)
	}
}

func (l *Lab) lacks(programs ...string) string {
	if l.box.Mode != sandbox.Root {
		return "root, with namespaces and cgroups,"
	}
	return firstMissing(programs)
}

func firstMissing(programs []string) string {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return program
		}
	}
	return ""
}

// Must ends the scenario on an error.
func (l *Lab) Must(err error) {
	l.Helper()
	if err != nil {
		l.Fatalf("%v", err)
	}
}

// WantText reports each part that a text lacks.
func WantText(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// Path names a file in the lab's directory. Guests see the folders "bin" and "shared" too.
func (l *Lab) Path(elem ...string) string {
	return filepath.Join(l.box.Dir, filepath.Join(elem...))
}

// WriteFile writes a file in the lab's directory and returns its path.
func (l *Lab) WriteFile(name, content string) string {
	l.Helper()
	path := l.Path(name)
	l.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	l.Must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Eventually waits up to two minutes for a condition.
func (l *Lab) Eventually(what string, holds func() bool) {
	l.Helper()
	l.Within(patience, what, holds)
}

// Within waits up to limit for a condition.
func (l *Lab) Within(limit time.Duration, what string, holds func() bool) {
	l.Helper()
	if !poll(limit, holds) {
		l.Fatalf("waited %s for %s", limit, what)
	}
}

// Retry waits up to two minutes for try to succeed, and otherwise shows its last error.
func (l *Lab) Retry(what string, try func() error) {
	l.Helper()
	var err error
	if !poll(patience, func() bool { err = try(); return err == nil }) {
		l.Fatalf("waited %s for %s: %v", patience, what, err)
	}
}

// Consistently checks that a condition holds for the whole of a period.
func (l *Lab) Consistently(period time.Duration, what string, holds func() bool) {
	l.Helper()
	if poll(period, func() bool { return !holds() }) {
		l.Fatalf("no longer true: %s", what)
	}
}

func poll(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

type logSource struct {
	name string
	read func() string
}

func (l *Lab) addLog(name string, read func() string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logs = append(l.logs, logSource{name, read})
}

const logHeading = "---- "

// dumpLogs shows the end of each log, and saves them whole if DRAINHOLD_LAB_LOGS names a directory.
func (l *Lab) dumpLogs() {
	const tail = 40
	l.addLog("task events", func() string { return readText(l.Path(eventFile)) })
	l.mu.Lock()
	defer l.mu.Unlock()

	saveDir := ""
	if parent := os.Getenv("DRAINHOLD_LAB_LOGS"); parent != "" && os.MkdirAll(parent, 0o755) == nil {
		saveDir, _ = os.MkdirTemp(parent, "lab")
		l.Logf("the whole logs are in %s", saveDir)
	}
	var lastName, lastText string
	for i, source := range l.logs {
		text := strings.TrimSpace(source.read())
		// A wait may have run one command hundreds of times.
		repeated := source.name == lastName && text == lastText
		lastName, lastText = source.name, text
		if text == "" || repeated {
			continue
		}
		lines := strings.Split(text, "\n")
		l.Logf(logHeading+"%s ----\n%s", source.name, strings.Join(lines[max(0, len(lines)-tail):], "\n"))
		if saveDir != "" {
			_ = os.WriteFile(filepath.Join(saveDir, fmt.Sprintf("%02d-%s.log", i, strings.Fields(source.name)[0])), []byte(text), 0o644)
		}
	}
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}
