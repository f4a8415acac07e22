package allocwatch

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
)

// replacementWitness holds a migrated service until it is healthy elsewhere.
type replacementWitness struct{ node *Node }

func (replacementWitness) Source() drain.Source {
	return drain.Source{
		Name: "replacements", Confirms: []drain.Confirmation{drain.Released}, OnRequest: true,
		Covers: func(a drain.Alloc) bool { return a.Type == drain.Service && (a.Marked || a.Next != "") },
	}
}

func (w replacementWitness) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	return askEach(ctx, query.Allocs, func(ctx context.Context, alloc drain.Alloc) ([]drain.Leftover, error) {
		if alloc.Job == "" {
			return nil, nil
		}
		job, members, err := w.node.readGroup(ctx, alloc)
		if err != nil || job.Stop {
			return nil, err
		}
		what := w.missing(alloc, job, members)
		if what == "" {
			return nil, nil
		}
		return []drain.Leftover{{ID: alloc.ID, AllocID: alloc.ID, Blocks: drain.Released, What: what}}, nil
	}), nil
}

// missing says what keeps an allocation from counting as replaced. One that was
// placed late is not linked to it, so a group at full strength counts too.
func (w replacementWitness) missing(alloc drain.Alloc, job wireJob, members []wireAlloc) string {
	serves := func(m wireAlloc) bool {
		return m.live() && m.healthy() && m.ClientStatus == api.AllocClientStatusRunning && m.NodeID != w.node.host.NodeID
	}
	want, have := 0, 0
	for _, group := range job.TaskGroups {
		if group.Name == alloc.Group {
			want = group.Count
		}
	}
	for _, member := range members {
		if serves(member) {
			have++
		}
	}
	if have >= want {
		return ""
	}
	next := alloc.Next
	for range members {
		i := slices.IndexFunc(members, func(m wireAlloc) bool { return m.ID == next })
		switch {
		case i < 0:
		case serves(members[i]):
			return ""
		case members[i].live():
			return "its replacement " + drain.ShortID(next) + " is not healthy yet"
		default:
			next = members[i].NextAllocation
		}
	}
	return fmt.Sprintf("it has no healthy replacement: %d of %d instances are healthy on other nodes", have, want)
}

func (replacementWitness) Clear(context.Context, drain.Alloc, drain.Leftover) error {
	return errNotClearable
}
