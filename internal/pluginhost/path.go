package pluginhost

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// mostLinks is the kernel's own limit.
const mostLinks = 40

// CheckPath reports whether path is a program that nobody but root and this
// process's user can change or replace. It looks at every directory on the way
// there, through symbolic links.
func CheckPath(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("the path %q is not absolute; give all of it, from /", path)
	}
	at, links := "/", 0
	// The first name is empty, and stands for the root.
	for names := strings.Split(path, "/"); len(names) > 0; {
		next := filepath.Join(at, names[0])
		names = names[1:]
		info, err := os.Lstat(next)
		if err != nil {
			return fmt.Errorf("%w; install the plugin, or correct its path", err)
		}
		if err := checkWriters(next, info); err != nil {
			return err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		if links++; links > mostLinks {
			return fmt.Errorf("%q leads through too many symbolic links; give the program's own path", path)
		}
		target, err := os.Readlink(next)
		if err != nil {
			return err
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	switch info, err := os.Stat(path); {
	case err != nil:
		return fmt.Errorf("%w; correct the plugin's path", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q is not a file; give the path of the plugin's program", path)
	case info.Mode()&0o111 == 0:
		return fmt.Errorf("%q is not executable; mend that with chmod +x", path)
	}
	return nil
}

// checkWriters covers ACLs too: one that grants writing shows in the group's bits.
func checkWriters(path string, info fs.FileInfo) error {
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != os.Geteuid() {
		return fmt.Errorf("%q belongs to user %d, who could replace the plugin; give it to root with chown, or move the plugin", path, owner)
	}
	mode := info.Mode()
	// In a sticky directory only its owner can replace an entry, and that is checked next.
	exempt := mode&fs.ModeSymlink != 0 || (mode.IsDir() && mode&fs.ModeSticky != 0)
	if mode&0o022 != 0 && !exempt {
		return fmt.Errorf("%q has mode %04o, so others could replace the plugin; mend that with chmod go-w, or move the plugin", path, mode.Perm())
	}
	return nil
}
