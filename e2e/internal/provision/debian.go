package provision

import (
	"cmp"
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
	{"dbus", "dbus-daemon"},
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

// The Debian releases that a guest can run.
const (
	Debian11 = "bullseye" // systemd 247, Docker 20.10
	Debian12 = "bookworm" // systemd 252, Docker 20.10
	Debian13 = "trixie"   // systemd 257, Docker 26.1
)

const guestPackages = "systemd,systemd-sysv,dbus,docker.io,iproute2,rpm,procps"

// MissingPackages names the Debian packages that the tests need and this host lacks.
func MissingPackages() []string {
	var missing []string
	for _, p := range hostPackages {
		if _, err := LookPath(p.evidence); err != nil && !exists(p.evidence) {
			missing = append(missing, p.name)
		}
	}
	if _, err := LookPath("javac"); err != nil && Slow {
		missing = append(missing, "default-jdk-headless")
	}
	if _, err := LookPath("newuidmap"); err != nil && Slow {
		missing = append(missing, "uidmap")
	}
	if _, err := LookPath("qemu-system-x86_64"); err != nil && Slow {
		missing = append(missing, "qemu-system-x86", "e2fsprogs")
	}
	if _, err := LookPath("ansible-playbook"); err != nil && Slow {
		missing = append(missing, "ansible-core")
	}
	if _, err := LookPath("ssh-keygen"); err != nil && Slow {
		missing = append(missing, "openssh-client")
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
// so callers must not write to it. Building it needs root. The suite is by default
// DRAINHOLD_LAB_GUEST, or else Debian12.
func GuestRoot(ctx context.Context, suite string) (string, error) {
	return guestRoot(ctx, suite, guestPackages)
}

// SSHGuestRoot is GuestRoot with what Ansible needs of a host.
func SSHGuestRoot(ctx context.Context, suite string) (string, error) {
	return guestRoot(ctx, suite, guestPackages+",openssh-server,libpam-systemd,sudo,python3,python3-apt,xz-utils")
}

func guestRoot(ctx context.Context, suite, packages string) (string, error) {
	suite = cmp.Or(suite, os.Getenv("DRAINHOLD_LAB_GUEST"), Debian12)
	if suite != Debian11 && suite != Debian12 && suite != Debian13 {
		return "", fmt.Errorf("no guest runs %q; set DRAINHOLD_LAB_GUEST to %s, %s or %s", suite, Debian11, Debian12, Debian13)
	}
	contents := sha256.Sum256([]byte(packages))
	return cached(fmt.Sprintf("guest-%s-%x", suite, contents[:4]), func(dir string) error {
		announce("building the root file system of a %s guest (%s)", suite, strings.ReplaceAll(packages, ",", ", "))
		return bootstrap(ctx, "--variant=apt", "--include="+packages, suite, dir)
	})
}

func bootstrap(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "mmdebstrap", append([]string{"--mode=root", "--format=directory"}, args...)...)
	// An interrupted build must not leave /dev or /proc mounted in a directory that we delete.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return finish(cmd)
}
