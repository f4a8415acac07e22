// Package distro asks the host's Linux distribution about its updates.
package distro

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"
)

const requiredTimeout = 2 * time.Minute

// requiredFiles are what Debian's and SUSE's updates leave.
var requiredFiles = []string{"/run/reboot-required", "/run/reboot-needed"}

// RebootRequired reports whether the distribution says that a reboot is needed.
func RebootRequired(ctx context.Context) (bool, error) {
	for _, path := range requiredFiles {
		if _, err := os.Stat(path); err == nil {
			return true, nil
		}
	}
	// Fedora and its relatives leave no file, and have to be asked.
	for _, ask := range [][]string{{"needs-restarting", "-r"}, {"dnf", "needs-restarting", "-r"}} {
		if _, err := exec.LookPath(ask[0]); err != nil {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, requiredTimeout)
		defer cancel()
		command := exec.CommandContext(ctx, ask[0], ask[1:]...)
		command.Env, command.WaitDelay = append(os.Environ(), "LC_ALL=C"), time.Second
		output, err := command.CombinedOutput()
		// Exit 1 means both "needed" and "failed".
		if needed := bytes.Contains(output, []byte("Reboot is required")); err == nil || needed {
			return needed, nil
		}
		return false, fmt.Errorf("cannot tell whether a reboot is needed: %s failed (%w); install dnf's needs-restarting plugin", ask[0], err)
	}
	return false, nil
}
