package witnesstest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

// registry is a witness of entries in memory, with one flaw at most.
type registry struct {
	flaw    string
	release chan struct{}

	mu           sync.Mutex
	entries      map[string]string // The owner of each entry.
	broken, hung bool
	lists        int
}

const bystander = "bystander"

func (r *registry) Source() witness.Source {
	return witness.Source{Name: "registry", Confirms: []drain.Confirmation{drain.Deregistered},
		Covers: func(witness.Alloc) bool { return r.flaw != "covers nothing" }}
}

func (r *registry) List(ctx context.Context, query witness.Query) (found witness.Findings, _ error) {
	r.mu.Lock()
	hung := r.hung
	r.mu.Unlock()
	if hung && r.flaw == "ignores its context" {
		<-r.release
	} else if hung {
		<-ctx.Done()
		return found, ctx.Err()
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.lists++
	if r.broken && r.flaw == "hides errors" {
		return found, nil
	} else if r.broken {
		return found, errors.New("unreachable")
	}
	for _, alloc := range query.Allocs {
		for id, owner := range r.entries {
			if owner != alloc.ID && (id != bystander || r.flaw != "lists bystanders") && r.flaw != "lists everything" {
				continue
			}
			leftover := witness.Leftover{ID: id, AllocID: alloc.ID, Blocks: drain.Deregistered, What: id, Clearable: r.flaw != "cannot clear"}
			switch r.flaw {
			case "lists nothing":
				continue
			case "changes IDs":
				leftover.ID += fmt.Sprint(r.lists)
			case "blocks the undeclared":
				leftover.Blocks = drain.Released
			}
			found.Leftovers = append(found.Leftovers, leftover)
		}
	}
	return found, nil
}

func (r *registry) Clear(_ context.Context, _ witness.Alloc, leftover witness.Leftover) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.flaw {
	case "clears nothing":
		return nil
	case "clears bystanders":
		delete(r.entries, bystander)
	case "clears neighbours":
		delete(r.entries, "entry-1")
	case "clears only once":
		if r.entries[leftover.ID] == "" {
			return errors.New("no such entry")
		}
	}
	delete(r.entries, leftover.ID)
	return nil
}

func (r *registry) subject() witnesstest.Subject {
	fault := func(flag *bool) func() func() {
		set := func(to bool) { r.mu.Lock(); *flag = to; r.mu.Unlock() }
		return func() func() { set(true); return func() { set(false) } }
	}
	return witnesstest.Subject{
		Witness: r, Wait: 200 * time.Millisecond, Break: fault(&r.broken), Hang: fault(&r.hung),
		Leave: func() witness.Alloc {
			id := fmt.Sprint(len(r.entries))
			r.entries["entry-"+id] = id
			return witness.Alloc{ID: id}
		},
		Bystander: func(witness.Alloc) func() error {
			r.entries[bystander] = "elsewhere"
			return func() error {
				if r.entries[bystander] == "" {
					return errors.New("it was removed")
				}
				return nil
			}
		},
		End: func(alloc witness.Alloc) { delete(r.entries, "entry-"+alloc.ID) },
	}
}

type recorder struct{ failures []string }

func (*recorder) Helper() {}
func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func TestSuiteNamesTheRuleThatAFlawBreaks(t *testing.T) {
	for flaw, rule := range map[string]string{
		"none":                  "",
		"cannot clear":          "",
		"covers nothing":        "a witness describes itself",
		"lists nothing":         "leftovers are listed",
		"blocks the undeclared": "leftovers are listed",
		"changes IDs":           "List changes nothing",
		"lists everything":      "an allocation with nothing is gone",
		"lists bystanders":      "bystanders are not listed",
		"hides errors":          "a broken source is never empty",
		"ignores its context":   "the end of a context is obeyed",
		"clears nothing":        "Clear removes a leftover",
		"clears only once":      "Clear removes a leftover",
		"clears bystanders":     "Clear touches nothing else",
		"clears neighbours":     "Clear touches nothing else",
	} {
		t.Run(flaw, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &registry{flaw: flaw, entries: map[string]string{}, release: make(chan struct{})}
				defer close(r.release)
				var got recorder
				var wg sync.WaitGroup
				wg.Go(func() { witnesstest.Run(&got, r.subject()) })
				wg.Wait()
				if report := strings.Join(got.failures, "\n"); !strings.HasPrefix(report, rule) || (rule == "") != (report == "") {
					t.Errorf("want the first failure to be %q, got:\n%s", rule, report)
				}
			})
		})
	}
}
