package allocwatch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Variables is Nomad's replicated store, within one namespace.
type Variables struct {
	client    *Client
	namespace string
}

// Variables fails on a Nomad that has none.
func (n *Node) Variables(namespace string) (Variables, error) {
	if !n.host.AtLeast(1, 4) {
		return Variables{}, explainf(ErrUnsupported, "fleet slots are Nomad Variables, which need Nomad 1.4, and this client is %s", n.host.Version).WithCure("upgrade Nomad")
	}
	return Variables{n.client, namespace}, nil
}

type wireVariable struct {
	Path        string
	Items       map[string]string
	ModifyIndex uint64 `json:",omitempty"`
}

// longestPath is Nomad's limit.
const longestPath = 128

// storable gives a stand-in for a path that is too long. A node pool's name,
// which is the default fleet group, may by itself reach the limit.
func storable(path string) string {
	if len(path) <= longestPath {
		return path
	}
	sum := sha256.Sum256([]byte(path))
	tail := fmt.Sprintf("~%x", sum[:8])
	return path[:longestPath-len(tail)] + tail
}

func (v Variables) need(what, capability, path string) need {
	return needIn(v.namespace, what, fmt.Sprintf("%s on the variables path %q", capability, path))
}

// Read returns a variable's items and the index to change it with, which is zero
// if it does not exist. With an index to wait past, it blocks for at most wait.
func (v Variables) Read(ctx context.Context, path string, past uint64, wait time.Duration) (map[string]string, uint64, error) {
	path = storable(path)
	variable, _, err := get[wireVariable](ctx, v.client, v.need("read a variable", "read", path), "/v1/var/"+path,
		api.QueryOptions{Namespace: v.namespace, WaitIndex: past, WaitTime: wait})
	switch {
	case notFound(err):
		return nil, 0, v.client.confirmAbsence(ctx)
	case err == nil && (variable.Path != path || variable.ModifyIndex == 0):
		err = errNoAnswer
	}
	return variable.Items, variable.ModifyIndex, err
}

// Swap replaces a variable's items if it still has the index that Read gave, and
// reports whether it did. After an error the change may yet be made.
func (v Variables) Swap(ctx context.Context, path string, index uint64, items map[string]string) (bool, error) {
	path = storable(path)
	err := v.client.do(ctx, v.need("write a variable", "write", path), func(client *api.Client, token string) error {
		var stored wireVariable
		options := &api.WriteOptions{AuthToken: token, Namespace: v.namespace}
		_, err := client.Raw().Write(fmt.Sprintf("/v1/var/%s?cas=%d", path, index), wireVariable{Path: path, Items: items}, &stored, options.WithContext(ctx))
		if err == nil && stored.ModifyIndex <= index {
			return errNoAnswer
		}
		return err
	})
	if statusOf(err) == http.StatusConflict {
		return false, nil
	}
	return err == nil, err
}

// List returns the paths that start with a prefix.
func (v Variables) List(ctx context.Context, prefix string) ([]string, error) {
	variables, _, err := get[[]wireVariable](ctx, v.client, v.need("list variables", "list", prefix+"*"), "/v1/vars",
		api.QueryOptions{Namespace: v.namespace, Prefix: prefix})
	paths := make([]string, len(variables))
	for i, variable := range variables {
		paths[i] = variable.Path
	}
	return paths, err
}
