package allocwatch

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
)

const (
	// arrivalWait bounds the look at a replacement's files, which is only a check.
	arrivalWait = 2 * time.Second
	// diskWait bounds each look at the client's directories, whose disk may be dead.
	diskWait = 2 * time.Second
)

// diskWitness holds an allocation until its replacement has fetched its
// ephemeral disk, which this node's client serves.
type diskWitness struct{ node *Node }

func (diskWitness) Source() drain.Source {
	return drain.Source{
		Name: "disk", Confirms: []drain.Confirmation{drain.Released},
		Covers: func(a drain.Alloc) bool { return a.MigratesDisk && a.Next != "" },
	}
}

func (diskWitness) Clear(context.Context, drain.Alloc, drain.Leftover) error { return errNotClearable }

func (w diskWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	var mu sync.Mutex
	losses := map[string]string{}
	findings := askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		copying, loss, err := w.follow(ctx, alloc)
		if loss != "" {
			mu.Lock()
			defer mu.Unlock()
			losses[alloc.ID] = loss
		}
		if !copying {
			return nil, err
		}
		return []drain.Leftover{{
			ID: alloc.ID, AllocID: alloc.ID, Blocks: drain.Released,
			What: "its ephemeral disk is still being copied to " + drain.ShortID(alloc.Next),
		}}, nil
	})
	findings.Losses = losses
	return findings, nil
}

// follow finds out how the copy stands. Nomad tells nobody of one that failed:
// the replacement just starts with an empty disk.
func (w diskWitness) follow(ctx context.Context, alloc drain.Alloc) (copying bool, loss string, err error) {
	if alloc.Next == "" {
		return false, "", nil
	}
	next, err := w.node.readAlloc(ctx, alloc.Namespace, alloc.Next)
	if err != nil && !w.node.reallyAbsent(ctx, err) {
		return false, "", err
	}
	// The directory is looked at second: if it is there now, it was during the copy.
	deleted, err := w.node.directoryGone(alloc.ID)
	if errors.Is(err, bounded.ErrHung) {
		return false, "", err
	}
	who := "its replacement " + drain.ShortID(alloc.Next)
	switch copied := next.pastDiskCopy(); {
	case deleted:
		return false, "its client deleted its ephemeral disk before " + who + " was seen to have it, so the data is probably lost", nil
	case !copied && next.live():
		return true, "", nil
	case !copied:
		return false, who + " has ended or is out of touch, and has not fetched its ephemeral disk, which stays on this node", nil
	case w.nothingArrived(ctx, alloc):
		return false, "none of the files in its alloc/data has reached " + who + "; they stay on this node", nil
	}
	return false, "", nil
}

// pastDiskCopy relies on the client setting no task up before the copy has ended.
// Nomad keeps only a task's last ten events, so any step of a start counts.
func (w *wireAlloc) pastDiskCopy() bool {
	starting := []string{api.TaskSetup, api.TaskDriverMessage, api.TaskDriverFailure, api.TaskDownloadingArtifacts, api.TaskRestarting}
	for _, task := range w.TaskStates {
		if !task.StartedAt.IsZero() {
			return true
		}
		for _, event := range task.Events {
			if slices.Contains(starting, event.Type) {
				return true
			}
		}
	}
	return false
}

// nothingArrived is true only if both sides can be listed, which takes read-fs.
func (w diskWitness) nothingArrived(ctx context.Context, alloc drain.Alloc) bool {
	dir := filepath.Join(w.node.host.AllocDir, alloc.ID, "alloc", "data")
	here, _ := bounded.Get(dir, diskWait, func() ([]os.DirEntry, error) { return os.ReadDir(dir) })
	if len(here) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, arrivalWait)
	defer cancel()
	there, _, err := getLocal[[]struct{ Name string }](ctx, w.node.client, needIn(alloc.Namespace, "list files", "read-fs"),
		"/v1/client/fs/ls/"+url.PathEscape(alloc.Next), api.QueryOptions{Namespace: alloc.Namespace, Params: map[string]string{"path": "alloc/data"}})
	names := make(map[string]bool, len(there))
	for _, file := range there {
		names[file.Name] = true
	}
	return err == nil && !slices.ContainsFunc(here, func(entry os.DirEntry) bool { return names[entry.Name()] })
}

// collectsAtOnce says why the client deletes an allocation's directory as soon
// as it ends, if it does. It has so many directories.
func collectsAtOnce(h Host, directories int) string {
	if h.GCMaxAllocs > 0 && directories > h.GCMaxAllocs {
		return fmt.Sprintf("the client holds %d allocations, over its gc_max_allocs of %d; raise that first", directories, h.GCMaxAllocs)
	}
	var disk unix.Statfs_t
	if bounded.Do(h.AllocDir, diskWait, func() error { return unix.Statfs(h.AllocDir, &disk) }) != nil {
		return ""
	}
	// Nomad leaves the blocks that are reserved for root out of the whole.
	used := float64(disk.Blocks - disk.Bfree)
	for _, limit := range []struct {
		what, setting string
		share, most   float64
	}{
		{"space", "gc_disk_usage_threshold", used / (used + float64(disk.Bavail)), h.GCDiskPercent},
		{"inodes", "gc_inode_usage_threshold", float64(disk.Files-disk.Ffree) / float64(disk.Files), h.GCInodePercent},
	} {
		if limit.most > 0 && 100*limit.share > limit.most {
			return fmt.Sprintf("%.0f%% of the client's disk %s is in use, over its %s of %g; free some, or raise that first",
				100*limit.share, limit.what, limit.setting, limit.most)
		}
	}
	return ""
}
