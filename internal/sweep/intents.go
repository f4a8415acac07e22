package sweep

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/internal/textfile"
)

// Intents names the containers that a sweep has signalled but not yet removed,
// each by a file that holds the ID of the boot. If the sweep is cut off they
// must go before Nomad starts again. They are kept apart from the journal so
// that reading them needs no lock.
type Intents struct {
	dir, boot string
}

// NewIntents returns those in a state directory.
func NewIntents(stateDir, boot string) *Intents {
	return &Intents{dir: filepath.Join(stateDir, "signalled"), boot: boot}
}

func (i *Intents) add(container string) error {
	if err := os.MkdirAll(i.dir, 0o700); err != nil {
		return err
	}
	return textfile.Write(filepath.Join(i.dir, container), []byte(i.boot+"\n"))
}

func (i *Intents) drop(container string) error {
	if err := os.Remove(filepath.Join(i.dir, container)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Pending lists the containers.
func (i *Intents) Pending() []string {
	entries, _ := os.ReadDir(i.dir)
	var containers []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			containers = append(containers, entry.Name())
		}
	}
	return containers
}

// Finish removes those that no longer run, and returns how many. One that runs
// after a reboot was started again by Docker, and is left to Nomad.
func (i *Intents) Finish(ctx context.Context, docker *dockerstop.Docker) (int, error) {
	removed := 0
	var errs []error
	for _, container := range i.Pending() {
		running, err := docker.Running(ctx, container)
		if err == nil && !running {
			if err = docker.Remove(ctx, container); err == nil {
				removed++
			}
		}
		boot, _ := os.ReadFile(filepath.Join(i.dir, container))
		if err == nil && (!running || strings.TrimSpace(string(boot)) != i.boot) {
			err = i.drop(container)
		}
		errs = append(errs, err)
	}
	return removed, errors.Join(errs...)
}
