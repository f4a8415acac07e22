package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin/plugintest"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

func TestKeepsTheContract(t *testing.T) {
	dir := t.TempDir()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	witnesstest.Run(t, witnesstest.Subject{
		Witness: plugintest.Start(t, plugintest.Build(t, "."), map[string]string{"dir": dir}),
		Leave: func() witness.Alloc {
			alloc := witness.Alloc{ID: rand.Text(), Type: "service"}
			must(os.WriteFile(filepath.Join(dir, alloc.ID+".json"), nil, 0o600))
			return alloc
		},
		Bystander: func(witness.Alloc) func() error {
			path := filepath.Join(dir, "another-node.json")
			must(os.WriteFile(path, nil, 0o600))
			return func() error { _, err := os.Stat(path); return err }
		},
		Break: func() func() {
			must(os.Rename(dir, dir+".away"))
			return func() { must(os.Rename(dir+".away", dir)) }
		},
	})
}
