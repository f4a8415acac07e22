package packages

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// testGit makes git independent of the user's settings.
const testGit = `export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=test GIT_COMMITTER_NAME=test
export GIT_AUTHOR_EMAIL=test@example.invalid GIT_COMMITTER_EMAIL=test@example.invalid
`

func absoluteCheckout(t *testing.T) string {
	t.Helper()
	path, err := filepath.Abs(checkout)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVersionsSortAsTheHistoryDoes(t *testing.T) {
	t.Parallel()
	need(t, "git", "dpkg", "rpm")
	script := filepath.Join(absoluteCheckout(t), "packaging/version.sh")
	versions := strings.Fields(sh(t, t.TempDir(), testGit+`commit() { git commit --quiet --allow-empty --message change; }
		"$1"
		git init --quiet; commit; "$1"
		commit; "$1"
		commit; git tag v0.0.1-rc.1; "$1"
		commit; "$1"
		commit; git tag v0.0.1; "$1"
		commit; "$1"
		commit; git tag v0.0.2; "$1"`, script))
	if len(versions) != 8 || versions[3] != "0.0.1~rc.1" || versions[5] != "0.0.1" {
		t.Fatalf("the versions are %q", versions)
	}
	for i, later := range versions[1:] {
		sh(t, ".", `dpkg --compare-versions "$1" lt "$2"
			test "$(rpm --eval "%{lua:print(rpm.vercmp('$1', '$2'))}")" = -1`, versions[i], later)
	}
}

func TestGoInstallGivesAWorkingProgram(t *testing.T) {
	t.Parallel()
	need(t, "git")
	dir := t.TempDir()
	// The repository holds the files as they are now, committed or not.
	sh(t, dir, testGit+`git init --quiet origin
		git -C "$1" --git-dir "$PWD/origin/.git" --work-tree . add --all
		git -C origin commit --quiet --message release
		git -C origin tag v0.3.0
		git clone --quiet "file://$PWD/origin" clone`, absoluteCheckout(t))
	wantWorking := func(t *testing.T, bin string) {
		t.Helper()
		lab.WantText(t, sh(t, dir, `"$1/drainhold" version; "$1/drainhold" config validate clone/packaging/etc/drainhold.hcl`, bin), "drainhold 0.3.0 ")
	}

	t.Run("from a clone", func(t *testing.T) {
		sh(t, dir, `CGO_ENABLED=0 GOBIN=$PWD/from-clone go install -C clone -buildvcs=true ./cmd/drainhold`)
		wantWorking(t, "from-clone")
	})
	// The next one compiles every module afresh.
	if !lab.All() {
		return
	}
	t.Run("from a git URL", func(t *testing.T) {
		// A module cache of its own keeps the made-up release out of the user's, which serves the
		// other modules. Only file URLs are allowed, so nothing is fetched from the network.
		sh(t, dir, `module=github.com/drainhold/drainhold
			go mod download -C clone
			export GOPROXY="file://$(go env GOMODCACHE)/cache/download" GONOPROXY=$module GOSUMDB=off
			export GOMODCACHE=$PWD/modules GOFLAGS="-modcacherw -trimpath" CGO_ENABLED=0 GOBIN=$PWD/from-url
			export GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1
			export GIT_CONFIG_KEY_0="url.file://$PWD/origin.insteadOf" GIT_CONFIG_VALUE_0=https://$module
			go install $module/cmd/drainhold@v0.3.0`)
		wantWorking(t, "from-url")
	})
}
