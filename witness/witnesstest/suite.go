package witnesstest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/witness"
)

const (
	// hangFor is how long a call to a hung source gets before its context ends.
	hangFor = 300 * time.Millisecond
	// callers is how many calls are made at once.
	callers = 4
	// mostCleared stops the suite if leftovers never run out.
	mostCleared = 200
)

// Run checks a witness against the contract. It starts no subtests, and each
// failure begins with the rule that was broken. Use the race detector with it.
func Run(t T, subject Subject) {
	t.Helper()
	if subject.Witness == nil || subject.Leave == nil || subject.Bystander == nil || subject.Break == nil {
		t.Fatalf("witnesstest: the subject needs Witness, Leave, Bystander and Break")
	}
	subject.Wait = cmp.Or(subject.Wait, time.Minute)
	s := &suite{t: t, Subject: subject, source: subject.Witness.Source()}
	s.alloc, s.neighbour = s.Leave(), s.Leave()
	s.empty = s.makeEmpty()

	for _, step := range []struct {
		rule  string
		check func()
	}{
		{"a witness describes itself", s.describesItself},
		{"leftovers are listed", s.listsLeftovers},
		{"List changes nothing, and IDs are stable", s.listsTheSameAgain},
		{"an allocation with nothing is gone", s.emptyIsGone},
		{"bystanders are not listed", s.ignoresBystanders},
		{"calls may be concurrent", s.listsConcurrently},
		{"a broken source is never empty", s.doubtsBrokenSource},
		{"the end of a context is obeyed", s.obeysContexts},
		{"Clear removes a leftover, and may be repeated", s.clears},
		{"Clear touches nothing else", s.sparesTheRest},
	} {
		s.rule = step.rule
		step.check()
	}
}

type suite struct {
	Subject
	t      T
	source witness.Source
	rule   string

	// Only alloc is ever cleared. Its neighbour has leftovers too.
	alloc, neighbour, empty witness.Alloc
	first                   witness.Findings
	bystanderIntact         func() error
}

func (s *suite) makeEmpty() witness.Alloc {
	if s.Empty != nil {
		return s.Empty()
	}
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	empty := s.alloc
	empty.ID = fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	empty.Addresses = nil
	return empty
}

func (s *suite) describesItself() {
	if s.source.Name == "" || len(s.source.Confirms) == 0 || s.source.Covers == nil {
		s.fatalf("Source needs Name, Confirms and Covers, but is %+v", s.source)
	}
	if s.alloc.ID == s.neighbour.ID {
		s.fatalf("Leave gave allocation %q twice", s.alloc.ID)
	}
	if !s.source.Covers(s.alloc) {
		s.errorf("Covers is false for an allocation with leftovers")
	}
	// Either answer will do, but it must cope with a stranger.
	s.source.Covers(witness.Alloc{ID: s.empty.ID})
}

func (s *suite) listsLeftovers() {
	s.first = s.mustList(s.query(s.alloc, s.neighbour))
	for _, alloc := range []witness.Alloc{s.alloc, s.neighbour} {
		if len(leftoversOf(s.first, alloc)) == 0 {
			s.fatalf("nothing is listed for allocation %s: %+v", alloc.ID, s.first)
		}
	}
	seen := map[string]bool{}
	for _, leftover := range s.first.Leftovers {
		switch {
		case leftover.ID == "" || leftover.What == "" || leftover.AllocID == "":
			s.errorf("%+v needs ID, AllocID and What", leftover)
		case !slices.Contains(s.source.Confirms, leftover.Blocks):
			s.errorf("%+v blocks a confirmation that Source does not declare", leftover)
		case !s.source.Census && leftover.AllocID != s.alloc.ID && leftover.AllocID != s.neighbour.ID:
			s.errorf("%+v belongs to an allocation that was not asked about", leftover)
		case seen[key(leftover)]:
			s.errorf("%+v is listed twice", leftover)
		}
		seen[key(leftover)] = true
	}
}

func (s *suite) listsTheSameAgain() {
	for range 3 {
		s.wantUnchanged(s.mustList(s.query(s.alloc, s.neighbour)), s.alloc, s.neighbour)
	}
	s.wantUnchanged(s.mustList(s.query(s.alloc)), s.alloc)
}

func (s *suite) emptyIsGone() {
	for _, query := range []witness.Query{s.query(s.empty), s.query(s.alloc, s.empty)} {
		if found := s.mustList(query); !gone(found, s.empty) {
			s.errorf("it has leftovers %+v and doubt %q", leftoversOf(found, s.empty), found.Doubts[s.empty.ID])
		}
	}
}

