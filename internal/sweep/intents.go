package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

// intent is the name of a container's file: "ID.RUNTIME", or for Docker just the ID.
func (c container) intent() string {
	if c.runtime.Name == port.DockerDriver {
		return c.id
	}
	return c.id + "." + c.runtime.Name
}

func (i *intents) do(name string, use func(path string) error) error {
	if i.hung.Load() {
		return fmt.Errorf("%s %w", i.dir, bounded.ErrHung)
	}
	path := filepath.Join(i.dir, name)
	err := bounded.Do(path, diskWait, func() error { return use(path) })
	if errors.Is(err, bounded.ErrHung) {
		i.hung.Store(true)
	}
	return err
}

// add reports whether an earlier run in this boot had written it already.
func (i *intents) add(c container) (bool, error) {
	var again atomic.Bool
	err := i.do(c.intent(), func(path string) error {
		if boot, _ := os.ReadFile(path); strings.TrimSpace(string(boot)) == i.boot {
			again.Store(true)
			return nil
		}
		if err := os.MkdirAll(i.dir, 0o700); err != nil {
			return err
		}
		return textfile.Write(path, []byte(i.boot+"\n"))
	})
	return again.Load(), err
}

func (i *intents) drop(name string) error {
	if err := i.do(name, os.Remove); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// pending gives each intent's boot. It fails only if the disk hangs, and may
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
func (i *intents) finish(ctx context.Context, runtimes []port.LocalRuntime) (removed int, err error) {
	boots, err := i.pending()
	counts, errs := make([]int, len(runtimes)), make([]error, len(runtimes))
	// A runtime that hangs must not use up another's time.
	var each sync.WaitGroup
	for n, runtime := range runtimes {
		var containers []container
		for name := range boots {
			if id, owner, _ := strings.Cut(name, "."); cmp.Or(owner, port.DockerDriver) == runtime.Name {
				containers = append(containers, container{runtime, id})
			}
		}
		each.Go(func() { counts[n], errs[n] = i.finishAll(ctx, containers, boots) })
	}
	each.Wait()
	for _, count := range counts {
		removed += count
	}
	return removed, errors.Join(append(errs, err)...)
}

// finishAll goes round while that helps: Podman keeps a container whose network another still shares.
func (i *intents) finishAll(ctx context.Context, containers []container, boots map[string]string) (removed int, failure error) {
	for before := -1; len(containers) != before; {
		before, failure = len(containers), nil
		containers = slices.DeleteFunc(containers, func(c container) bool {
			running, err := c.runtime.Running(ctx, c.id)
			if err == nil && !running {
				if err = c.runtime.Remove(ctx, c.id); err == nil {
					removed++
				}
			}
			if err == nil && (!running || boots[c.intent()] != i.boot) {
				err = i.drop(c.intent())
			}
			failure = cmp.Or(failure, err)
			return err == nil
		})
	}
	return removed, failure
}
