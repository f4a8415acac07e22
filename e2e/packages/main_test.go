// Package packages tests what `make packages` builds, and the ways to install it.
package packages

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const checkout = "../.."

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "true" {
			t.Fatalf("with CI=true nothing may be skipped, but this test needs %s", program)
		} else if err != nil {
			t.Skipf("needs %s", program)
		}
	}
}

// sh runs a script on this host, which must succeed, and returns all that it printed.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, output)
	}
	return strings.TrimSpace(string(output))
}
