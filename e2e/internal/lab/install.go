package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// PackageVersion is the version that InstallDrainhold installs.
const PackageVersion = "0.0.1"

// Emptying is the setting that has a shutdown stop a lone guest's work through Nomad, as if it could move.
const Emptying = "shutdown { keep_unmovable = false }\n"

// PackageRequest names a package. It is exported only for net/rpc.
type PackageRequest struct{ Format, Version string }

func (o *outside) Package(r PackageRequest, content *[]byte) (err error) {
	*content, err = once(fmt.Sprint("package ", r), func() ([]byte, error) {
		dist, err := os.MkdirTemp("", "drainhold-package")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dist)
		if _, err := runInCheckout("make", "packages", "QUICK=1", "ARCHS="+runtime.GOARCH,
			"FORMATS="+r.Format, "VERSION="+r.Version, "DIST="+dist); err != nil {
			return nil, err
		}
		files, err := filepath.Glob(filepath.Join(dist, "*."+r.Format))
		if err != nil || len(files) != 1 {
			return nil, fmt.Errorf("make packages wrote %q, not one %s", files, r.Format)
		}
		return os.ReadFile(files[0])
	})
	return err
}

// Package builds the "deb" or "rpm" for this architecture, once for all scenarios of a package.
// The path that it returns is valid in guests too.
func (l *Lab) Package(format, version string) string {
	l.Helper()
	file := l.Path("bin", "drainhold-"+version+"."+format)
	if _, err := os.Stat(file); err != nil {
		var content []byte
		l.Must(l.outside.Call("outside.Package", PackageRequest{format, version}, &content))
		l.Must(os.WriteFile(file, content, 0o644))
	}
	return file
}

// InstallDrainhold installs the deb with dpkg, does WaitArmed, and returns dpkg's result. Files
// that are already in /etc/drainhold are kept. Without a drainhold.env there, one is written from
// g.Env, unless that is empty.
func (g *Guest) InstallDrainhold() Result {
	l := g.lab
	l.Helper()
	const envFile = "/etc/drainhold/drainhold.env"
	if _, err := os.Stat(g.Path(envFile)); err != nil && len(g.Env) > 0 {
		g.WriteFile(envFile, strings.Join(g.Env, "\n")+"\n")
		l.Must(os.Chmod(g.Path(envFile), 0o600))
	}
	result := g.Exec("dpkg", "--force-confold", "--force-unsafe-io", "--install", l.Package("deb", PackageVersion)).WantExit(0)
	g.WaitArmed()
	return result
}

// WaitArmed waits until the agent, the hold and the sweep are active, and logind lists the agent's lock.
func (g *Guest) WaitArmed() {
	g.lab.Helper()
	g.lab.Retry("drainhold to be armed on "+g.Name, func() error {
		states, _ := g.output("systemctl", "is-active", "drainhold.service", "drainhold-hold.service", "drainhold-sweep.service")
		if states != "active\nactive\nactive" {
			return fmt.Errorf("the agent, the hold and the sweep are %q", strings.Fields(states))
		}
		pid, _ := g.output("systemctl", "show", "--property=MainPID", "--value", "drainhold.service")
		if locks, _ := g.output("systemd-inhibit", "--list", "--no-legend"); !strings.Contains(locks, " "+pid+" ") {
			return fmt.Errorf("process %s holds none of the locks %q", pid, locks)
		}
		return nil
	})
}
