// Package released checks that the product still offers all that the last release did.
package released

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// optional ends the line of a JSON field that may be left out. Always giving it is no change.
const optional = ", optional"

// renewing is not a flag, since a scenario's sandbox gets only the environment.
func renewing() bool { return os.Getenv("DRAINHOLD_LAB_RENEW") != "" }

// golden returns a file of testdata, which at a release first becomes today's.
func golden(t lab.T, name, today string) string {
	t.Helper()
	path := filepath.Join("testdata", name)
	if renewing() && !t.Failed() {
		if err := os.WriteFile(path, []byte(today), 0o644); err != nil {
			t.Fatalf("%v", err)
		}
	}
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		t.Fatalf("%s is missing or empty: %v", path, err)
	}
	return string(data)
}

// wantStillOffered checks that each line of a golden file is among today's facts.
func wantStillOffered(t lab.T, name string, today []string) {
	t.Helper()
	today = slices.Compact(slices.Sorted(slices.Values(today)))
	for line := range strings.Lines(golden(t, name, strings.Join(today, "\n")+"\n")) {
		fact := strings.TrimSuffix(line, "\n")
		if !slices.Contains(today, fact) && !slices.Contains(today, strings.TrimSuffix(fact, optional)) {
			t.Errorf("%s: released, but now gone or changed: %s", name, fact)
		}
	}
}
