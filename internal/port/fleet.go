package port

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/api"
)

// Slots is all that taking turns needs of the cluster.
type Slots interface {
	Store
	// Holder says what the servers know of any node. It leaves Gone to the caller.
	Holder(ctx context.Context, nodeID string) (api.Holder, error)
}

// Fleet is the cluster as any of its addresses shows it. Each list comes with its
// index, and with an index to wait past, blocks for at most wait.
type Fleet interface {
	Slots
	Nodes(ctx context.Context, past uint64, wait time.Duration) ([]api.FleetNode, uint64, error)
	// Entries silently leaves out what the token may not list.
	Entries(ctx context.Context, prefix string, past uint64, wait time.Duration) ([]Entry, uint64, error)
	// Remove deletes an entry, unless it has changed since it was listed.
	Remove(context.Context, Entry) error
}

// Entry is one path of a [Store], without its items.
type Entry struct {
	Path    string
	Index   uint64
	Changed time.Time
}
