package witnesstest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drainhold/drainhold/witness"
)

const (
	pollEvery = 20 * time.Millisecond
	// prompt is how long a call may outlast its context on a loaded machine.
	prompt = 10 * time.Second
)

func (s *suite) errorf(format string, args ...any) {
	s.t.Helper()
	s.t.Errorf("%s: %s", s.rule, fmt.Sprintf(format, args...))
}

func (s *suite) fatalf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s: %s", s.rule, fmt.Sprintf(format, args...))
}

func (s *suite) query(allocs ...witness.Alloc) witness.Query {
	return witness.Query{Allocs: allocs, Known: map[string]bool{s.alloc.ID: true, s.neighbour.ID: true, s.empty.ID: true}}
}

func (s *suite) list(query witness.Query) (witness.Findings, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.Wait)
	defer cancel()
	return s.Witness.List(ctx, query)
}

func (s *suite) mustList(query witness.Query) witness.Findings {
	s.t.Helper()
	found, err := s.list(query)
	if err != nil {
		s.fatalf("List: %v", err)
	}
	return found
}

// listWithin ends the test if List outlasts its context.
func (s *suite) listWithin(timeout time.Duration, query witness.Query) (witness.Findings, error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var found witness.Findings
	done := make(chan error, 1)
	go func() {
		var err error
		found, err = s.Witness.List(ctx, query)
		done <- err
	}()
	grace := min(prompt, s.Wait)
	select {
	case err := <-done:
		return found, err
	case <-time.After(timeout + grace):
		s.fatalf("List is still running %s after its context ended", grace)
		return witness.Findings{}, nil
	}
}

// await lists until an answer without doubt of the allocation meets the condition.
func (s *suite) await(what string, met func(witness.Findings) bool) witness.Findings {
	s.t.Helper()
	for deadline := time.Now().Add(s.Wait); ; time.Sleep(pollEvery) {
		found, err := s.list(s.query(s.alloc))
		if err == nil && found.Doubts[s.alloc.ID] == "" && met(found) {
			return found
		}
		if time.Now().After(deadline) {
			s.fatalf("waited %s for %s; the last answer was %+v, with error %v", s.Wait, what, found, err)
		}
	}
}

func (s *suite) wantUnchanged(found witness.Findings, allocs ...witness.Alloc) {
	s.t.Helper()
	for _, alloc := range allocs {
		if got, want := keys(leftoversOf(found, alloc)), keys(leftoversOf(s.first, alloc)); !slices.Equal(got, want) {
			s.errorf("allocation %s had leftovers %q, and now has %q", alloc.ID, want, got)
		}
	}
}

func (s *suite) wantNotGone(found witness.Findings, err error) {
	s.t.Helper()
	if err == nil && (gone(found, s.alloc) || gone(found, s.neighbour)) {
		s.errorf("List gave no error, doubt or leftover for an allocation that has leftovers: %+v", found)
	}
}

func gone(found witness.Findings, alloc witness.Alloc) bool {
	return len(leftoversOf(found, alloc)) == 0 && found.Doubts[alloc.ID] == ""
}

func leftoversOf(found witness.Findings, alloc witness.Alloc) []witness.Leftover {
	return slices.DeleteFunc(slices.Clone(found.Leftovers), func(l witness.Leftover) bool { return l.AllocID != alloc.ID })
}

// key includes the confirmation, because one thing may block several in turn.
func key(l witness.Leftover) string { return l.AllocID + " " + string(l.Blocks) + " " + l.ID }

func keys(leftovers []witness.Leftover) []string {
	var all []string
	for _, leftover := range leftovers {
		all = append(all, key(leftover))
	}
	slices.Sort(all)
	return all
}
