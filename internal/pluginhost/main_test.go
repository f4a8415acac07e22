package pluginhost_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/pluginhost"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin"
)

// program is a copy of this test binary, which also plays the plugin and the agent.
var program, runDir string

func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "as-plugin":
		plugin.Serve(openPuppet)
	case "as-agent":
		playAgent(os.Args[1], os.Args[2])
	default:
		dir, err := os.MkdirTemp("", "host")
		if err != nil {
			log.Fatal(err)
		}
		program, runDir = filepath.Join(dir, "plugin"), filepath.Join(dir, "run")
		self, err := os.ReadFile("/proc/self/exe")
		if err := errors.Join(err, os.WriteFile(program, self, 0o700)); err != nil {
			log.Fatal(err)
		}
		goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) { os.RemoveAll(dir); os.Exit(code) }))
	}
}

// playAgent starts a plugin, prints its process ID and its child's, and waits to be killed.
func playAgent(path, dir string) {
	p := pluginhost.Start(pluginhost.Config{Path: path, Args: []string{"as-plugin"}, RunDir: dir}, hclog.NewNullLogger())
	for _, order := range []string{"pid", "child"} {
		found, err := p.List(context.Background(), ask(order))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(found.Notes[order])
	}
	time.Sleep(time.Hour)
}

// puppet takes the ID of the allocation that it is asked about as an order.
type puppet struct{ settings map[string]string }

func openPuppet(settings map[string]string) (puppet, error) {
	if settings["refuse"] != "" {
		return puppet{}, errors.New(settings["refuse"])
	}
	return puppet{settings}, nil
}

func (p puppet) List(ctx context.Context, query witness.Query) (found witness.Findings, err error) {
	if len(query.Allocs) == 0 {
		return found, nil
	}
	order := query.Allocs[0].ID
	note := func(text string) { found.Notes = map[string]string{order: text} }
	leave := func(id, what string) {
		found.Leftovers = append(found.Leftovers, witness.Leftover{ID: id, AllocID: order, What: what, Blocks: drain.Stopped})
	}
	noisy := "\x1b[2Jfirst\nsecond" + strings.Repeat("é", 50_000)
	switch order {
	case "pid":
		note(strconv.Itoa(os.Getpid()))
	case "child", "runaway":
		child := exec.Command("sleep", "600")
		child.Stderr = os.NewFile(2, "stderr")
		child.SysProcAttr = &syscall.SysProcAttr{Setsid: order == "runaway"}
		if err = child.Start(); err == nil {
			note(strconv.Itoa(child.Process.Pid))
		}
	case "environment":
		note(fmt.Sprint(os.Getenv("NOMAD_TOKEN"), p.settings))
	case "alloc":
		text, _ := json.Marshal(query.Allocs[0])
		note(string(text))
	case "crash":
		panic("out of cheese")
	case "hang":
		<-ctx.Done()
		err = ctx.Err()
	case "print":
		for range 1000 {
			log.Print(noisy[:2000])
		}
	case "noisy":
		leave("a", noisy)
		note(noisy)
		found.Doubts = found.Notes
	case "noisy error":
		err = errors.New(noisy[:2000])
	case "blank doubt":
		found.Doubts = map[string]string{order: " "}
	case "other alloc":
		found.Leftovers = []witness.Leftover{{ID: "a", AllocID: "other"}}
	case "other doubt":
		found.Doubts = map[string]string{"other": "why"}
	case "empty ID":
		leave("", "")
	case "huge ID":
		leave(strings.Repeat("a", 513), "")
	case "twice":
		leave("a", "")
		leave("a", "")
	case "too many":
		for i := range 10_001 {
			leave(strconv.Itoa(i), "")
		}
	case "too large":
		leave("a", strings.Repeat("a", 5<<20))
	}
	return found, err
}

func (puppet) Clear(_ context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	return fmt.Errorf("cannot clear %s of %s", leftover.ID, alloc.ID)
}

func ask(order string) witness.Query { return witness.Query{Allocs: []witness.Alloc{{ID: order}}} }

type host struct {
	*pluginhost.Plugin
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

// start runs the puppet, unless the configuration has a path.
func start(t *testing.T, config pluginhost.Config) *host {
	if config.Path == "" {
		config.Path = program
	}
	config.Name, config.Args, config.RunDir = "puppet", []string{"as-plugin"}, runDir
	h := &host{t: t}
	h.Plugin = pluginhost.Start(config, hclog.New(&hclog.LoggerOptions{Output: &h.log, Mutex: &h.mu}))
	t.Cleanup(h.Close)
	return h
}

func (h *host) logged() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.String()
}

func (h *host) note(order string) string {
	h.t.Helper()
	found, err := h.List(h.t.Context(), ask(order))
	if err != nil {
		h.t.Fatal(err)
	}
	return found.Notes[order]
}

func (h *host) pid(order string) int {
	h.t.Helper()
	pid, err := strconv.Atoi(h.note(order))
	if err != nil {
		h.t.Fatal(err)
	}
	return pid
}

func (h *host) listBriefly(order string) error {
	ctx, cancel := context.WithTimeout(h.t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := h.List(ctx, ask(order))
	return err
}

func (h *host) awaitSuccessorOf(pid int) {
	h.t.Helper()
	await(h.t, "a new process", func() bool {
		found, err := h.List(h.t.Context(), ask("pid"))
		return err == nil && found.Notes["pid"] != strconv.Itoa(pid)
	})
}

func privateDir(t *testing.T) string {
	dir, err := os.MkdirTemp(filepath.Dir(program), "")
	must(t, err)
	return dir
}

func script(t *testing.T, body string) string {
	path := filepath.Join(privateDir(t), "script")
	// A fork in between would inherit the open file, and make it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	return path
}

func await(t *testing.T, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !met(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// state is a process's state letter, and Z for one that is gone.
func state(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if _, rest, ok := strings.Cut(string(stat), ") "); ok {
		return rest[:1]
	}
	return "Z"
}

func awaitDeath(t *testing.T, pid int) {
	t.Helper()
	await(t, fmt.Sprint("the end of process ", pid), func() bool { return state(pid) == "Z" })
}

func freeze(t *testing.T, pid int) {
	t.Helper()
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	await(t, "the freeze", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		return !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
			id, _ := strconv.Atoi(thread.Name())
			return state(id) != "T"
		})
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got %v", part, err)
		}
	}
}
