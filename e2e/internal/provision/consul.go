package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// debianConsul is the version in Debian 11, which conda-forge lacks.
const debianConsul = "1.8.7"

// Consul provides the version in DRAINHOLD_LAB_CONSUL, or else DefaultConsul.
func Consul(ctx context.Context) (Program, error) {
	version := cmp.Or(os.Getenv("DRAINHOLD_LAB_CONSUL"), DefaultConsul)
	if _, err := LookPath("mmdebstrap"); err != nil || version != debianConsul {
		return provide(ctx, request{name: "consul", version: version, releaseURL: hashicorpReleases})
	}
	dir, err := cached("consul-"+version, func(dir string) error {
		announce("fetching consul %s from Debian", version)
		root := filepath.Join(dir, "root")
		defer os.RemoveAll(root)
		if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
			return err
		}
		if err := bootstrap(ctx, "--variant=extract", "--include=consul", `--aptopt=Acquire::Check-Valid-Until "false"`, "bullseye", root); err != nil {
			return err
		}
		return os.Rename(filepath.Join(root, "usr/bin/consul"), filepath.Join(dir, "bin", "consul"))
	})
	if err != nil {
		return Program{}, fmt.Errorf("fetch consul %s: %w", version, err)
	}
	return Program{Path: filepath.Join(dir, "bin", "consul"), Version: version}, nil
}
