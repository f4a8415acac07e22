package provision

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// hostPackages maps each Debian package that the tests need to a program or file that shows it
// is there. Going by the file leaves another build of the same program, such as Docker's own,
// in place.
var hostPackages = []struct{ name, evidence string }{
	{"containernetworking-plugins", "/usr/lib/cni/bridge"},
	{"docker.io", "dockerd"},
	{"fish", "fish"},
	{"gcc", "gcc"}, // for the race detector
	{"git", "git"},
	{"haproxy", "haproxy"},
	{"iproute2", "ip"},
	{"iptables", "iptables"},
	{"libc6-dev", "/usr/include/stdlib.h"},
	{"lintian", "lintian"},
	{"man-db", "man"},
	{"mmdebstrap", "mmdebstrap"},
	{"rpm", "rpm"},
	{"rpmlint", "rpmlint"},
	{"systemd-container", "systemd-nspawn"},
	{"tmux", "tmux"},
	{"zsh", "zsh"},
}

const (
	guestSuite    = "bookworm"
	guestPackages = "systemd,systemd-sysv,dbus,docker.io,iproute2,rpm,procps"
)

// MissingPackages names the Debian packages that the tests need and this host lacks.
func MissingPackages() []string {
	var missing []string
	for _, p := range hostPackages {
		if _, err := LookPath(p.evidence); err != nil && !exists(p.evidence) {
			missing = append(missing, p.name)
		}
	}
	return missing
}

// CanInstall reports whether this is root on Debian or one of its derivatives.
func CanInstall() bool {
	return os.Geteuid() == 0 && exists("/etc/debian_version")
}

// Install installs Debian packages.
func Install(ctx context.Context, packages []string) error {
	apt := func(args ...string) error {
		cmd := exec.CommandContext(ctx, "apt-get", append([]string{"-o", "DPkg::Lock::Timeout=300"}, args...)...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
		return finish(cmd)
	}
	// One broken source fails the update, though the others may serve all that is needed.
	if err := apt("update"); err != nil {
		announce("going on after: %v", err)
	}
	return apt(append([]string{"install", "--yes", "--no-install-recommends"}, packages...)...)
}

// GuestRoot provides the root file system of a Debian host with systemd and Docker. It is shared,
// so callers must not write to it. Building it needs root.
func GuestRoot(ctx context.Context) (string, error) {
	contents := sha256.Sum256([]byte(guestPackages))
	return cached(fmt.Sprintf("guest-%s-%x", guestSuite, contents[:4]), func(dir string) error {
		announce("building the guest's root file system (%s)", strings.ReplaceAll(guestPackages, ",", ", "))
		cmd := exec.CommandContext(ctx, "mmdebstrap", "--mode=root", "--format=directory", "--variant=apt",
			"--include="+guestPackages, guestSuite, dir)
		// An interrupted build must not leave /dev or /proc mounted in a directory that we delete.
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return finish(cmd)
	})
}
