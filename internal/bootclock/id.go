package bootclock

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A soft reboot keeps the kernel's boot ID, and /run. So each shutdown leaves a
// name there for the next boot, which only a soft one finds.
const (
	nameFile     = "/run/drainhold/soft-boot"
	nextNameFile = nameFile + ".next"
)

// BootID identifies this boot. Instants of different boots cannot be compared.
var BootID = sync.OnceValue(func() string {
	kernel, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "unknown"
	}
	id := strings.TrimSpace(string(kernel))
	if name, err := os.ReadFile(nameFile); err == nil {
		id += "+" + string(name)
	}
	return id
})

// BootEnds is called once the host is stopping.
func BootEnds() error {
	if err := os.MkdirAll(filepath.Dir(nextNameFile), 0o755); err != nil {
		return err
	}
	return os.WriteFile(nextNameFile, []byte(rand.Text()), 0o644)
}

// BootGoesOn takes BootEnds back.
func BootGoesOn() { _ = os.Remove(nextNameFile) }

// BootBegins gives a soft boot its own ID. It is called before any process of
// that boot uses BootID, and does nothing at any other time.
func BootBegins() error {
	if err := os.Rename(nextNameFile, nameFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
