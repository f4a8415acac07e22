package sweep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// diskWait is how long a stop waits for its intent to be written down.
const diskWait = 2 * time.Second

// intents names the containers that a sweep has signalled but not yet removed,
// each by a file that holds the ID of the boot. If the sweep is cut off they
// must go before Nomad starts again. They are kept apart from the journal so
// that reading them needs no lock.
type intents struct {
	dir, boot string
	// hung spares later stops the wait for a disk that has not answered.
	hung atomic.Bool
}

func newIntents(stateDir, boot string) *intents {
	return &intents{dir: filepath.Join(stateDir, "signalled"), boot: boot}
}

func (i *intents) do(container string, use func(path string) error) error {
	if i.hung.Load() {
		return fmt.Errorf("%s %w", i.dir, bounded.ErrHung)
	}
	path := filepath.Join(i.dir, container)
	err := bounded.Do(path, diskWait, func() error { return use(path) })
	if errors.Is(err, bounded.ErrHung) {
		i.hung.Store(true)
	}
	return err
}

func (i *intents) add(container string) error {
	return i.do(container, func(path string) error {
		if err := os.MkdirAll(i.dir, 0o700); err != nil {
			return err
		}
		return textfile.Write(path, []byte(i.boot+"\n"))
	})
}

func (i *intents) drop(container string) error {
	if err := i.do(container, os.Remove); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// pending gives each container's boot. It fails only if the disk hangs, and may
// then be tried again: at boot the disk may just be busy.
func (i *intents) pending() (map[string]string, error) {
	return bounded.Get(i.dir, diskWait, func() (map[string]string, error) {
		entries, _ := os.ReadDir(i.dir)
		boots := map[string]string{}
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), ".") {
				boot, _ := os.ReadFile(filepath.Join(i.dir, entry.Name()))
				boots[entry.Name()] = strings.TrimSpace(string(boot))
			}
		}
		i.hung.Store(false)
		return boots, nil
	})
}

// finish removes those that no longer run, and returns how many. One that runs
// after a reboot was started again by Docker, and is left to Nomad.
func (i *intents) finish(ctx context.Context, runtime port.Runtime) (removed int, err error) {
	boots, err := i.pending()
	errs := []error{err}
	for container, boot := range boots {
		running, err := runtime.Running(ctx, container)
		if err == nil && !running {
			if err = runtime.Remove(ctx, container); err == nil {
				removed++
			}
		}
		if err == nil && (!running || boot != i.boot) {
			err = i.drop(container)
		}
		errs = append(errs, err)
	}
	return removed, errors.Join(errs...)
}
