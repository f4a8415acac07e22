package allocwatch

import (
	"context"
	"encoding/json"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// csiPatience leaves a slow unpublish alone: a detach would only queue behind it.
const csiPatience = 20 * time.Second

// csiWitness lists the volumes on which an allocation still has a claim.
type csiWitness struct{ node *Node }

func (csiWitness) Source() drain.Source {
	return drain.Source{
		Name: "csi", Confirms: []drain.Confirmation{drain.Released}, Patience: csiPatience,
		Covers: func(a drain.Alloc) bool { return len(a.Volumes) > 0 },
	}
}

func volumePath(id string) string { return "/v1/volume/csi/" + url.PathEscape(id) }

func (w csiWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	return askEach(ctx, query.Allocs, w.claims), nil
}

func (w csiWitness) claims(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
	var leftovers []drain.Leftover
	for _, id := range alloc.Volumes {
		// An allocation's key goes only with the last step of the unpublish.
		volume, _, err := get[struct {
			ID                      string
			ReadAllocs, WriteAllocs map[string]json.RawMessage
		}](ctx, w.node.client, needIn(alloc.Namespace, "read a volume", "csi-read-volume"), volumePath(id), api.QueryOptions{Namespace: alloc.Namespace})
		switch {
		case w.node.reallyAbsent(ctx, err):
			continue
		case err != nil:
			return leftovers, err
		case volume.ID != id:
			return leftovers, errNoAnswer
		}
		_, reads := volume.ReadAllocs[alloc.ID]
		_, writes := volume.WriteAllocs[alloc.ID]
		if reads || writes {
			leftovers = append(leftovers, drain.Leftover{
				ID: alloc.ID + "/" + id, AllocID: alloc.ID, Blocks: drain.Released, Clearable: true,
				What: "its claim on volume " + id + " is not released",
			})
		}
	}
	return leftovers, nil
}

// Clear has Nomad unpublish the claims of this node's ended allocations.
func (w csiWitness) Clear(ctx context.Context, alloc drain.Alloc, leftover drain.Leftover) error {
	_, id, _ := strings.Cut(leftover.ID, "/")
	n := needIn(alloc.Namespace, "detach a volume", "plugin:read, and csi-mount-volume")
	return w.node.client.remove(ctx, n, volumePath(id)+"/detach?node="+w.node.host.NodeID, alloc.Namespace)
}
