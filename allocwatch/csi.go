package allocwatch

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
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
		Name: "csi", Confirms: []drain.Confirmation{drain.Released}, Patience: csiPatience, Census: true, Required: true,
		Covers: func(a drain.Alloc) bool { return len(a.Volumes) > 0 },
	}
}

func volumePath(id string) string { return "/v1/volume/csi/" + segment(id) }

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
			if state := drain.TaskState(task.State); state == drain.TaskRunning || state == drain.TaskPending {
				return true
			}
		}
		return underWay(drain.Status(a.ClientStatus))
	})
}

func underWay(status drain.Status) bool { return !status.Final() && status != drain.Lost }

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
	// Nomad releases a claim even if the unmount or the unstage failed, which it
	// then retries for as long as the node plugin runs.
	mounts, err := w.node.readMounts()
	if err != nil {
		return drain.Findings{}, err
	}
	asked := idsOf(query.Allocs)
	users := sync.OnceValues(func() ([]drain.Alloc, error) { return w.node.readVolumeUsers(ctx) })
	var failure error
	for _, mount := range mounts {
		if mount.staging == "" {
			if asked[mount.allocID] || query.Census && mount.ours {
				findings.Leftovers = append(findings.Leftovers, mount.leftover(mount.allocID))
			}
			continue
		}
		owners := slices.DeleteFunc(slices.Clone(query.Allocs), func(a drain.Alloc) bool { return !mount.stages(a) })
		if len(owners) == 0 && !query.Census {
			continue
		}
		here, err := users()
		// Two that are stopping must not each leave the mount to the other.
		usedBesides := func(id string) bool {
			return slices.ContainsFunc(here, func(a drain.Alloc) bool {
				return a.ID != id && underWay(a.Status) && (!asked[a.ID] || !a.Unwanted) && mount.stages(a)
			})
		}
		for _, owner := range owners {
			if err != nil {
				findings.Doubts[owner.ID] = err.Error()
			} else if !usedBesides(owner.ID) {
				findings.Leftovers = append(findings.Leftovers, mount.leftover(owner.ID))
			}
		}
		if len(owners) == 0 && err != nil {
			failure = err
		} else if len(owners) == 0 && !usedBesides("") {
			findings.Leftovers = append(findings.Leftovers, mount.leftover(""))
		}
	}
	return findings, failure
}

func (w csiWitness) claims(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
	var leftovers []drain.Leftover
	for _, id := range alloc.Volumes {
		claimed, obstacle, err := w.claim(ctx, alloc, id)
		if err != nil {
			return leftovers, err
		}
		if claimed {
			leftovers = append(leftovers, drain.Leftover{
				ID: alloc.ID + "/" + id, AllocID: alloc.ID, Blocks: drain.Released,
				What: "its claim on volume " + id + " is not released" + obstacle, Clearable: obstacle == "",
			})
		}
	}
	return leftovers, nil
}

// claim reports whether an allocation claims a volume, and what stands in the way of a detach.
func (w csiWitness) claim(ctx context.Context, alloc drain.Alloc, id string) (claimed bool, obstacle string, err error) {
	// Nomad splits a volume's path at each slash, and then answers 404.
	if !strings.Contains(id, "/") {
		volume, err := w.readVolume(ctx, alloc.Namespace, id)
		if volume.inUseOn(w.node.host.NodeID, alloc.ID) {
			obstacle = "; it can be detached once no other allocation here uses it"
		}
		if !misrouted(err) {
			return volume.claimedBy(alloc.ID), obstacle, err
		}
	}
	// The list shows no claims, but its filter sees them.
	filter := fmt.Sprintf("ID == %s and (%s in ReadAllocs or %[2]s in WriteAllocs)", literal(id), literal(alloc.ID))
	matches, _, err := get[[]struct{}](ctx, w.node.client, needIn(alloc.Namespace, "list volumes", "csi-read-volume"),
		"/v1/volumes?type=csi", api.QueryOptions{Namespace: alloc.Namespace, Prefix: id, Filter: filter})
	return len(matches) > 0, ", and Nomad's API cannot detach a volume with such an ID; if it stays, mend the CSI plugin and run `nomad system gc`", err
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
