package provision

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

const (
	// ReleasedCommit is the last release, from which every later build must be able to take over.
	ReleasedCommit = "81746697d3507c6d8cc2f4e37d28c2424e348990"
	// ReleasedVersion sorts before the version of the lab's own packages.
	ReleasedVersion = "0.0.0"
)

// Release is the last release, built.
type Release struct{ Binary, Deb string }

const buildRelease = `commit=$1 version=$2 arch=$3 dir=$4
git -C "$(git rev-parse --show-toplevel)" archive --output "$dir/source.tar" "$commit"
cd "$dir"
mkdir source
tar -xf source.tar -C source
GOFLAGS="$GOFLAGS -buildvcs=false" make -C source packages QUICK=1 FORMATS="deb tar" ARCHS="$arch" VERSION="$version" DIST=dist
mv source/dist/*.deb drainhold.deb
tar -xzf source/dist/*.tar.gz --strip-components 1 "drainhold_${version}_linux_$arch/drainhold"
rm -r source source.tar`

// Released builds ReleasedCommit from the history of the checkout that holds the working directory.
func Released(ctx context.Context) (Release, error) {
	short := ReleasedCommit[:7]
	dir, err := cached("released-"+short, func(dir string) error {
		announce("building the released commit %s", short)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		return finish(exec.CommandContext(ctx, "sh", "-ec", buildRelease, "sh", ReleasedCommit, ReleasedVersion, runtime.GOARCH, dir))
	})
	if err != nil {
		return Release{}, fmt.Errorf("build commit %s, which needs a clone with its history: %w", short, err)
	}
	return Release{Binary: filepath.Join(dir, "drainhold"), Deb: filepath.Join(dir, "drainhold.deb")}, nil
}
