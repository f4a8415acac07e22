package allocwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/port"
)

var _ port.Fleet = Variables{}

// Holder reads any node's status from the leader.
func (v Variables) Holder(ctx context.Context, nodeID string) (api.Holder, error) {
	node, _, err := get[struct {
		ID, Status      string
		StatusUpdatedAt int64
	}](ctx, v.client, need{"read a node", "node:read"}, "/v1/node/"+url.PathEscape(nodeID), nomad.QueryOptions{})
	// A proxy's own 404 says nothing of the node.
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && notFound(err) && strings.Contains(response.Body(), "node not found") {
		return api.Holder{Status: api.Purged}, v.client.confirmAbsence(ctx)
	} else if err == nil && (node.ID != nodeID || node.Status == "") {
		err = errNoAnswer
	}
	return api.Holder{Status: node.Status, Since: time.Unix(node.StatusUpdatedAt, 0).UTC()}, err
}

// Nodes lists the region's nodes.
func (v Variables) Nodes(ctx context.Context, past uint64, wait time.Duration) (nodes []api.FleetNode, index uint64, err error) {
	type stub struct {
		ID, Name, NodePool, Datacenter, NodeClass, Status, SchedulingEligibility string
		Drain                                                                    bool
	}
	list, err := getEach(ctx, v.client, need{"list the nodes", "node:read"}, "/v1/nodes", nomad.QueryOptions{WaitIndex: past, WaitTime: wait}, func(n *stub) error {
		nodes = append(nodes, api.FleetNode{
			ID: n.ID, Name: n.Name, Pool: n.NodePool, Datacenter: n.Datacenter, Class: n.NodeClass, Status: n.Status,
			Eligible: n.SchedulingEligibility != nomad.NodeSchedulingIneligible, Draining: n.Drain,
		})
		return nil
	})
	return nodes, list.index, err
}

// Entries lists the variables whose paths start with a prefix.
func (v Variables) Entries(ctx context.Context, prefix string, past uint64, wait time.Duration) (entries []port.Entry, index uint64, err error) {
	type stub struct {
		Path        string
		ModifyIndex uint64
		ModifyTime  int64
	}
	options := nomad.QueryOptions{Namespace: v.namespace, Prefix: prefix, WaitIndex: past, WaitTime: wait}
	list, err := getEach(ctx, v.client, v.need("list variables", "list", prefix+"*"), "/v1/vars", options, func(s *stub) error {
		entries = append(entries, port.Entry{Path: s.Path, Index: s.ModifyIndex, Changed: time.Unix(0, s.ModifyTime).UTC()})
		return nil
	})
	if notFound(err) && v.client.confirmAbsence(ctx) == nil {
		err = explainf(ErrUnsupported, "the fleet's records are Nomad Variables, which need Nomad 1.4, and this address serves none").WithCure("upgrade Nomad")
	}
	return entries, list.index, err
}

// Remove deletes a variable by check-and-set.
func (v Variables) Remove(ctx context.Context, entry port.Entry) error {
	err := v.client.remove(ctx, v.need("delete a variable", "destroy", entry.Path), fmt.Sprintf("/v1/var/%s?cas=%d", entry.Path, entry.Index), v.namespace)
	// The library takes Nomad's 204 for an error.
	if status := statusOf(err); status == http.StatusNoContent || status == http.StatusConflict {
		return nil
	}
	return err
}
