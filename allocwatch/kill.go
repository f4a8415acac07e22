package allocwatch

import (
	"context"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// KillTask has the client send one task SIGKILL. The servers take no part, so the answer has no index.
func (n *Node) KillTask(ctx context.Context, alloc drain.Alloc, task string) error {
	return n.client.do(ctx, needIn(alloc.Namespace, "kill a task", "alloc-lifecycle"), func(client *api.Client, token string) error {
		options := &api.WriteOptions{AuthToken: token, Namespace: alloc.Namespace}
		_, err := client.Raw().Write("/v1/client/allocation/"+segment(alloc.ID)+"/signal",
			api.AllocSignalRequest{Task: task, Signal: "SIGKILL"}, nil, options.WithContext(ctx))
		return err
	})
}
