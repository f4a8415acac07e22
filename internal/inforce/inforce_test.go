package inforce

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/internal/port"
)

func TestACommandIsARivalOnlyIfItDoesDrainholdsWork(t *testing.T) {
	for text, want := range map[string]port.Deed{
		"/usr/bin/nomad node drain -enable -self -yes":            port.Drains,
		"$NOMAD node-drain -self \\\n  --enable":                  port.Drains,
		"nomad node eligibility -disable -self":                   port.Drains,
		"curl -d @spec localhost:4646/v1/node/$id/drain":          port.Drains,
		"/usr/bin/drainhold drain -deadline 1m":                   port.Drains,
		"/usr/bin/drainhold drain -resume-after-boot":             0,
		"# nomad node drain -enable -self":                        0,
		"nomad node drain -monitor -self; other -enable":          0,
		"kubectl drain node-1":                                    0,
		"docker stop -t 5 $(docker ps -a -q)":                     port.StopsTasks,
		"docker kill `/usr/bin/docker ps -q`":                     port.StopsTasks,
		"docker ps -q | xargs -r docker stop":                     port.StopsTasks,
		"/usr/bin/podman stop --all":                              port.StopsTasks,
		"pkill -f nomad":                                          port.StopsTasks,
		"/usr/bin/docker stop registry":                           0,
		"docker stop $(docker ps -q --filter name=registry)":      0,
		"/usr/bin/podman stop --all --filter restart-policy=true": 0,
		"nomad node drain -self -disable":                         port.Returns,
		"nomad node eligibility -enable -self":                    port.Returns,
	} {
		for deed := range deeds {
			if got := does(text, deed); got != (deed == want) {
				t.Errorf("%q does deed %d: %t", text, deed, got)
			}
		}
	}
}

func TestOnlyACycleOfJobsAtOrBeforeARootCounts(t *testing.T) {
	for name, c := range map[string]struct {
		order order
		want  string
	}{
		"none":                   {order{"root": {"a", "b"}, "a": {"b"}}, ""},
		"the shortest":           {order{"root": {"a", "c"}, "a": {"b"}, "b": {"root"}, "c": {"root"}}, "root c"},
		"through an idle unit":   {order{"root": {"idle"}, "idle": {"root"}}, ""},
		"beside an idle unit":    {order{"root": {"idle", "a"}, "idle": {"root"}, "a": {"b"}, "b": {"root"}}, "root a b"},
		"before a root":          {order{"a": {"b"}, "b": {"a", "root"}}, "a b"},
		"that no root waits for": {order{"root": {"a"}, "a": {"b"}, "b": {"a"}}, ""},
	} {
		ring := c.order.ring([]string{"root"}, func(unit string) bool { return unit != "idle" })
		if got := strings.Join(ring, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestThePackageNeverLowersLogindsLimit(t *testing.T) {
	const (
		main   = "etc/systemd/logind.conf"
		own    = "etc/" + dropIns + "/" + ownDropIn
		early  = "etc/" + dropIns + "/50-site.conf"
		vendor = "usr/lib/" + dropIns + "/unattended.conf"
	)
	root := logindFiles(t.TempDir())
	set := func(file, value string) {
		t.Helper()
		if err := errors.Join(os.MkdirAll(filepath.Dir(root.path(file)), 0o755),
			os.WriteFile(root.path(file), []byte("[Login]\nInhibitDelayMaxSec="+value+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	set("usr/lib/"+dropIns+"/"+ownDropIn, "300")
	var changes []bool
	for _, step := range []struct{ file, value, inForce, cure string }{
		{main, "60", "5m0s", own},
		{main, "900", "15m0s", main},
		{early, "1h 30min", "1h30m0s", early},
		{early, "soon", "15m0s", main},
		{vendor, "30", "5m0s", own},
		{"usr/lib/" + dropIns + "/zzz.conf", "2.5m", "2m30s", "etc/" + dropIns + "/zzz_drainhold.conf"},
	} {
		set(step.file, step.value)
		changed, err := root.yield()
		changes = append(changes, changed)
		if limit, _ := delayCap(root.inOrder("")...); err != nil || limit.String() != step.inForce || root.cureFile() != root.path(step.cure) {
			t.Errorf("%+v: the limit is %s and the cure's file %s: %v", step, limit, root.cureFile(), err)
		}
	}
	if want := []bool{false, true, false, false, true, false}; !slices.Equal(changes, want) {
		t.Errorf("logind is told to reload at %v, want %v", changes, want)
	}
}
