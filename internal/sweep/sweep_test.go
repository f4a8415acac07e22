package sweep

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/port"
)

type runtime struct {
	port.Runtime
	removed []string
	ended   bool
}

func (r *runtime) Stop(context.Context, string, string, time.Duration) (port.Ending, error) {
	if r.ended {
		return port.AlreadyEnded, nil
	}
	return port.Exited, nil
}

func (r *runtime) Running(context.Context, string) (bool, error) { return !r.ended, nil }

func (r *runtime) Remove(_ context.Context, id string) error {
	r.removed = append(r.removed, id)
	return nil
}

func TestAHungDiskDelaysOneStopAndPreventsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		containers, docker, warnings := []string{"a", "b", "c"}, &runtime{}, 0
		s := sweep{Intents: newIntents(t.TempDir(), "boot"), Report: func(drain.Event) { warnings++ }}
		for _, id := range containers {
			go bounded.Do(filepath.Join(s.Intents.dir, id), diskWait, func() error { <-t.Context().Done(); return nil }) //nolint:errcheck // It hangs.
		}
		synctest.Wait()
		began := time.Now()
		for _, id := range append(containers, "d") {
			if _, err := s.stopContainer(t.Context(), container{port.LocalRuntime{Runtime: docker, Name: "docker"}, id}, drain.Task{}); err != nil {
				t.Error(err)
			}
		}
		if took := time.Since(began); took != diskWait || !slices.Equal(docker.removed, []string{"a", "b", "c", "d"}) || warnings != 8 {
			t.Errorf("removed %v in %s, with %d warnings", docker.removed, took, warnings)
		}
	})
}

// Both end between the second run's list and its stop, which no real runtime does on request.
func TestSecondRunRemovesWhatTheFirstSignalledAndNothingElse(t *testing.T) {
	docker := &runtime{ended: true}
	local := port.LocalRuntime{Runtime: docker, Name: "docker"}
	s := sweep{Intents: newIntents(t.TempDir(), "boot")}
	if err := os.MkdirAll(s.Intents.dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(s.Intents.dir, "signalled"), []byte("boot\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"signalled", "finished"} {
		if _, err := s.stopContainer(t.Context(), container{local, id}, drain.Task{}); err != nil {
			t.Error(err)
		}
	}
	if _, err := s.Intents.finish(t.Context(), []port.LocalRuntime{local}); err != nil || !slices.Equal(docker.removed, []string{"signalled"}) {
		t.Errorf("removed %v, with %v", docker.removed, err)
	}
}

func TestWithoutTheJournalTheHostComesFromItsCopy(t *testing.T) {
	j, err := journal.Peek(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	beside := hold.CopyBeside(filepath.Join(t.TempDir(), "agent.sock"))
	h, want := Hook{Copy: beside}, port.Host{NodeID: "n", AllocDir: "/srv/nomad/alloc"}
	if got := h.lastKnownHost(j); got.AllocDir != packagedDataDir+"/alloc" {
		t.Errorf("with no copy, got %+v", got)
	}
	beside.WriteHost(want)
	// A shutdown that is called off takes only its clock with it.
	beside.Remove()
	if got := h.lastKnownHost(j); got != want {
		t.Errorf("got %+v", got)
	}
}
