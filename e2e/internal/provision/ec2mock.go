package provision

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const ec2MockVersion = "v1.13.0"

// EC2Mock builds Amazon's own mock of the instance metadata service.
func EC2Mock(ctx context.Context) (string, error) {
	dir, err := cached("ec2-metadata-mock-"+ec2MockVersion, func(dir string) error {
		announce("building amazon-ec2-metadata-mock %s", ec2MockVersion)
		install := exec.CommandContext(ctx, "go", "install", "github.com/aws/amazon-ec2-metadata-mock/cmd/...@"+ec2MockVersion)
		install.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		return finish(install)
	})
	if err != nil {
		return "", fmt.Errorf("build amazon-ec2-metadata-mock: %w", err)
	}
	return filepath.Join(dir, "ec2-metadata-mock"), nil
}
