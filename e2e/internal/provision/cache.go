// Package provision fetches the real programs that the lab runs and keeps them in a cache.
package provision

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// CacheDir is DRAINHOLD_LAB_CACHE, or else "drainhold" in the user's cache directory.
func CacheDir() (string, error) {
	if dir := os.Getenv("DRAINHOLD_LAB_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache directory: %w; set DRAINHOLD_LAB_CACHE", err)
	}
	return filepath.Join(dir, "drainhold"), nil
}

// cached returns the directory of a cache entry, and has fill create it if it is missing. An
// entry appears whole or not at all, and only one process fills it.
func cached(name string, fill func(dir string) error) (string, error) {
	root, err := CacheDir()
	if err != nil {
		return "", err
	}
	entry := filepath.Join(root, name)
	if exists(entry) {
		return entry, nil
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", fmt.Errorf("%w; set DRAINHOLD_LAB_CACHE to a directory you can write", err)
	}
	lock, err := os.Create(entry + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if exists(entry) {
		return entry, nil
	}

	partial := entry + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return "", err
	}
	return entry, os.Rename(partial, entry)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// LookPath is exec.LookPath that also tries the sbin directories, which not every PATH has.
func LookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if path, sbinErr := exec.LookPath(filepath.Join(dir, name)); sbinErr == nil {
			return path, nil
		}
	}
	return "", err
}

func run(ctx context.Context, name string, args ...string) error {
	return finish(exec.CommandContext(ctx, name, args...))
}

// finish runs cmd and keeps its output for the error.
func finish(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func announce(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}
