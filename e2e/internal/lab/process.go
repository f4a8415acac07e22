package lab

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a program in the lab. Once it has ended, Start runs it again with the same data.
type Process struct {
	// Args (the program first) and Env (on top of the scrubbed environment) apply at the next Start.
	Args, Env []string

	lab            *Lab
	name           string
	stdout, stderr string // files that all runs append to
	user           *syscall.Credential
	ready          func() error
	// knownCrash, in the log of a start that failed, is the program's own bug, so it is started again.
	knownCrash string
	stopSignal syscall.Signal
	run        *processRun
}

type processRun struct {
	cmd                    *exec.Cmd
	stdoutFrom, stderrFrom int
	began, ended           time.Time
	done                   chan struct{}
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	// ExitCode is -1 after a fatal signal.
	ExitCode     int
	Began, Ended time.Time

	process *Process
}

// Start runs any program in the background.
func (l *Lab) Start(argv ...string) *Process {
	l.Helper()
	p := l.command(argv...)
	p.Start()
	return p
}

// Exec runs any program to its end.
func (l *Lab) Exec(argv ...string) Result {
	l.Helper()
	return l.Start(argv...).Wait()
}

func (l *Lab) command(argv ...string) *Process {
	l.Helper()
	return l.namedCommand(strings.Join(append([]string{filepath.Base(argv[0])}, argv[1:]...), " "), argv)
}

func (l *Lab) namedCommand(name string, argv []string) *Process {
	l.Helper()
	p := &Process{Args: argv, lab: l, name: name, stdout: l.newLogFile(), stderr: l.newLogFile(), stopSignal: syscall.SIGTERM}
	l.addLog(name, func() string { return readText(p.stdout) + readText(p.stderr) })
	return p
}

// daemon prepares a server whose Start waits for ready to succeed.
func (l *Lab) daemon(name string, ready func() error, argv ...string) *Process {
	l.Helper()
	log := l.newLogFile()
	l.addLog(name, func() string { return readText(log) })
	return &Process{Args: argv, lab: l, name: name, stdout: log, stderr: log, ready: ready, stopSignal: syscall.SIGINT}
}

func (l *Lab) newLogFile() string {
	l.Helper()
	file, err := os.CreateTemp(l.Path("logs"), "")
	l.Must(err)
	l.Must(file.Close())
	return file.Name()
}

// sh runs a short step of the lab's own set-up.
func (l *Lab) sh(argv ...string) {
	l.Helper()
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		l.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, out)
	}
}

// Start starts the program. For Nomad, Docker and Consul it waits until the API answers.
func (p *Process) Start() {
	p.lab.Helper()
	p.spawn()
	p.awaitReady()
}

func (p *Process) spawn() {
	l := p.lab
	l.Helper()
	if p.Running() {
		l.Fatalf("%s is already running", p.name)
	}
	// Files, unlike pipes, let a program end while its children live on.
	stdout, err := os.OpenFile(p.stdout, os.O_WRONLY|os.O_APPEND, 0)
	l.Must(err)
	defer stdout.Close()
	stderr, err := os.OpenFile(p.stderr, os.O_WRONLY|os.O_APPEND, 0)
	l.Must(err)
	defer stderr.Close()

	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isLabSetting), p.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.Path(), stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.user}
	run := &processRun{
		cmd: cmd, began: time.Now(), done: make(chan struct{}),
		stdoutFrom: len(readText(p.stdout)), stderrFrom: len(readText(p.stderr)),
	}
	l.Must(cmd.Start())
	p.run = run
	go func() {
		_ = cmd.Wait()
		run.ended = time.Now()
		close(run.done)
	}()
}

func (p *Process) awaitReady() {
	p.lab.Helper()
	if p.ready != nil {
		for p.knownCrash != "" && p.crashedAtStart() {
			p.spawn()
		}
		p.await("to answer", p.ready)
	}
}

func (p *Process) crashedAtStart() bool {
	poll(patience, func() bool { return !p.Running() || p.ready() == nil })
	return !p.Running() && strings.Contains(p.Stdout()+p.Stderr(), p.knownCrash)
}

// await retries until try succeeds, and gives up at once if the program ends first.
func (p *Process) await(what string, try func() error) {
	p.lab.Helper()
	p.lab.Retry(p.name+" "+what, func() error {
		p.lab.Helper()
		wasRunning := p.Running()
		err := try()
		if err != nil && !wasRunning {
			p.lab.Fatalf("waited for %s %s, but it ended (%s): %v", p.name, what, p.run.cmd.ProcessState, err)
		}
		return err
	})
}

