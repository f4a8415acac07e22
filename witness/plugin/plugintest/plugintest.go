// Package plugintest runs a plugin in a test just as the agent would.
package plugintest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/internal/pluginhost"
	"github.com/drainhold/drainhold/witness"
)

// Build compiles a plugin's main package, such as ".", and returns the
// program's path. The program is removed when the test ends.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	path := filepath.Join(privateDir(t), "plugin")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", path, pkg).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	if err := os.Chmod(path, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// Start runs the program at path until the test ends. If it does not start,
// every call to the witness says why.
func Start(t testing.TB, path string, settings map[string]string) witness.Witness {
	t.Helper()
	config := pluginhost.Config{Name: "plugin", Path: path, Settings: settings, RunDir: privateDir(t)}
	started := pluginhost.Start(config, hclog.New(&hclog.LoggerOptions{Output: t.Output()}))
	t.Cleanup(started.Close)
	return started
}

// privateDir is short enough for a socket, and private whatever the umask.
func privateDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "plugin")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
