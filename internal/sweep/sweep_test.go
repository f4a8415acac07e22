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
