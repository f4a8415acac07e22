package allocwatch

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// SetMeta sets dynamic node metadata. The client passes it on after 5 to 10 s, and
// the servers then evaluate each job on the node and each system job.
func (n *Node) SetMeta(ctx context.Context, values map[string]string) error {
	if !n.host.AtLeast(1, 5) {
		return fmt.Errorf("dynamic node metadata needs Nomad 1.5, and this client is %s: %w", n.host.Version, ErrUnsupported)
	}
	meta := make(map[string]*string, len(values))
	for key, value := range values {
		meta[key] = &value
	}
	return n.applyMeta(ctx, meta)
}

func (n *Node) applyMeta(ctx context.Context, meta map[string]*string) error {
	return n.client.do(ctx, need{"set node metadata", "node:write"}, func(client *api.Client, token string) error {
		options := &api.QueryOptions{AuthToken: token}
		reply, err := client.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{Meta: meta}, options.WithContext(ctx))
		if err == nil && len(reply.Meta) == 0 {
			return errNoAnswer
		}
		return err
	})
}

// WithdrawMeta takes back the keys with a prefix that the client has yet to pass on, and
// reports whether there were any. The servers then see no change, and evaluate nothing.
func (n *Node) WithdrawMeta(ctx context.Context, prefix string) (bool, error) {
	if !n.host.AtLeast(1, 5) {
		return false, nil
	}
	type withMeta struct{ Meta map[string]string }
	local, _, err := getLocal[withMeta](ctx, n.client, need{"read node metadata", "node:read"}, "/v1/client/metadata", api.QueryOptions{})
	if err != nil {
		return false, err
	}
	known, _, err := get[withMeta](ctx, n.client, need{"read the node", "node:read"}, n.path(""), api.QueryOptions{})
	maps.DeleteFunc(local.Meta, func(key, value string) bool { return !strings.HasPrefix(key, prefix) || known.Meta[key] == value })
	if err != nil || len(local.Meta) == 0 {
		return false, err
	}
	undo := map[string]*string{}
	for key := range local.Meta {
		undo[key] = nil
		if old, had := known.Meta[key]; had {
			undo[key] = &old
		}
	}
	return true, n.applyMeta(ctx, undo)
}

// Outdated reports whether an allocation runs an older version of its job.
func (n *Node) Outdated(ctx context.Context, alloc drain.Ref) (bool, error) {
	job, err := n.readJob(ctx, alloc.Namespace, alloc.Job)
	if err != nil || job.Stop {
		return false, err
	}
	own, err := n.readAlloc(ctx, alloc.Namespace, alloc.ID)
	if n.reallyAbsent(ctx, err) {
		return false, nil
	}
	return own.Job.JobModifyIndex != job.JobModifyIndex, err
}
