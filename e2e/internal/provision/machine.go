package provision

import (
	"context"
	"crypto/sha256"
	"fmt"
)

const machinePackages = guestPackages + ",udev,kmod,linux-image-amd64"

// MachineRoot is GuestRoot with a kernel and its initial file system, for qemu.
func MachineRoot(ctx context.Context) (string, error) {
	contents := sha256.Sum256([]byte(machinePackages))
	return cached(fmt.Sprintf("machine-%s-%x", Debian12, contents[:4]), func(dir string) error {
		announce("building the root file system of a virtual machine")
		return bootstrap(ctx, "--variant=apt", "--include="+machinePackages, Debian12, dir)
	})
}