func (s *suite) ignoresBystanders() {
	query := s.query(s.alloc, s.neighbour, s.empty)
	query.Census = s.source.Census
	before := keys(s.mustList(query).Leftovers)
	s.bystanderIntact = s.Bystander(s.alloc)
	after := s.mustList(query)
	for _, leftover := range after.Leftovers {
		if !slices.Contains(before, key(leftover)) {
			s.errorf("%+v came with the bystander", leftover)
		}
	}
	s.wantUnchanged(after, s.alloc, s.neighbour)
	if err := s.bystanderIntact(); err != nil {
		s.errorf("the bystander is not intact after List: %v", err)
	}
}

func (s *suite) listsConcurrently() {
	var found [callers]witness.Findings
	var errs [callers]error
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			s.Witness.Source()
			found[i], errs[i] = s.list(s.query(s.alloc, s.neighbour))
		})
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			s.fatalf("List: %v", err)
		}
		s.wantUnchanged(found[i], s.alloc, s.neighbour)
	}
}

func (s *suite) doubtsBrokenSource() {
	s.during(s.Break, func() {
		// A second call would show an empty answer that the first had cached.
		for range 2 {
			s.wantNotGone(s.list(s.query(s.alloc, s.neighbour)))
		}
	})
}

func (s *suite) obeysContexts() {
	query := s.query(s.alloc, s.neighbour)
	s.wantNotGone(s.listWithin(0, query))
	if s.Hang != nil {
		s.during(s.Hang, func() { s.wantNotGone(s.listWithin(hangFor, query)) })
	}
}

// during runs check under a fault, and then waits for the witness to recover.
func (s *suite) during(fault func() (mend func()), check func()) {
	func() {
		defer fault()()
		check()
	}()
	s.await("the witness to recover", func(found witness.Findings) bool { return len(leftoversOf(found, s.alloc)) > 0 })
}

// clears goes on until the allocation is gone, since clearing one leftover may
// expose another, as a stopped container still has to be removed.
func (s *suite) clears() {
	var cleared []witness.Leftover
	ended := false
	for {
		left := leftoversOf(s.await("an answer", func(witness.Findings) bool { return true }), s.alloc)
		if len(left) == 0 {
			break
		}
		next, ok := nextToClear(left)
		switch {
		case ok && slices.Contains(keys(cleared), key(next)):
			s.fatalf("%+v came back after it was cleared", next)
		case len(cleared) == mostCleared:
			s.fatalf("%d leftovers were cleared, and there are still more: %+v", mostCleared, left)
		case ok:
			s.clearAtOnce(next)
			cleared = append(cleared, next)
			s.await("the end of "+next.What, func(found witness.Findings) bool {
				return !slices.Contains(keys(found.Leftovers), key(next))
			})
		default:
			if s.End != nil && !ended {
				s.End(s.alloc)
				ended = true
			}
			s.await("what cannot be cleared to end (see Subject.End)", func(found witness.Findings) bool {
				_, ok := nextToClear(leftoversOf(found, s.alloc))
				return ok || gone(found, s.alloc)
			})
		}
	}
	if s.Gone != nil {
		if err := s.Gone(s.alloc); err != nil {
			s.errorf("the witness says gone, but: %v", err)
		}
	}
	for _, leftover := range cleared {
		if err := s.clear(leftover); err != nil {
			s.errorf("Clear of %+v, which is already gone: %v", leftover, err)
		}
	}
}

// clearAtOnce clears a leftover while a List is under way, as the agent does.
func (s *suite) clearAtOnce(leftover witness.Leftover) {
	var wg sync.WaitGroup
	// What that List sees depends on timing. It is here for the race detector.
	wg.Go(func() { _, _ = s.list(s.query(s.alloc, s.neighbour)) })
	err := s.clear(leftover)
	wg.Wait()
	if err != nil {
		s.fatalf("Clear of %+v: %v", leftover, err)
	}
}

// nextToClear keeps to the agent's order, in which tasks stop first.
func nextToClear(left []witness.Leftover) (witness.Leftover, bool) {
	left = slices.DeleteFunc(slices.Clone(left), func(l witness.Leftover) bool { return !l.Clearable })
	if len(left) == 0 {
		return witness.Leftover{}, false
	}
	return left[max(0, slices.IndexFunc(left, func(l witness.Leftover) bool { return l.Blocks == drain.Stopped }))], true
}

func (s *suite) sparesTheRest() {
	found := s.mustList(s.query(s.alloc, s.neighbour))
	s.wantUnchanged(found, s.neighbour)
	if !gone(found, s.alloc) {
		s.errorf("the cleared allocation is back: %+v", found)
	}
	if err := s.bystanderIntact(); err != nil {
		s.errorf("the bystander is not intact: %v", err)
	}
}

func (s *suite) clear(leftover witness.Leftover) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.Wait)
	defer cancel()
	return s.Witness.Clear(ctx, s.alloc, leftover)
}
