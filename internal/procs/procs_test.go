package procs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/procs"
	"github.com/drainhold/drainhold/witness"
)

const allocID = "0f0f0f0f-2222-3333-4444-555555555555"

// host makes a witness over plain directories. Real cgroups are tested in the lab.
func host(t *testing.T, dirs ...string) *procs.Witness {
	root := t.TempDir()
	for _, dir := range dirs {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return procs.New(procs.Config{CgroupRoot: root, AllocDir: func() string { return filepath.Join(root, "alloc") }})
}

func ask(t *testing.T, w *procs.Witness, driver string, status drain.Status) witness.Findings {
	alloc := witness.Alloc{ID: allocID, Type: drain.Service, Status: status, Tasks: []drain.Task{{Name: "web", Driver: driver}}}
	found, err := w.List(t.Context(), witness.Query{Allocs: []witness.Alloc{alloc}, Known: map[string]bool{allocID: true}})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestMissingEvidenceIsANoteOrADoubt(t *testing.T) {
	const oldV1, newV1, allocDir = "cpuset/nomad/shared", "cpuset/nomad/share", "alloc/" + allocID
	for name, c := range map[string]struct {
		dirs        []string
		driver      string
		status      drain.Status
		note, doubt bool
	}{
		"named cgroups on v1":      {dirs: []string{newV1, allocDir}, driver: "exec", status: drain.Lost},
		"named cgroups on v2":      {dirs: []string{"cgroup.controllers", "nomad.slice"}, driver: "java", status: drain.Complete},
		"v2 without root":          {dirs: []string{"cgroup.controllers"}, driver: "raw_exec", status: drain.Complete, note: true},
		"old Nomad on v1":          {dirs: []string{oldV1, allocDir}, driver: "exec", status: drain.Complete, note: true},
		"another driver":           {dirs: []string{newV1}, driver: "containerd-driver", status: drain.Complete, note: true},
		"lost, with its directory": {dirs: []string{oldV1, allocDir}, driver: "exec", status: drain.Lost, doubt: true},
		"lost, with nothing left":  {dirs: []string{oldV1}, driver: "exec", status: drain.Lost, note: true},
	} {
		found := ask(t, host(t, c.dirs...), c.driver, c.status)
		if strings.Contains(found.Notes[allocID], "Nomad's word") != c.note || (found.Doubts[allocID] != "") != c.doubt {
			t.Errorf("%s: found %+v", name, found)
		}
	}
}

func TestWhoeverStartedDrainholdIsNoLeftover(t *testing.T) {
	if os.Getenv("NOMAD_ALLOC_ID") == allocID {
		if found := ask(t, host(t), "raw_exec", drain.Complete); len(found.Leftovers) > 0 {
			t.Fatalf("found %+v", found)
		}
		return
	}
	shell := exec.Command("sh", "-c", `"$0" -test.run="^$1$" | cat`, os.Args[0], t.Name())
	shell.Env = append(os.Environ(), "NOMAD_ALLOC_ID="+allocID)
	if out, err := shell.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "PASS") {
		t.Errorf("%v\n%s", err, out)
	}
}

func sleeper(t *testing.T, env ...string) int {
	cmd := exec.Command("sleep", "60")
	cmd.Env = env
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	return cmd.Process.Pid
}

func TestAScanThatRunsOutOfTimeKeepsWhatWasFoundAndDoubtsTheRest(t *testing.T) {
	const other = "1f0f0f0f-2222-3333-4444-555555555555"
	root := t.TempDir()
	group := filepath.Join(root, "nomad.slice", "share.slice", allocID+".web.scope")
	if err := errors.Join(os.MkdirAll(group, 0o755), os.WriteFile(filepath.Join(root, "cgroup.controllers"), nil, 0o600),
		os.WriteFile(filepath.Join(group, "cgroup.procs"), fmt.Appendln(nil, sleeper(t)), 0o600)); err != nil {
		t.Fatal(err)
	}
	// A read waits for the call ahead of it, so these hang in turn.
	for i := range 10 {
		name := fmt.Sprintf("/proc/%d/environ", sleeper(t))
		go func() {
			_ = bounded.Do(name, time.Duration(i+1)*500*time.Millisecond, func() error { <-t.Context().Done(); return nil })
		}()
	}
	time.Sleep(50 * time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	query := witness.Query{Allocs: []witness.Alloc{{ID: other}}, Known: map[string]bool{allocID: true, other: true}, Census: true}
	found, err := procs.New(procs.Config{CgroupRoot: root}).List(ctx, query)
	if err != nil || ctx.Err() != nil || len(found.Leftovers) != 1 || found.Doubts[other] == "" {
		t.Errorf("found %+v, with %v and %v", found, err, ctx.Err())
	}
}

func TestAnIDAtTheEndOfAHugeEnvironmentIsFound(t *testing.T) {
	var env []string
	for i := range 11 {
		env = append(env, fmt.Sprintf("PAD%d=%s", i, strings.Repeat("x", 100_000)))
	}
	sleeper(t, append(env, "NOMAD_ALLOC_ID="+allocID)...)
	// The kernel shows the environment only a moment after the start.
	time.Sleep(100 * time.Millisecond)
	if found := ask(t, host(t), "raw_exec", drain.Complete); len(found.Leftovers) != 1 {
		t.Errorf("found %+v", found)
	}
}
