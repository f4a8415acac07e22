package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"

	"github.com/drainhold/drainhold/internal/api"
)

func thousandNodes() api.FleetNodes {
	fleet := api.FleetNodes{At: time.Now(), Pauses: []api.Pause{{Group: "edge", By: "ops", Message: "bad\x1b[2J\nkernel"}}}
	for i := range 1000 {
		fleet.Nodes = append(fleet.Nodes, api.FleetNode{
			ID: fmt.Sprintf("%08d-id", i), Name: fmt.Sprintf("web-%04d", i), Status: "ready", Eligible: true, NewsAt: fleet.At,
			News: &api.News{Version: "1.2.0", Armed: api.CheckPassing, State: api.InService},
		})
	}
	fleet.Nodes[700].News = nil
	fleet.Nodes[800].Old, fleet.Nodes[800].Name = true, "web-0800.eu-central-1.compute.internal"
	fleet.Nodes[900].HoldsSlot, fleet.Nodes[900].News.WaitsFor = api.ForReboot, "check \x1b[31mdata"
	return fleet
}

func TestAThousandNodesFitATerminalWithThoseThatWantALookFirst(t *testing.T) {
	for _, frame := range []Frame{{Width: 80, Height: 23}, {Width: 200, Height: 50}} {
		lines := frame.Fleet(thousandNodes())
		screen := strings.Join(lines, "\n")
		t.Logf("\n%s", screen)
		rest := screen
		for _, want := range []string{"1000 node(s): 999 in service, 1 no drainhold", "PAUSED", "web-0900", "slot for reboot", "web-0800", "OLD", "web-0700", "web-0000", "in service and armed"} {
			var found bool
			if _, rest, found = strings.Cut(rest, want); !found {
				t.Fatalf("%q is missing or out of order", want)
			}
		}
		for _, line := range lines {
			if len(lines) > frame.Height || uniseg.StringWidth(line) > frame.Width || strings.ContainsFunc(line, api.ActsOnTerminal) {
				t.Fatalf("of %d lines, one is %q", len(lines), line)
			}
		}
	}
}

func TestManyPausesLeaveRoomForTheNodes(t *testing.T) {
	fleet := thousandNodes()
	fleet.Pauses = slices.Repeat(fleet.Pauses, 40)
	if screen := strings.Join(Frame{Width: 80, Height: 23}.Fleet(fleet), "\n"); !strings.Contains(screen, "fleet status") || !strings.Contains(screen, "web-0900") {
		t.Errorf("got\n%s", screen)
	}
}

func TestAPipeGetsEveryNodeAndThenOnlyChanges(t *testing.T) {
	var out strings.Builder
	changes := FleetChanges{Out: &out}
	if _ = changes.Show(thousandNodes()); strings.Count(out.String(), "\nweb-") != 1000 {
		t.Errorf("got %d rows", strings.Count(out.String(), "\nweb-"))
	}
	out.Reset()
	next := thousandNodes()
	next.Nodes[5].News.State, next.Nodes, next.Pauses, next.Problem = "draining", next.Nodes[:999], nil, "no answer"
	_ = changes.Show(next)
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	for i, want := range []string{"web-0005 00000005: draining", "web-0999 00000999: no longer listed", "over: PAUSED", "NOT CURRENT: no answer"} {
		if len(lines) != 4 || !strings.Contains(lines[i], want) {
			t.Fatalf("want %q in line %d of 4:\n%s", want, i, &out)
		}
	}
}
