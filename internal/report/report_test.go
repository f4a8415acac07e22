package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/journal"
)

func TestReportTellsAShutdownFromItsStartToTheReturn(t *testing.T) {
	notice := func(code, _ string) drain.Event { return drain.Event{Kind: drain.KindNotice, Code: code} }
	warning := notice
	dir, web := t.TempDir(), &drain.Ref{ID: "web"}
	j, err := journal.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	record := func(id string, shutdown bool, events ...drain.Event) {
		state := drain.State{ID: id, Request: drain.Request{Shutdown: shutdown}}
		j.Commit(journal.Change{Drains: []journal.Record{{State: state, First: j.Last() + 1}}, Events: events})
	}
	record("aa", true,
		drain.Event{Drain: "aa", Kind: drain.KindFound, Alloc: web, Stage: drain.Workloads},
		drain.Event{Drain: "aa", Kind: drain.KindStopping, Alloc: web, Elapsed: 1},
		drain.Event{Drain: "aa", Kind: drain.KindConfirmed, Confirmation: drain.Stopped, Alloc: web, Elapsed: 3},
		drain.Event{Drain: "aa", Kind: drain.KindVerdict, Elapsed: 10, Verdict: &drain.Verdict{}},
		drain.Event{Source: "consul", Code: "deregistered", Alloc: web}, drain.Event{Source: "sweep", Code: "swept"},
		warning("shutdown_not_clear", ""), notice("config", ""), notice("returned", ""), notice("in_service", ""),
		warning("shutdown_not_held", "of a later boot"),
	)
	record("ab", false, drain.Event{Drain: "ab", Kind: drain.KindStarted}, notice("in_service", ""))
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}

	report, err := Read(dir, Request{Shutdowns: true, Full: 1})
	if err != nil || len(report.Drains) != 1 {
		t.Fatalf("got %+v, %v", report, err)
	}
	timeline := report.Drains[0].Timeline
	codes := func(events []drain.Event) (codes []string) {
		for _, event := range events {
			codes = append(codes, event.Code)
		}
		return codes
	}
	got := fmt.Sprint(codes(timeline.Sweep), codes(timeline.Return), timeline.Longest.Phase, timeline.Longest.Seconds, timeline.Allocs[0].Confirmed)
	if want := "[deregistered swept] [shutdown_not_clear returned in_service]confirming7 <nil>"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if _, err := Read(dir, Request{ID: "a"}); err == nil || !strings.Contains(err.Error(), "2 drains") {
		t.Errorf("an ambiguous ID gives %v", err)
	}
	if report, err := Read(dir+"/absent", Request{}); err != nil || len(report.Drains) > 0 {
		t.Errorf("a host with no journal gives %+v, %v", report, err)
	}
}
