package allocwatch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
)

// runnerWitness tells whether the client can still start a task of an allocation
// that the servers are done with. The client goes on with one whose record was
// collected, and with the poststop tasks of one that failed.
type runnerWitness struct{ node *Node }

func (runnerWitness) Source() drain.Source { return drain.Source{Name: "nomad", Runner: true} }

func (runnerWitness) Clear(context.Context, drain.Alloc, drain.Leftover) error {
	return errNotClearable
}

func (w runnerWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	stored := sync.OnceValues(func() (map[string][]drain.Task, error) { return w.node.store.unfinished(ctx, w.node.host.StateDir) })
	return askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		tasks, err := w.unfinished(ctx, alloc, stored)
		leftovers := make([]drain.Leftover, len(tasks))
		for i, task := range tasks {
			what := "its client has yet to finish task " + task.Name
			if task.Poststop {
				what = "its poststop task " + task.Name + " has yet to finish"
			}
			leftovers[i] = drain.Leftover{ID: task.Name, AllocID: alloc.ID, Task: task.Name, Blocks: drain.Stopped, What: what}
		}
		return leftovers, err
	}), nil
}

// unfinished returns the tasks that the client still has in hand.
func (w runnerWitness) unfinished(ctx context.Context, alloc drain.Alloc, stored func() (map[string][]drain.Task, error)) ([]drain.Task, error) {
	// The client deletes the directory only when every task has ended.
	if gone, _ := w.node.directoryGone(alloc.ID); gone {
		return nil, nil
	}
	reported := slices.DeleteFunc(slices.Clone(alloc.Tasks), func(t drain.Task) bool { return t.State == drain.TaskDead })
	if !alloc.Stranger() {
		switch runs, listed, err := w.hasRunner(ctx, alloc); {
		case err != nil:
			return nil, err
		case listed && !runs:
			return nil, nil
		case listed && alloc.Status.Final():
			// The client is in touch, and reports the end itself.
			return reported, nil
		}
	}
	all, err := stored()
	switch {
	case err == nil && w.lacksDriver(all[alloc.ID]):
		return nil, nil
	case err == nil:
		return all[alloc.ID], nil
	case errors.Is(err, errNoStore) && alloc.Stranger():
		// An agent in dev mode keeps no record that could ever settle it.
		return nil, nil
	case !alloc.Stranger() && !slices.ContainsFunc(reported, mayStart):
		return nil, nil
	}
	return nil, err
}

// mayStart reports whether a task of an allocation that is being stopped can
// still come up. One that is up is the other witnesses' to see.
func mayStart(task drain.Task) bool {
	return task.Poststop || (task.State != drain.TaskRunning && !task.Signalled)
}

// hasRunner asks the client whether it runs an allocation. Its "no" counts only
// while the servers list the allocation: it disowns a collected one at once, and
// only then stops its tasks.
func (w runnerWitness) hasRunner(ctx context.Context, alloc drain.Alloc) (runs, listed bool, err error) {
	_, _, err = getLocal[struct{}](ctx, w.node.client, needIn(alloc.Namespace, "ask the client about an allocation", "read-job"),
		"/v1/client/allocation/"+url.PathEscape(alloc.ID)+"/stats", api.QueryOptions{Namespace: alloc.Namespace})
	if runs = err == nil; runs {
		return true, true, nil
	}
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); !ok || !strings.Contains(response.Body(), "Unknown allocation") {
		return false, false, err
	}
	if _, err = w.node.readAlloc(ctx, alloc.Namespace, alloc.ID); notFound(err) {
		return false, false, nil
	}
	return false, err == nil, err
}

// lacksDriver reports whether the client started without a driver of these tasks.
// It then keeps their allocation's record and directory for good, and runs none of it.
func (w runnerWitness) lacksDriver(tasks []drain.Task) bool {
	loaded := w.node.Facts().Loaded
	return len(loaded) > 0 && slices.ContainsFunc(tasks, func(t drain.Task) bool { return !slices.Contains(loaded, t.Driver) })
}

// directoryGone is true only if the client's directory is there, and lacks the allocation's.
func (n *Node) directoryGone(id string) (bool, error) {
	return bounded.Get(n.host.AllocDir, diskWait, func() (bool, error) {
		if _, err := os.Stat(n.host.AllocDir); err != nil {
			return false, fmt.Errorf("cannot see the client's allocation directory: %w", err)
		}
		_, err := os.Lstat(filepath.Join(n.host.AllocDir, id))
		if errors.Is(err, fs.ErrNotExist) {
			return true, nil
		}
		return false, err
	})
}
