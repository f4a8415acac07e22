package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Promtool provides Prometheus's promtool: the one on PATH, or else Debian's.
// That package is only unpacked, since installing it would start a server.
func Promtool(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("promtool"); err == nil {
		return path, nil
	}
	dir, err := cached("promtool", func(dir string) error {
		announce("fetching promtool from Debian")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		err := unpackPromtool(ctx, dir)
		if err != nil && CanInstall() {
			// A new machine has no package lists yet. One broken source fails the update.
			_ = run(ctx, "apt-get", "-o", "DPkg::Lock::Timeout=300", "update")
			err = unpackPromtool(ctx, dir)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("fetch promtool: %w; put it on PATH", err)
	}
	return filepath.Join(dir, "promtool"), nil
}

func unpackPromtool(ctx context.Context, dir string) error {
	work := filepath.Join(dir, "work")
	if err := os.MkdirAll(work, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	var errs []error
	// It has had a package of its own since Debian 13.
	for _, name := range []string{"promtool", "prometheus"} {
		download := exec.CommandContext(ctx, "apt-get", "download", name)
		download.Dir = work
		errs = append(errs, finish(download))
		if debs, _ := filepath.Glob(filepath.Join(work, "*.deb")); len(debs) > 0 {
			if err := run(ctx, "dpkg-deb", "--extract", debs[0], work); err != nil {
				return err
			}
			return os.Rename(filepath.Join(work, "usr/bin/promtool"), filepath.Join(dir, "promtool"))
		}
	}
	return errors.Join(errs...)
}
