package sweep

import (
	"context"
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
}

func (*runtime) Stop(context.Context, string, string, time.Duration) (port.Ending, error) {
	return port.Exited, nil
}

func (r *runtime) Remove(_ context.Context, id string) error {
	r.removed = append(r.removed, id)
	return nil
}

func TestAHungDiskDelaysOneStopAndPreventsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		containers, docker, warnings := []string{"a", "b", "c"}, &runtime{}, 0
		s := sweep{Local: port.Local{Runtime: docker}, Intents: newIntents(t.TempDir(), "boot"), Report: func(drain.Event) { warnings++ }}
		for _, id := range containers {
			go bounded.Do(filepath.Join(s.Intents.dir, id), diskWait, func() error { <-t.Context().Done(); return nil }) //nolint:errcheck // It hangs.
		}
		synctest.Wait()
		began := time.Now()
		for _, id := range append(containers, "d") {
			if _, err := s.stopContainer(t.Context(), id, drain.Task{}); err != nil {
				t.Error(err)
			}
		}
		if took := time.Since(began); took != diskWait || !slices.Equal(docker.removed, []string{"a", "b", "c", "d"}) || warnings != 8 {
			t.Errorf("removed %v in %s, with %d warnings", docker.removed, took, warnings)
		}
	})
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
