package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// The versions that the lab runs unless told otherwise.
const (
	DefaultNomad  = "1.11.3"
	DefaultConsul = "1.7.3"
)

// Program is an executable that is ready to run.
type Program struct {
	Path    string
	Version string
}

// Nomad provides the given version of Nomad. Without one it takes DRAINHOLD_LAB_NOMAD, and
// without that DefaultNomad, for which any version on PATH may stand in.
func Nomad(ctx context.Context, version string) (Program, error) {
	version = cmp.Or(version, os.Getenv("DRAINHOLD_LAB_NOMAD"))
	return provide(ctx, request{
		name:       "nomad",
		version:    cmp.Or(version, DefaultNomad),
		anyOnPath:  version == "",
		releaseURL: hashicorpReleases,
	})
}

type request struct {
	name, version string
	anyOnPath     bool
	releaseURL    string
}

var (
	plainVersion   = regexp.MustCompile(`^\d+\.\d+\.\d+$`)
	printedVersion = regexp.MustCompile(`v(\d+\.\d+\.\d+)`)
)

func provide(ctx context.Context, r request) (Program, error) {
	if !plainVersion.MatchString(r.version) {
		return Program{}, fmt.Errorf("%q is not a version of %s; give three numbers, such as %s", r.version, r.name, DefaultNomad)
	}
	micromamba, err := exec.LookPath("micromamba")
	hasMicromamba := err == nil
	if !hasMicromamba {
		if found, ok := onPath(ctx, r.name); ok && (r.anyOnPath || found.Version == r.version) {
			return found, nil
		}
	}
	dir, err := cached(r.name+"-"+r.version, func(dir string) error {
		if hasMicromamba {
			announce("fetching %s %s from conda-forge", r.name, r.version)
			return run(ctx, micromamba, "create", "--yes", "--quiet", "--prefix", dir,
				"--override-channels", "--channel", "conda-forge", r.name+"="+r.version)
		}
		announce("fetching %s %s from %s", r.name, r.version, r.releaseURL)
		return download(ctx, r, filepath.Join(dir, "bin", r.name))
	})
	if err != nil {
		return Program{}, fmt.Errorf("fetch %s %s: %w", r.name, r.version, err)
	}
	return Program{Path: filepath.Join(dir, "bin", r.name), Version: r.version}, nil
}

func onPath(ctx context.Context, name string) (Program, bool) {
	path, err := exec.LookPath(name)
	if err != nil {
		return Program{}, false
	}
	out, err := exec.CommandContext(ctx, path, "version").Output()
	match := printedVersion.FindSubmatch(out)
	if err != nil || match == nil {
		return Program{}, false
	}
	return Program{Path: path, Version: string(match[1])}, true
}
