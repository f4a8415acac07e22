package provision

import (
	"context"
	"fmt"
	"os/exec"
)

// The versions of Podman and of Nomad's driver for it that the lab runs.
const (
	podmanVersion       = "5.8.2"
	podmanDriverVersion = "0.5.2"
)

// Podman provides a prefix with Podman, its helpers, jq and nomad-driver-podman. Debian has no
// driver, so it needs micromamba.
func Podman(ctx context.Context) (string, error) {
	return cached("podman-"+podmanVersion+"-"+podmanDriverVersion, func(dir string) error {
		micromamba, err := exec.LookPath("micromamba")
		if err != nil {
			return fmt.Errorf("fetch Podman and its driver: %w; install micromamba", err)
		}
		announce("fetching podman %s and nomad-driver-podman %s from conda-forge", podmanVersion, podmanDriverVersion)
		return run(ctx, micromamba, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge",
			"podman="+podmanVersion, "nomad-driver-podman="+podmanDriverVersion, "jq")
	})
}
