// This plugin holds a node while a directory has a file for one of its allocations.
package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin"
)

type targets struct{ dir string }

func main() {
	plugin.Serve(func(settings map[string]string) (targets, error) {
		if !filepath.IsAbs(settings["dir"]) {
			return targets{}, errors.New("dir must be the absolute path of the targets directory")
		}
		return targets{dir: settings["dir"]}, nil
	})
}

func (t targets) List(_ context.Context, query witness.Query) (witness.Findings, error) {
	var found witness.Findings
	files, err := os.ReadDir(t.dir)
	if err != nil {
		return found, err // An empty answer would mean gone.
	}
	for _, alloc := range query.Allocs {
		for _, file := range files {
			if file.Name() == alloc.ID+".json" {
				found.Leftovers = append(found.Leftovers, witness.Leftover{
					ID: file.Name(), AllocID: alloc.ID, Clearable: true,
					What: "scrape target " + file.Name() + " is still there",
				})
			}
		}
	}
	return found, nil
}

func (t targets) Clear(_ context.Context, _ witness.Alloc, leftover witness.Leftover) error {
	if err := os.Remove(filepath.Join(t.dir, leftover.ID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
