package pluginhost_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/pluginhost"
	"github.com/drainhold/drainhold/witness"
)

func TestPluginThatNeverStartsStillCoversAllocations(t *testing.T) {
	h := start(t, pluginhost.Config{Path: filepath.Join(runDir, "missing"), Advisory: true})
	source := h.Source()
	if source.Name != "puppet" || !source.Advisory || source.Local || source.Census || !slices.Equal(source.Confirms, []drain.Confirmation{drain.Deregistered}) {
		t.Errorf("got %+v", source)
	}
	if !source.Covers(witness.Alloc{ID: "a", Type: drain.Batch}) || source.Covers(witness.Alloc{ID: "a"}) {
		t.Error("it must cover every allocation but a stranger")
	}
	wantError(t, h.Check(), "refused", "install the plugin")
}

func TestPluginIsToldOnlyWhatItNeeds(t *testing.T) {
	t.Setenv("NOMAD_TOKEN", "secret")
	h := start(t, pluginhost.Config{Settings: map[string]string{"a": "$b é"}})
	if got := h.note("environment"); got != "map[a:$b é]" {
		t.Errorf("the token and the settings are %q", got)
	}
	found, err := h.List(t.Context(), witness.Query{Allocs: []witness.Alloc{{
		ID: "alloc", Namespace: "n", Job: "j", Group: "g", Type: drain.Service, Addresses: []string{"127.0.0.1:1"},
		Volumes: []string{"v"}, Tasks: []drain.Task{{Name: "t"}},
	}}})
	if want := `{"id":"alloc","namespace":"n","job":"j","group":"g","type":"service","addresses":["127.0.0.1:1"]}`; found.Notes["alloc"] != want {
		t.Errorf("it was told %s, error %v", found.Notes["alloc"], err)
	}
	wantError(t, h.Clear(t.Context(), witness.Alloc{ID: "a"}, witness.Leftover{ID: "b"}), "cannot clear b of a")
}

func TestNonsenseIsAnError(t *testing.T) {
	h := start(t, pluginhost.Config{})
	for order, want := range map[string]string{
		"other alloc": "not asked about", "other doubt": "not asked about", "empty ID": "1 to 512 bytes", "huge ID": "1 to 512 bytes",
		"twice": "listed twice", "too many": "10001 leftovers", "too large": "too large",
	} {
		_, err := h.List(t.Context(), ask(order))
		wantError(t, err, want, "its author")
	}
	if found, err := h.List(t.Context(), ask("blank doubt")); found.Doubts["blank doubt"] == "" {
		t.Errorf("a doubt without a reason was lost: %+v, %v", found, err)
	}
}

func TestPluginTextIsShortAndPlain(t *testing.T) {
	h := start(t, pluginhost.Config{})
	found, err := h.List(t.Context(), ask("noisy"))
	must(t, err)
	if found.Leftovers[0].Blocks != drain.Deregistered {
		t.Errorf("the leftover blocks %s", found.Leftovers[0].Blocks)
	}
	_, err = h.List(t.Context(), ask("noisy error"))
	for _, text := range []string{found.Leftovers[0].What, found.Notes["noisy"], found.Doubts["noisy"], fmt.Sprint(err)} {
		if len(text) > 410 || !strings.HasPrefix(text, "[2Jfirst secondé") || !strings.HasSuffix(text, "é...") {
			t.Errorf("got %.500q", text)
		}
	}
	h.note("print")
	await(t, "lines to be dropped", func() bool { return strings.Contains(h.logged(), "prints too much") })
	if logged := h.logged(); len(logged) > 100_000 || !strings.Contains(logged, "secondé") {
		t.Errorf("the log has %d bytes: %.500s", len(logged), logged)
	}
}

func TestFailedStartGivesCauseAndCure(t *testing.T) {
	text := filepath.Join(privateDir(t), "text")
	must(t, os.WriteFile(text, []byte("no program"), 0o700))
	for name, c := range map[string]struct {
		config pluginhost.Config
		want   []string
	}{
		"bad settings":  {pluginhost.Config{Settings: map[string]string{"refuse": "no socket"}}, []string{"refused its settings: no socket", "configuration"}},
		"exits":         {pluginhost.Config{Path: script(t, "echo no licence >&2; exit 3")}, []string{"exit status 3", "no licence", "is a drainhold plugin"}},
		"prints first":  {pluginhost.Config{Path: script(t, "echo hello; exec sleep 600")}, []string{"hello", "prints nothing"}},
		"other version": {pluginhost.Config{Path: script(t, "echo '1|99|unix|x|grpc'; exec sleep 600")}, []string{"99", "this version"}},
		"not a program": {pluginhost.Config{Path: text}, []string{"cannot be run", "for this machine"}},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, start(t, c.config).Check(), c.want...) })
	}
}

