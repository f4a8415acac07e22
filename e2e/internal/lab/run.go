// Package lab runs scenarios against real Nomad, Docker, Consul and systemd.
//
//	func TestServiceMoves(t *testing.T) {
//		lab.Run(t, lab.Options{}, func(l *lab.Lab) {
//			node := l.Clients[0]
//			node.Place(lab.Job{Name: "web", Count: 2})
//			node.Drainhold("drain", "-deadline", "30s").WantExit(0)
//			// Read the outcome from node.Allocs(), node.Containers() and l.Events().
//		})
//	}
//
// Each scenario runs in a new copy of the test binary, inside a sandbox that has no way out to the
// network. Code in the test around Run therefore runs twice, once on each side, and variables set
// inside are not seen outside. A helper that fails ends the scenario, so call helpers from the
// scenario's own goroutine.
package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
	"github.com/drainhold/drainhold/e2e/internal/provision"
)

// Run starts a lab and runs the scenario in it. Call it once in a test or subtest. It calls
// t.Parallel, so the test must not.
func Run(t *testing.T, opts Options, scenario func(*Lab)) {
	t.Helper()
	if !Outermost() {
		play(t, opts, scenario)
		return
	}
	t.Parallel()

	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	args := []string{"-test.run=" + strings.Join(pattern, "/"), "-test.v", fmt.Sprint("-test.short=", testing.Short())}
	output := &testOutput{to: t.Output()}
	switch status, seen, err := launch(t.Context(), args, output); {
	case err != nil:
		t.Fatal(err)
	case status != 0:
		// A report that is cut short keeps its end, and the logs are long.
		t.Fatalf("the scenario ended with status %d; its last messages before the logs:\n%s", status, strings.Join(output.messages, "\n"))
	case !seen.Began:
		t.Fatal("the scenario did not run; a test must have the same name every time")
	case seen.Skipped != "":
		t.Skip(seen.Skipped)
	}
}

// Main is Run for a program such as the demo. It exits when the scenario is over.
func Main(opts Options, scenario func(*Lab)) {
	if !Outermost() {
		var t console
		done := make(chan struct{})
		go func() {
			defer close(done)
			play(&t, opts, scenario)
		}()
		<-done
		if t.Failed() {
			os.Exit(1)
		}
		os.Exit(0)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status, _, err := launch(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		status = 1
	}
	os.Exit(status)
}

// Outermost is true in the program or test that the user started, and false in its copy in the sandbox.
func Outermost() bool { return sandbox.Current == nil }

// Matrix returns the cases to run: always those of every run, and under `make test-all` the
// slow ones too.
func Matrix[Case any](always []Case, slow ...Case) []Case {
	if All() {
		return slices.Concat(always, slow)
	}
	return always
}

// All reports whether slow cases are wanted. A test that is slow as a whole goes in a file with
// the build tag "slow" instead: a skip fails in CI, and an early return would count as a pass.
func All() bool { return provision.Slow }

// T is the part of testing.T that a lab reports to.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	SkipNow()
}

// console is the T of a program.
type console struct{ failed atomic.Bool }

func (*console) Helper()                         {}
func (*console) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (c *console) Failed() bool                  { return c.failed.Load() }
func (c *console) SkipNow()                      { c.Fatalf("this host cannot run the scenario") }

func (c *console) Errorf(format string, args ...any) {
	c.failed.Store(true)
	c.Logf(format, args...)
}

func (c *console) Fatalf(format string, args ...any) {
	c.Errorf(format, args...)
	runtime.Goexit()
}

func launch(ctx context.Context, args []string, output io.Writer) (int, Progress, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, Progress{}, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "outside"), os.NewFile(uintptr(fds[1]), "inside")
	service := &outside{ctx: ctx}
	if err := service.serve(ours); err != nil {
		return 0, Progress{}, errors.Join(err, ours.Close(), theirs.Close())
	}
	defer theirs.Close()
	status, err := sandbox.Run(ctx, args, scrubbed(os.Environ()), output, theirs)
	return status, service.progress(), err
}

// hostSettings matches the variables that could lead a program to something outside the lab.
var hostSettings = regexp.MustCompile(
	`^((NOMAD|CONSUL|VAULT|DOCKER|CONTAINERD|CNI|DRAINHOLD|DBUS|SYSTEMD|LISTEN|WATCHDOG)_[^=]*|NOTIFY_SOCKET|XDG_RUNTIME_DIR|(?i:[^=]*_proxy))=`)

// scrubbed drops the host's settings, but not the lab's own.
func scrubbed(env []string) []string {
	env = slices.DeleteFunc(env, func(v string) bool { return hostSettings.MatchString(v) && !isLabSetting(v) })
	return append(env, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
}

func isLabSetting(variable string) bool { return strings.HasPrefix(variable, "DRAINHOLD_LAB_") }

// testOutput passes on a scenario's output without the test binary's own framing.
type testOutput struct {
	to      io.Writer
	pending []byte
	// messages holds the first line of each of the last few, up to the first dump of a log.
	messages []string
	dumping  bool
}

var testMessage = regexp.MustCompile(`^\s*(\w+\.go:\d+: .{0,400})`)

func (w *testOutput) note(line []byte) {
	const kept = 6
	if found := testMessage.FindSubmatch(line); found != nil {
		if w.dumping = w.dumping || bytes.Contains(found[1], []byte(": "+logHeading)); !w.dumping {
			w.messages = append(w.messages[max(0, len(w.messages)+1-kept):], string(found[1]))
		}
	}
}

var testFraming = regexp.MustCompile(`^\s*(=== [A-Z]+ |--- (PASS|FAIL|SKIP): |(PASS|FAIL)\n)`)

func (w *testOutput) Write(data []byte) (int, error) {
	w.pending = append(w.pending, data...)
	whole := bytes.LastIndexByte(w.pending, '\n') + 1
	for line := range bytes.Lines(w.pending[:whole]) {
		if testFraming.Match(line) {
			continue
		}
		w.note(line)
		if _, err := w.to.Write(bytes.TrimPrefix(line, []byte("    "))); err != nil {
			return 0, err
		}
	}
	w.pending = w.pending[whole:]
	return len(data), nil
}
