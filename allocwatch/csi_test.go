package allocwatch

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/drain"
)

func TestAMountIsToldByItsPath(t *testing.T) {
	const (
		dir       = "/my disk/client/csi"
		escaped   = `/my\040disk/client/csi`
		published = "/per-alloc/" + someAlloc + "/data[0]/rw-file-system-single-node-writer"
		staged    = "/rw-file-system-single-node-writer"
	)
	alloc := drain.Alloc{Namespace: "shop", Volumes: []string{"data", "a b/c"}}
	for _, c := range []struct {
		point                      string
		counts, ours, stages, held bool
	}{
		{point: escaped + "/node/ebs" + published, counts: true, ours: true, held: true},
		{point: "/elsewhere/csi/monolith/nfs" + published, counts: true, held: true},
		{point: escaped + "/node/ebs/staging/shop/data" + staged, counts: true, ours: true, stages: true},
		{point: escaped + "/monolith/ceph/staging/data" + staged + "/image-1", counts: true, ours: true, stages: true},
		{point: escaped + `/node/ebs/staging/shop/a\040b/c` + staged, counts: true, ours: true, stages: true},
		{point: escaped + "/node/ebs/staging/default/data" + staged, counts: true, ours: true},
		{point: escaped + "/node/ebs/staging/shop/data/more" + staged, counts: true, ours: true},
		{point: escaped + "2/node/ebs/staging/shop/data" + staged},
		{point: "/neighbour/csi/node/ebs/staging/shop/data" + staged},
		{point: "/opt/nomad/alloc/" + someAlloc + "/web/secrets"},
	} {
		got := volumeMounts(slices.Repeat([]*procfs.MountInfo{{MountPoint: c.point}}, 2), dir)
		if (len(got) == 1) != c.counts || c.counts && (got[0].ours != c.ours || got[0].stages(alloc) != c.stages || (got[0].allocID == someAlloc) != c.held) {
			t.Errorf("%s gave %+v", c.point, got)
		}
	}
}

func TestTheStateDirectoryMayBeALink(t *testing.T) {
	target, _ := filepath.EvalSymlinks(t.TempDir())
	link := filepath.Join(t.TempDir(), "client")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	if got := csiDir(link); got != filepath.Join(target, "csi") {
		t.Errorf("got %s", got)
	}
}