// Running reports whether the program has been started and has not ended.
func (p *Process) Running() bool {
	if p.run == nil {
		return false
	}
	select {
	case <-p.run.done:
		return false
	default:
		return true
	}
}

// PID is the program's process ID in the lab.
func (p *Process) PID() int { return p.run.cmd.Process.Pid }

// Signal signals the program, which must be running, but not its children.
func (p *Process) Signal(signal syscall.Signal) {
	p.lab.Helper()
	if err := p.run.cmd.Process.Signal(signal); err != nil {
		p.lab.Fatalf("signal %s: %v", p.name, err)
	}
}

// Freeze suspends the program until Thaw. Connections to it hang.
func (p *Process) Freeze() {
	p.lab.Helper()
	p.Signal(syscall.SIGSTOP)
	p.await("to freeze", func() error {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID()))
		for _, thread := range threads {
			if !strings.Contains(readText(thread), "\nState:\tT") {
				return fmt.Errorf("%s is not stopped", thread)
			}
		}
		return err
	})
}

// Thaw lets a frozen program go on.
func (p *Process) Thaw() {
	p.lab.Helper()
	p.Signal(syscall.SIGCONT)
}

// Kill ends the program with SIGKILL, if it runs, and waits. Its children live on.
func (p *Process) Kill() Result {
	p.lab.Helper()
	_ = p.run.cmd.Process.Kill()
	return p.Wait()
}

// Stop asks the program to end as its systemd unit would, if it runs, and waits.
func (p *Process) Stop() Result {
	p.lab.Helper()
	_ = p.run.cmd.Process.Signal(p.stopSignal)
	_ = p.run.cmd.Process.Signal(syscall.SIGCONT)
	return p.Wait()
}

// Restart is Stop and then Start.
func (p *Process) Restart() {
	p.lab.Helper()
	p.Stop()
	p.Start()
}

// Wait waits for the program to end. Only the scenario's timeout bounds it.
func (p *Process) Wait() Result {
	<-p.run.done
	return Result{
		Stdout: p.Stdout(), Stderr: p.Stderr(), ExitCode: p.run.cmd.ProcessState.ExitCode(),
		Began: p.run.began, Ended: p.run.ended, process: p,
	}
}

// Follow is Wait that copies the program's output as it comes.
func (p *Process) Follow(to io.Writer) Result {
	var outSeen, errSeen int
	for running := true; running; time.Sleep(50 * time.Millisecond) {
		running = p.Running()
		stdout, stderr := p.Stdout(), p.Stderr()
		fmt.Fprint(to, stderr[errSeen:], stdout[outSeen:])
		outSeen, errSeen = len(stdout), len(stderr)
	}
	return p.Wait()
}

// Stdout is what the latest run has printed so far. For Nomad, Docker and Consul it is the log.
func (p *Process) Stdout() string { return readText(p.stdout)[p.run.stdoutFrom:] }

// Stderr is Stdout for the other stream.
func (p *Process) Stderr() string { return readText(p.stderr)[p.run.stderrFrom:] }

// WaitLine waits for a line that contains text, on either stream, and returns it.
func (p *Process) WaitLine(text string) (found string) {
	p.lab.Helper()
	p.await(fmt.Sprintf("to print %q", text), func() error {
		for line := range strings.SplitSeq(p.Stdout()+"\n"+p.Stderr(), "\n") {
			if strings.Contains(line, text) {
				found = line
				return nil
			}
		}
		return fmt.Errorf("no line has %q", text)
	})
	return found
}

// WantExit ends the scenario unless the program exited with the given code.
func (r Result) WantExit(code int) Result {
	r.process.lab.Helper()
	if r.ExitCode != code {
		r.process.lab.Fatalf("%s exited with %d, want %d\n%s%s", r.process.name, r.ExitCode, code, r.Stdout, r.Stderr)
	}
	return r
}

// LastLine is the last line of Stdout.
func (r Result) LastLine() string {
	text := strings.TrimRight(r.Stdout, "\n")
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// Took is how long the program ran.
func (r Result) Took() time.Duration { return r.Ended.Sub(r.Began) }
