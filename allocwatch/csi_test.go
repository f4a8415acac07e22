package allocwatch

import (
	"slices"
	"testing"
)

func TestOnlyAnAllocationsPublishedVolumesCountAsMounted(t *testing.T) {
	const (
		id     = "0a1b2c3d-0000-4000-8000-0123456789ab"
		first  = "/opt/nomad/client/csi/node/ebs/per-alloc/" + id + "/data[0]/rw-file-system-single-node-writer"
		second = `/my\040disk/client/csi/monolith/nfs/per-alloc/` + id + "/logs/ro-file-system-multi-node-reader-only"
	)
	table := "/dev/xvdf " + first + " ext4 rw 0 0\n" +
		"/dev/xvdf " + first + " ext4 rw 0 0\n" +
		"/dev/xvdf /opt/nomad/client/csi/node/ebs/staging/default/data/rw-file-system-single-node-writer ext4 rw 0 0\n" +
		"tmpfs /opt/nomad/alloc/" + id + "/web/secrets tmpfs rw 0 0\n" +
		"filer:/logs " + second + " nfs4 ro 0 0\n"
	var points []string
	for _, mount := range volumeMounts(table) {
		points = append(points, mount.ID)
		if mount.AllocID != id || mount.Clearable {
			t.Errorf("got %+v", mount)
		}
	}
	if want := []string{first, second}; !slices.Equal(points, want) {
		t.Errorf("got %q, want %q", points, want)
	}
}
