package inforce

import (
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bounded"
)

// Volatile reports whether a boot empties a directory and keeps the rest. A host
// that is all in memory comes up as a new node, which has no return to wait for.
func Volatile(dir string) bool { return inMemory(dir) && !inMemory("/") }

func inMemory(dir string) bool {
	found, _ := bounded.Get(dir, diskWait, func() (bool, error) {
		var fs unix.Statfs_t
		err := unix.Statfs(dir, &fs)
		return uint32(fs.Type) == unix.TMPFS_MAGIC || uint32(fs.Type) == unix.RAMFS_MAGIC, err
	})
	return found
}
