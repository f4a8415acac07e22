package allocwatch

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
)

const (
	// csiPatience leaves a slow unpublish alone: a detach would only queue behind it.
	csiPatience = 20 * time.Second
	// releaseWait is how long a detach may take to show, and releasePoll spaces the looks.
	releaseWait = 10 * time.Second
	releasePoll = 250 * time.Millisecond
)

// csiWitness lists the volumes that an allocation still claims or has mounted.
type csiWitness struct{ node *Node }

func (csiWitness) Source() drain.Source {
	return drain.Source{
		Name: "csi", Confirms: []drain.Confirmation{drain.Released}, Patience: csiPatience,
		Covers: func(a drain.Alloc) bool { return len(a.Volumes) > 0 },
	}
}

func volumePath(id string) string { return "/v1/volume/csi/" + url.PathEscape(id) }

type wireVolume struct {
	ID string
	// An allocation's key goes only with the last step of the unpublish.
	ReadAllocs, WriteAllocs map[string]json.RawMessage
	Allocations             []wireAlloc
}

func (v wireVolume) claimedBy(allocID string) bool {
	_, reads := v.ReadAllocs[allocID]
	_, writes := v.WriteAllocs[allocID]
	return reads || writes
}

// inUseOn reports whether a task on the node may still use the volume. A detach
// covers the whole node, and Nomad counts an allocation as over once it is told to stop.
func (v wireVolume) inUseOn(nodeID, besides string) bool {
	return slices.ContainsFunc(v.Allocations, func(a wireAlloc) bool {
		if a.NodeID != nodeID || a.ID == besides {
			return false
		}
		for _, task := range a.TaskStates {
			if drain.TaskState(task.State) == drain.TaskRunning {
				return true
			}
		}
		status := drain.Status(a.ClientStatus)
		return !status.Final() && status != drain.Lost
	})
}

// readVolume gives a volume that does not exist as one without claims.
func (w csiWitness) readVolume(ctx context.Context, namespace, id string) (wireVolume, error) {
	volume, _, err := get[wireVolume](ctx, w.node.client, needIn(namespace, "read a volume", "csi-read-volume"), volumePath(id), api.QueryOptions{Namespace: namespace})
	switch {
	case w.node.reallyAbsent(ctx, err):
		return wireVolume{}, nil
	case err == nil && volume.ID != id:
		return wireVolume{}, errNoAnswer
	}
	return volume, err
}

func (w csiWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	findings := askEach(ctx, query.Allocs, w.claims)
	// Nomad releases a claim even if the unmount failed, which it then retries
	// for as long as the node plugin runs.
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return drain.Findings{}, fmt.Errorf("cannot read the mount table: %w", err)
	}
	for _, mount := range volumeMounts(string(table)) {
		if slices.ContainsFunc(query.Allocs, func(a drain.Alloc) bool { return a.ID == mount.AllocID }) {
			findings.Leftovers = append(findings.Leftovers, mount)
		}
	}
	return findings, nil
}

func (w csiWitness) claims(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
	var leftovers []drain.Leftover
	for _, id := range alloc.Volumes {
		volume, err := w.readVolume(ctx, alloc.Namespace, id)
		if err != nil {
			return leftovers, err
		}
		if volume.claimedBy(alloc.ID) {
			leftovers = append(leftovers, drain.Leftover{
				ID: alloc.ID + "/" + id, AllocID: alloc.ID, Blocks: drain.Released,
				What: "its claim on volume " + id + " is not released", Clearable: !volume.inUseOn(w.node.host.NodeID, alloc.ID),
			})
		}
	}
	return leftovers, nil
}

// publishTarget matches a line of the mount table for where Nomad has a plugin publish a volume.
var publishTarget = regexp.MustCompile(`(?m)^\S* (\S*/csi/(?:node|monolith)/\S+?/per-alloc/([0-9a-f-]{36})/\S+) `)

// volumeMounts goes by the table alone, because a look at a dead volume can hang.
func volumeMounts(table string) []drain.Leftover {
	var mounts []drain.Leftover
	for _, match := range publishTarget.FindAllStringSubmatch(table, -1) {
		mount := drain.Leftover{ID: match[1], AllocID: match[2], Blocks: drain.Released, What: "a volume is still mounted at " + match[1]}
		if !slices.Contains(mounts, mount) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// Clear has Nomad unpublish the claims of this node's ended allocations.
func (w csiWitness) Clear(ctx context.Context, alloc drain.Alloc, leftover drain.Leftover) error {
	id, isClaim := strings.CutPrefix(leftover.ID, alloc.ID+"/")
	if !isClaim {
		return errNotClearable
	}
	n := needIn(alloc.Namespace, "detach a volume", "plugin:read, and csi-mount-volume")
	failure := w.node.client.remove(ctx, n, volumePath(id)+"/detach?node="+w.node.host.NodeID, alloc.Namespace)
	// Nomad may fail the request itself, which names no allocation, and yet be
	// woken by it to release the claim a moment later.
	if failure != nil && strings.Contains(failure.Error(), "Unknown allocation") && w.awaitRelease(ctx, alloc, id) {
		return nil
	}
	return failure
}

func (w csiWitness) awaitRelease(ctx context.Context, alloc drain.Alloc, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, releaseWait)
	defer cancel()
	for {
		if volume, err := w.readVolume(ctx, alloc.Namespace, id); err == nil && !volume.claimedBy(alloc.ID) {
			return true
		}
		if bootclock.Sleep(ctx, releasePoll) != nil {
			return false
		}
	}
}
