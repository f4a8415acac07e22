package main

import (
	"strings"
	"testing"
)

func TestSkipIsShownAndFailsOnlyInCI(t *testing.T) {
	for _, ci := range []bool{false, true} {
		var out strings.Builder
		report := newReport(&out)
		report.read(strings.NewReader(`{"Action":"output","Package":"p","Test":"TestA","Output":"    a_test.go:1: needs root\n"}
{"Action":"output","Package":"p","Test":"TestA","Output":"--- SKIP: TestA (0.00s)\n"}
{"Action":"skip","Package":"p","Test":"TestA"}
{"Action":"skip","Package":"without/tests"}
`))
		if ok := report.summarize(ci); ok == ci {
			t.Errorf("with CI=%t ok is %t", ci, ok)
		}
		if want := "SKIP p TestA: a_test.go:1: needs root\n0 passed, 0 failed, 1 skipped\n"; !strings.HasPrefix(out.String(), want) {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}

func TestOutputOfAnUnfinishedTestIsShown(t *testing.T) {
	var out strings.Builder
	report := newReport(&out)
	report.read(strings.NewReader(`{"Action":"output","Package":"p","Test":"TestFine","Output":"chatter\n"}
{"Action":"pass","Package":"p","Test":"TestFine"}
{"Action":"output","Package":"p","Test":"TestStuck","Output":"panic: test timed out\n"}
{"Action":"fail","Package":"p"}
`))
	if ok := report.summarize(false); ok || !strings.Contains(out.String(), "timed out") || strings.Contains(out.String(), "chatter") {
		t.Errorf("ok is %t, with the output %q", ok, out.String())
	}
}
