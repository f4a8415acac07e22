package witnesses

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

func TestAStagingMountBelongsToTheVolumesLastUser(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true, Clients: 1}, func(l *lab.Lab) {
		b, plugin := newNodeBench(l, ""), labcsi.Start(l, labcsi.Options{Controller: lab.System})
		plugin.Register("my data")
		l.Clients[0].Place(labcsi.ClaimShared(lab.Job{Name: "first", Tasks: brisk}, "my data"), labcsi.ClaimShared(lab.Job{Name: "last", Tasks: brisk}, "my data"))
		first, last, csi := b.running([]string{"first"})[0], b.running([]string{"last"})[0], b.witness("csi")
		// The lab's plugin has no privileges, so the scenario stages for it, and for a neighbour.
		staging := filepath.Join("csi/node", labcsi.PluginID, "staging/default/my data/rw-file-system-multi-node-multi-writer")
		own := filepath.Join(b.host.StateDir, staging)
		mount := func(point string) {
			l.Must(os.MkdirAll(point, 0o700))
			l.Must(syscall.Mount("data", point, "tmpfs", 0, ""))
		}
		mount(own)
		mount(filepath.Join(b.host.StateDir+"2", staging))
		want := func(when string, alloc drain.Alloc, ofAlloc, ofNode int) {
			l.Helper()
			census, err := csi.List(context.Background(), drain.Query{Census: true})
			if left := b.leftovers(csi, alloc); err != nil || len(left) != ofAlloc || len(census.Leftovers) != ofNode || ofNode > 0 && census.Leftovers[0].AllocID != "" {
				l.Errorf("%s, %s has %+v, and the census %+v, %v", when, alloc.Job, left, census.Leftovers, err)
			}
		}
		end := func(alloc drain.Alloc) {
			stopJob(l, alloc.Job)
			l.Eventually("the release", func() bool {
				return l.Alloc(alloc.ID).ClientTerminalStatus() && !slices.Contains(plugin.Claims("my data"), alloc.ID)
			})
		}
		end(first)
		want("while the volume is in use", first, 0, 0)
		end(last)
		want("after a failed unstage", last, 1, 1)
		l.Must(syscall.Unmount(own, 0))
		want("after the unmount", last, 0, 0)

		forgotten := inventAllocID()
		for dir, id := range map[string]string{b.host.StateDir: forgotten, b.host.StateDir + "2": inventAllocID()} {
			mount(filepath.Join(dir, "csi/node", labcsi.PluginID, "per-alloc", id, "my data/rw-file-system-multi-node-multi-writer"))
		}
		if census, err := csi.List(context.Background(), drain.Query{Census: true}); err != nil || len(census.Leftovers) != 1 || census.Leftovers[0].AllocID != forgotten {
			l.Errorf("with a forgotten allocation's mount, the census has %+v, %v", census.Leftovers, err)
		}
	})
}
