package distro

import (
	"context"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyTheDistributionsOwnWordMeansThatARebootIsRequired(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	flagFile, original := filepath.Join(dir, "reboot-required"), requiredFiles
	requiredFiles = []string{flagFile}
	t.Cleanup(func() { requiredFiles = original })
	for _, c := range []struct {
		file, content string
		want, fails   bool
	}{
		{"unrelated", "", false, false},
		{"dnf", "#!/bin/sh\necho 'No such command: needs-restarting'; exit 1", false, true},
		{"dnf", "#!/bin/sh\necho 'Reboot is required to fully utilize these updates.'; exit 1", true, false},
		{"needs-restarting", "#!/bin/sh\necho 'Reboot should not be necessary.'", false, false},
		{"reboot-required", "", true, false},
	} {
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o700); err != nil {
			t.Fatal(err)
		}
		if got, err := RebootRequired(context.Background()); got != c.want || (err != nil) != c.fails {
			t.Errorf("with %s holding %q: got %v, %v", c.file, c.content, got, err)
		}
	}
}
