package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rivo/uniseg"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/text"
)

var awkward = strings.Repeat("支払い\x1b[2J\n\u202e e\u0301👩‍💻", 9)

func statusOf(rows int) api.Status {
	status := api.Status{Summary: awkward, Problems: slices.Repeat([]string{awkward}, 5)}
	status.Node = &drain.Node{Name: awkward}
	for i := range rows {
		status.Rows = append(status.Rows, drain.Row{Ref: drain.Ref{ID: fmt.Sprintf("%08d", i), Job: awkward}, WaitsFor: awkward, TimeLeft: new(1e7)})
	}
	return status
}

func wantFit(t *testing.T, lines []string, width int) {
	t.Helper()
	for _, line := range lines {
		if uniseg.StringWidth(line) > width || text.Clean(line) != line {
			t.Fatalf("not text in %d cells: %q", width, line)
		}
	}
}

func TestTheTableFitsEveryWindow(t *testing.T) {
	for _, rows := range []int{0, 1, 3, 30} {
		for _, width := range []int{1, 10, 43, 44, 80, 200} {
			for _, height := range []int{1, 2, 5, 6, 7, 8, 23} {
				lines := Frame{Width: width, Height: height}.Table(statusOf(rows))
				if wantFit(t, lines, width); len(lines) > height || len(lines) == 0 {
					t.Fatalf("%d rows in %dx%d take %d lines", rows, width, height, len(lines))
				}
			}
		}
	}
}

func TestEveryRowIsShownOrCounted(t *testing.T) {
	for rows := 1; rows < 30; rows++ {
		shown, more := 0, 0
		for _, line := range (Frame{Width: 80, Height: 23}).Table(statusOf(rows)) {
			if strings.HasPrefix(line, "000000") {
				shown++
			} else if strings.Contains(line, " more: ") {
				_, _ = fmt.Sscanf(line, "and %d more", &more)
			}
		}
		if shown+more != rows {
			t.Errorf("of %d rows, %d are shown and %d counted", rows, shown, more)
		}
	}
}

func TestTheReportAndTheDryRunAreTextInEightyColumns(t *testing.T) {
	ref := drain.Ref{ID: "1234", Job: awkward}
	events := []drain.Event{{Kind: drain.KindHarm, Alloc: &ref, Message: awkward}, {Kind: drain.KindStall, Source: "plugin", Message: awkward}}
	past := api.PastDrain{ID: "x", Verdict: &drain.Verdict{Outcome: drain.OutcomeInterrupted, Outstanding: []drain.Outstanding{{Source: awkward, What: awkward}}}}
	report := Report(api.Report{Drains: []api.ReportedDrain{{PastDrain: past, Message: awkward, Timeline: &api.Timeline{
		Allocs: []api.AllocSpan{{Ref: ref}}, Longest: &api.Wait{Alloc: ref}, Events: events, Sweep: events, Return: events,
	}}, {PastDrain: past}}})
	preview := Preview(drain.Preview{
		Node: drain.Node{Name: awkward}, Stages: []drain.PlannedStage{{Allocs: []drain.PlannedAlloc{{Ref: ref}}}},
		Ignored: []drain.Ref{ref}, Warnings: []drain.Warning{{Alloc: &ref, Message: awkward}},
	})
	wantFit(t, strings.Split(report+preview, "\n"), 80)
	for _, part := range []string{"\nharms\n", "\nstalls and cures\n", "\nthe sweep\n", "\nthe return\n", "|    left\n", "  interrupted\n"} {
		if !strings.Contains(report, part) {
			t.Errorf("the report lacks %q:\n%s", part, report)
		}
	}
}

func TestABarShowsEachPhaseToScale(t *testing.T) {
	var p page
	p.bars(&api.Timeline{Seconds: 41, Allocs: []api.AllocSpan{{Found: 1, Stopping: new(4.0), Stopped: new(9.0), Confirmed: new(11.0)}}})
	if want := "| ...#####++" + strings.Repeat(" ", 30) + "|     11s"; !strings.Contains(p.String(), want) {
		t.Errorf("want %s in:\n%s", want, &p)
	}
}

func TestAWatchIsSilentWhileOnlyClocksMove(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var out strings.Builder
		changes, status := Changes{Out: &out, JSON: asJSON}, statusOf(2)
		lines := func() int {
			out.Reset()
			if err := changes.Show(status); err != nil {
				t.Fatal(err)
			}
			return strings.Count(out.String(), "\n")
		}
		status.Drain = &drain.Progress{}
		lines()
		status.Age, status.Drain.Elapsed, status.Rows[0].TimeLeft = 5, 5, new(5.0)
		if lines() != 0 {
			t.Errorf("printed without a change: %s", &out)
		}
		if status.Rows[0].WaitsFor = "something else"; lines() != 1 {
			t.Errorf("want one line for one change, got %s", &out)
		}
	}
}
