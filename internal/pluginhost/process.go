package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/internal/api"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

const (
	searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// pipeWait is how long a dead plugin's output is read. A child that left
	// the process group could keep the pipes open for ever.
	pipeWait = 500 * time.Millisecond
)

// process is go-plugin's runner for one plugin process. The stock one sees no
// exit while a child holds a pipe, and kills no children.
type process struct {
	cmd       *exec.Cmd
	output    *output
	socketDir string
	stdout    *os.File
	lifeline  *os.File
	exited    chan struct{}

	mu sync.Mutex
	// group is the process group while it is safe to signal, and otherwise zero.
	group  int
	killed bool
}

func newProcess(config Config, log hclog.Logger) *process {
	p := &process{cmd: exec.Command(config.Path, config.Args...), output: &output{log: log}, exited: make(chan struct{})}
	p.cmd.Dir = "/"
	p.cmd.Stderr = p.output.stream()
	p.cmd.WaitDelay = pipeWait
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return p
}

func (p *process) prepare(handshakeEnv []string, socketDir string) {
	p.cmd.Env, p.socketDir = append(handshakeEnv, searchPath), socketDir
}

func (p *process) Start(context.Context) error {
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.launch()
		started <- err
		if err == nil {
			p.reap()
		}
	}()
	return <-started
}

func (p *process) launch() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed {
		return errClosed
	}
	var stdout, lifeline *os.File
	var err error
	if p.stdout, stdout, err = os.Pipe(); err != nil {
		return err
	}
	defer stdout.Close()
	if lifeline, p.lifeline, err = os.Pipe(); err != nil {
		return err
	}
	defer lifeline.Close()
	p.cmd.Stdout, p.cmd.ExtraFiles = stdout, []*os.File{lifeline}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	p.group = p.cmd.Process.Pid
	if err := killOnHangup(lifeline, p.group); err != nil {
		p.output.log.Warn("the plugin's children could outlive the agent", "error", err)
	}
	return nil
}

// killOnHangup has the kernel kill a process group when the writing end of a
// pipe closes, as it does however the agent dies. This reaches what Pdeathsig
// does not: the plugin's children, or the plugin behind a wrapper script.
func killOnHangup(pipe *os.File, group int) error {
	_, ownerErr := unix.FcntlInt(pipe.Fd(), unix.F_SETOWN, -group)
	_, signalErr := unix.FcntlInt(pipe.Fd(), unix.F_SETSIG, int(unix.SIGKILL))
	_, asyncErr := unix.FcntlInt(pipe.Fd(), unix.F_SETFL, unix.O_ASYNC)
	return errors.Join(ownerErr, signalErr, asyncErr)
}

func (p *process) reap() {
	// Until the process is reaped, no other can take its group's number.
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	p.mu.Lock()
	_ = unix.Kill(-p.group, unix.SIGKILL)
	p.group = 0
	p.mu.Unlock()
	_ = p.stdout.SetReadDeadline(time.Now().Add(pipeWait))
	_ = p.cmd.Wait() // ProcessState has the outcome.
	close(p.exited)
}

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.killed = true
	if p.group != 0 {
		_ = unix.Kill(-p.group, unix.SIGKILL)
		_ = p.cmd.Process.Kill() // It may have changed its group.
	}
}

func (p *process) release() {
	p.stdout.Close()
	p.lifeline.Close()
	os.RemoveAll(p.socketDir)
}

func (p *process) exitsWithin(ctx context.Context, wait time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-ctx.Done():
	case <-time.After(wait):
	}
	return false
}

// exitError may be called once exited is closed.
func (p *process) exitError() error {
	return fmt.Errorf("the plugin ended (%s)%s; it will be started again, and the agent's log has its output",
		p.cmd.ProcessState, p.output.lastWords())
}

// startError explains a failed handshake.
func (p *process) startError(err error) error {
	if p.cmd.Process == nil {
		return api.Within("the plugin cannot be run", err).WithCure("check that it is a program for this machine")
	}
	cause, _, _ := strings.Cut(fmt.Sprint(err), "\n")
	p.kill()
	if p.exitsWithin(context.Background(), exitWait) && p.cmd.ProcessState != nil && p.cmd.ProcessState.Exited() {
		cause = "it ended with " + p.cmd.ProcessState.String()
	}
	return api.Problemf("the plugin gave no valid handshake (%s)%s", oneLine(cause), p.output.lastWords()).
		WithCure("check that " + p.cmd.Path + " is a drainhold plugin for this version, and prints nothing before it serves")
}

func (p *process) Wait(context.Context) error { <-p.exited; return nil }
func (p *process) Kill(context.Context) error { p.kill(); return nil }
func (p *process) Name() string               { return p.cmd.Path }
func (p *process) Stdout() io.ReadCloser      { return p.stdout }

// Stderr is empty, because output logs it.
func (*process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*process) Diagnose(context.Context) string { return "" }

func (p *process) ID() string {
	if p.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

// PluginToHost refuses TCP, which any user of the host could connect to.
func (*process) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("it listens on %s, not on a Unix socket", network)
	}
	return network, address, nil
}

func (*process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
