package packages

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// TestDist makes a quick build for this architecture, or under `make test-all` a release's.
func TestDist(t *testing.T) {
	t.Parallel()
	need(t, "make", "dpkg-deb", "rpm")
	dist, archs, lintian := t.TempDir(), []string{"amd64", "arm64"}, "lintian --allow-root --fail-on error,warning"
	settings := []string{"DIST=" + dist, "VERSION=1.2.0~rc1"}
	if !lab.All() {
		archs, settings = []string{runtime.GOARCH}, append(settings, "QUICK=1", "ARCHS="+runtime.GOARCH)
		lintian += " --suppress-tags uses-no-compression-for-data-tarball"
	}
	sh(t, checkout, `make packages "$@"`, settings...)
	root := filepath.Join(dist, runtime.GOARCH)
	for _, arch := range archs {
		sh(t, dist, `dpkg-deb --extract "drainhold_1.2.0~rc1-1_$1.deb" "$1"`, arch)
	}

	t.Run("checksums cover every file", func(t *testing.T) {
		if got := sh(t, dist, "sha256sum --check SHA256SUMS"); strings.Count(got, ": OK") != 3*len(archs) {
			t.Errorf("want a deb, an rpm and a tarball for each of %v, got:\n%s", archs, got)
		}
	})
	t.Run("programs are static and for their architecture", func(t *testing.T) {
		for _, arch := range archs {
			wantStatic(t, filepath.Join(dist, arch, "usr/bin/drainhold"), arch)
			wantStatic(t, filepath.Join(dist, arch, "usr/lib/drainhold/drainhold-haproxy"), arch)
			rpmArch := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
			lab.WantText(t, sh(t, dist, `rpm --query --package "drainhold-1.2.0~rc1-1.$1.rpm"`, rpmArch), "drainhold-1.2.0~rc1-1."+rpmArch)
		}
	})
	t.Run("the tarball works", func(t *testing.T) {
		got := sh(t, dist, `tar -xzvf "$1.tar.gz"; "$1/drainhold" version`, "drainhold_1.2.0~rc1_linux_"+runtime.GOARCH)
		lab.WantText(t, got, "drainhold 1.2.0~rc1 ", "/systemd/drainhold-hold.service", "/acl/nomad-drainhold.hcl", "/man/drainhold.1.gz", "/LICENSE")
	})
	t.Run("licences of linked modules are there", func(t *testing.T) {
		lab.WantText(t, sh(t, root, "gzip -dc usr/share/doc/drainhold/THIRD-PARTY-LICENSES.gz | grep '^==== '"),
			"github.com/hashicorp/nomad/api@", "google.golang.org/grpc@")
	})
	t.Run("lintian", func(t *testing.T) {
		need(t, "lintian")
		sh(t, dist, lintian+" *.deb")
	})
	t.Run("rpmlint", func(t *testing.T) {
		need(t, "rpmlint")
		lab.WantText(t, sh(t, checkout, `rpmlint --config packaging/rpmlint.toml "$1"/*.rpm`, dist), " 0 errors")
	})
	t.Run("man pages", func(t *testing.T) { testManPages(t, root) })
	for _, shell := range []string{"bash", "zsh", "fish"} {
		t.Run(shell+" completes", func(t *testing.T) { testCompletion(t, root, shell) })
	}
}

func wantStatic(t *testing.T, path, arch string) {
	t.Helper()
	program, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; program.Machine != want {
		t.Errorf("%s is for %v, want %v", path, program.Machine, want)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s is linked dynamically", path)
	}
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func testManPages(t *testing.T, root string) {
	need(t, "man")
	read := func(section, name string) string {
		const man = `LC_ALL=C.UTF-8 MANWIDTH=100 man --warnings -M "$PWD/usr/share/man" "$@"`
		if warnings := sh(t, root, man+" >/dev/null", section, name); warnings != "" {
			t.Errorf("%s(%s): %s", name, section, warnings)
		}
		return sh(t, root, man, section, name)
	}

	page := read("1", "drainhold")
	commands := captures(`(?m)^  (\w+(?: \w+)?)  `, sh(t, root, "usr/bin/drainhold help"))
	if !slices.Contains(commands, "hook stop") {
		t.Fatalf("the help lists %q", commands)
	}
	for _, command := range commands {
		lab.WantText(t, page, "\n   drainhold "+command)
		lab.WantText(t, page, captures(`(?m)^ ( -[a-z].*)$`, sh(t, root, "usr/bin/drainhold $1 -help", command))...)
	}

	settings := captures(`(?m)^ *# *(\w+ = .*)$`, sh(t, root, "cat etc/drainhold/drainhold.hcl"))
	lab.WantText(t, read("5", "drainhold.hcl"), append(settings, `timeout = "5m"`, "The shutdown block")...)
}

// completions pairs what is typed before a Tab with the line that results.
var completions = [][2]string{
	{"dra", "drain"},
	{"hoo", "hook"},
	{"hook sw", "hook sweep"},
	{"completion zs", "completion zsh"},
	{"drain -dead", "drain -deadline"},
	{"drain -json -m text -ignore", "drain -json -m text -ignore-system"},
	{"hook stop -conf", "hook stop -config"},
	{"status -config sample.", "status -config sample.hcl"},
	{"config validate sample.", "config validate sample.hcl"},
	// These have nothing to offer.
	{"status -dead", "status -dead"},
	{"drain -m sample.", "drain -m sample."},
}

// typist presses Tab in an interactive shell on a terminal, where drainhold only records its arguments.
const typist = `setup=$1 shell=$2; shift 2
{
	echo "$setup"
	echo 'drainhold() { echo "$*" >>lines; }'
	printf 'drainhold %s\t\n' "$@"
	echo exit
} | HOME=$PWD TERM=xterm timeout 100 script --quiet --command "$shell" /dev/null >/dev/null
cat lines`

// fishTypist asks fish what a Tab would put in, where there is one choice.
const fishTypist = `set fish_complete_path $argv[1]/usr/share/fish/vendor_completions.d
set PATH $argv[1]/usr/bin $PATH
for typed in $argv[2..-1]
	set choices (complete --do-complete "drainhold $typed" | string replace --regex '\t.*' '')
	set last (string split ' ' -- $typed)[-1]
	set choices (string match -- "$last*" $choices)
	test (count $choices) = 1; or set choices $last
	string replace --regex -- '[^ ]*$' $choices $typed
end
true`

func testCompletion(t *testing.T, root, shell string) {
	need(t, shell, "script")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "sample.hcl"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	script, args := typist, []string{"source " + root + "/usr/share/bash-completion/completions/drainhold", "bash --norc -i"}
	switch shell {
	case "zsh":
		args = []string{"fpath=(" + root + "/usr/share/zsh/vendor-completions $fpath); autoload compinit; compinit -u -D", "zsh -f -i"}
	case "fish":
		script, args = `HOME=$PWD fish --command "$@"`, []string{fishTypist, root}
	}
	var want []string
	for _, c := range completions {
		args, want = append(args, c[0]), append(want, c[1])
	}
	if got := strings.Split(sh(t, dir, script, args...), "\n"); !slices.Equal(got, want) {
		t.Errorf("got\n%q, want\n%q", got, want)
	}
}
