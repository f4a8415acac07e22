// Package trusted finds out who could change what root is about to run.
package trusted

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

// File reports whether nobody but root and this process's user can change or replace
// a file. It looks at every directory on the way there, through symbolic links. Its
// errors say what depends on the file, such as a "plugin".
func File(path, what string) error {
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
			return fmt.Errorf("%w; install the %s, or correct its path", err, what)
		}
		if err := checkWriters(next, what, info); err != nil {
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
	return nil
}

// Program is File for one that must be executable.
func Program(path, what string) error {
	if err := File(path, what); err != nil {
		return err
	}
	switch info, err := os.Stat(path); {
	case err != nil:
		return fmt.Errorf("%w; correct the %s's path", err, what)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q is not a file; give the path of the %s's program", path, what)
	case info.Mode()&0o111 == 0:
		return fmt.Errorf("%q is not executable; mend that with chmod +x", path)
	}
	return nil
}

// checkWriters covers ACLs too: one that grants writing shows in the group's bits.
func checkWriters(path, what string, info fs.FileInfo) error {
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != os.Geteuid() {
		return fmt.Errorf("%q belongs to user %d, who could replace the %s; give it to root with chown, or move the %[3]s", path, owner, what)
	}
	mode := info.Mode()
	// In a sticky directory only its owner can replace an entry, and that is checked next.
	exempt := mode&fs.ModeSymlink != 0 || (mode.IsDir() && mode&fs.ModeSticky != 0)
	if mode&0o022 != 0 && !exempt {
		return fmt.Errorf("%q has mode %04o, so others could replace the %s; mend that with chmod go-w, or move the %[3]s", path, mode.Perm(), what)
	}
	return nil
}
