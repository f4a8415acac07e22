package trusted

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnInterpretersScriptIsFoundBehindItsOptions(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"bash": 0o755, "env": 0o755, "python3": 0o755, "good": 0o755, "loose": 0o777} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		} else if err := os.Chmod(filepath.Join(dir, name), mode); err != nil {
			t.Fatal(err)
		}
	}
	for line, refused := range map[string]bool{
		"/bash /loose":                  true,
		"/bash -euo pipefail /loose":    true,
		"/bash +x /loose":               true,
		"/python3 -W ignore /loose":     true,
		"/python3 -O /loose":            true,
		"/env LANG=C /loose":            true,
		"/env -u LANG /loose":           true,
		"/env bash /loose":              true,
		"/env -i /bash -e /loose":       true,
		"/bash -o pipefail /good":       false,
		"/bash /good /loose":            false,
		"/bash -o pipefail -c /loose":   false,
		"/python3 -m module /loose":     false,
		"/env LANG=C program /loose":    false,
		"/env LANG=C bash /good /loose": false,
	} {
		err := Command(strings.Fields(strings.ReplaceAll(line, "/", dir+"/")))
		if (err != nil) != refused {
			t.Errorf("%s: %v", line, err)
		}
	}
}
