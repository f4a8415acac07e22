package allocwatch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/witness"
)

// perWitness leaves room under maxRequests for the drain's own requests.
const perWitness = 6

var errNotClearable = errors.New("this leftover ends by itself and cannot be cleared")

// Witnesses returns those that ask Nomad: "directories", "registry", "csi",
// "disk", "replacements", and "nomad" for the client's own word.
func (n *Node) Witnesses() []witness.Witness {
	return []witness.Witness{directoryWitness{n}, &registryWitness{node: n}, csiWitness{n}, diskWitness{n}, replacementWitness{n}, runnerWitness{n}}
}

// askEach asks about each allocation on its own, so that an error about one is
// a doubt about that one alone.
func askEach(ctx context.Context, allocs []drain.Alloc, ask func(context.Context, drain.Alloc) ([]drain.Leftover, error)) drain.Findings {
	findings := drain.Findings{Doubts: map[string]string{}}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(perWitness)
	for _, alloc := range allocs {
		group.Go(func() error {
			leftovers, err := ask(ctx, alloc)
			mu.Lock()
			defer mu.Unlock()
			findings.Leftovers = append(findings.Leftovers, leftovers...)
			if err != nil {
				findings.Doubts[alloc.ID] = err.Error()
			}
			return nil
		})
	}
	_ = group.Wait()
	return findings
}

// directoryWitness reads the client's own roll: it keeps a directory for each
// allocation, whatever the token may read.
type directoryWitness struct{ node *Node }

func (directoryWitness) Source() drain.Source {
	return drain.Source{Name: "directories", Local: true, Census: true, Roll: true}
}

func (w directoryWitness) List(context.Context, drain.Query) (drain.Findings, error) {
	present, err := w.node.directories()
	return drain.Findings{Present: present, Hazard: collectsAtOnce(w.node.host, len(present))}, err
}

func (directoryWitness) Clear(context.Context, drain.Alloc, drain.Leftover) error {
	return errNotClearable
}

var allocID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func (n *Node) directories() ([]string, error) {
	if n.host.AllocDir == "" {
		return nil, errors.New("the client does not say where its allocation directory is")
	}
	entries, err := bounded.Get(n.host.AllocDir, diskWait, func() ([]os.DirEntry, error) { return os.ReadDir(n.host.AllocDir) })
	if err != nil {
		return nil, fmt.Errorf("cannot list the client's allocation directory: %w", err)
	}
	var ids []string
	for _, entry := range entries {
		if allocID.MatchString(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, nil
}