func TestRefusedPluginRunsOnlyOnceMended(t *testing.T) {
	path := script(t, `touch "$0.ran"; exec `+program+` "$@"`)
	must(t, os.Chmod(path, 0o775))
	h := start(t, pluginhost.Config{Path: path})
	wantError(t, h.Check(), "refused", "chmod go-w")
	if _, err := os.Stat(path + ".ran"); err == nil {
		t.Error("it ran")
	}
	must(t, os.Chmod(path, 0o755))
	await(t, "the start", func() bool { return h.Check() == nil })
}

func TestSlowStartIsWaitedForWithinTheContext(t *testing.T) {
	path := script(t, `until [ -e "$0.go" ]; do sleep 0.05; done; exec `+program+` "$@"`)
	h := start(t, pluginhost.Config{Path: path})
	wantError(t, h.listBriefly("pid"), "still starting")
	must(t, os.WriteFile(path+".go", nil, 0o600))
	h.pid("pid")
}

func TestCrashIsAnErrorAndThenARestart(t *testing.T) {
	h := start(t, pluginhost.Config{})
	pid, child, runaway := h.pid("pid"), h.pid("child"), h.pid("runaway")
	// It holds the plugin's pipes, which must not hide the crash.
	defer func() { must(t, syscall.Kill(runaway, syscall.SIGKILL)) }()
	if _, err := h.List(t.Context(), ask("crash")); err == nil {
		t.Error("a crash was no error")
	}
	h.awaitSuccessorOf(pid)
	awaitDeath(t, child)
	if logged := h.logged(); !strings.Contains(logged, `exit status 2), saying \"panic: out of cheese`) {
		t.Errorf("the log does not give the cause:\n%s", logged)
	}
}

func TestRestartsBackOff(t *testing.T) {
	path := script(t, `echo >>"$0.starts"; exit 1`)
	began := time.Now()
	h := start(t, pluginhost.Config{Path: path})
	await(t, "five starts", func() bool { starts, _ := os.ReadFile(path + ".starts"); return len(starts) >= 5 })
	if took := time.Since(began); took < 1500*time.Millisecond {
		t.Errorf("five starts took only %s", took)
	}
	wantError(t, h.Check(), "exit status 1")
}

func TestFrozenPluginIsReplacedButASlowOneIsNot(t *testing.T) {
	h := start(t, pluginhost.Config{})
	pid := h.pid("pid")
	if err := h.listBriefly("hang"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	if h.pid("pid") != pid {
		t.Fatal("a slow plugin was replaced")
	}
	freeze(t, pid)
	wantError(t, h.listBriefly("pid"), "no answer in time")
	awaitDeath(t, pid)
	h.awaitSuccessorOf(pid)
}

func TestPluginIgnoresTermination(t *testing.T) {
	h := start(t, pluginhost.Config{})
	pid := h.pid("pid")
	must(t, errors.Join(syscall.Kill(pid, syscall.SIGTERM), syscall.Kill(pid, syscall.SIGINT)))
	await(t, "the signals to be taken", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return strings.Contains(string(status), "ShdPnd:\t0000000000000000") || state(pid) == "Z"
	})
	for range 100 {
		if h.pid("pid") != pid {
			t.Fatal("the plugin was replaced")
		}
	}
}

func TestCloseEndsAFrozenPlugin(t *testing.T) {
	h := start(t, pluginhost.Config{})
	pid, child := h.pid("pid"), h.pid("child")
	freeze(t, pid)
	h.Close()
	awaitDeath(t, pid)
	awaitDeath(t, child)
	await(t, "calls to fail", func() bool { return strings.Contains(fmt.Sprint(h.Check()), "was stopped") })
	if sockets, _ := os.ReadDir(runDir); len(sockets) > 0 {
		t.Errorf("left behind: %v", sockets)
	}
}

func TestCloseEndsAStartingPlugin(t *testing.T) {
	path := script(t, `echo $$ >"$0.pid"; exec sleep 600`)
	h := start(t, pluginhost.Config{Path: path})
	var pid int
	await(t, "the start", func() bool {
		text, _ := os.ReadFile(path + ".pid")
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	h.Close()
	awaitDeath(t, pid)
}

func TestNothingOutlivesAKilledAgent(t *testing.T) {
	for name, path := range map[string]string{"direct": program, "behind a script": script(t, program+` "$@"; exit`)} {
		t.Run(name, func(t *testing.T) {
			agent := exec.CommandContext(t.Context(), program, path, privateDir(t), "as-agent")
			stdout, err := agent.StdoutPipe()
			must(t, errors.Join(err, agent.Start()))
			var pid, child int
			_, err = fmt.Fscan(stdout, &pid, &child)
			must(t, err)
			must(t, agent.Process.Kill())
			wantError(t, agent.Wait(), "killed")
			awaitDeath(t, pid)
			awaitDeath(t, child)
		})
	}
}

func TestPluginRunByHandSaysHowToUseIt(t *testing.T) {
	output, err := exec.Command(program, "as-plugin").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "plugin block") {
		t.Errorf("got %q, %v", output, err)
	}
}
