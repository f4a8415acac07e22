package view

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	noDrainhold = "no drainhold"
	// widestCell keeps one long name from pushing the other columns off the screen.
	widestCell = 40
	// leastWaitCells is the least that a terminal's last column is worth showing in.
	leastWaitCells = 24
)

var fleetHeads = []string{"NODE", "ID", "NOMAD", "ARMED", "STATE", "VERDICT", "HARMS", "VERSION", "NEWS"}

// concern ranks a node by how much it wants a look.
type concern int

const (
	onItsTurn concern = iota
	troubled
	busy
	queued
	silent
	quiet
)

func concernOf(n api.FleetNode) concern {
	switch news := n.News; {
	case n.HoldsSlot != "":
		return onItsTurn
	case news == nil:
		return silent
	case n.Old || news.Armed != api.CheckPassing || harmsOf(n) > 0:
		return troubled
	case news.State == "at a gate":
		return queued
	case news.State != api.InService || nomadStanding(n) != "ready":
		return busy
	case news.LastVerdict != nil && news.LastVerdict.Outcome != drain.OutcomeClear && news.LastVerdict.Outcome != drain.OutcomeStayed:
		return busy
	}
	return quiet
}

func harmsOf(n api.FleetNode) (count int) {
	if n.News != nil && n.News.LastVerdict != nil {
		for _, each := range n.News.LastVerdict.Harms {
			count += each
		}
	}
	return count
}

func nomadStanding(n api.FleetNode) string {
	switch {
	case n.Status != "ready":
		return n.Status
	case n.Draining:
		return "draining"
	case !n.Eligible:
		return "ineligible"
	}
	return n.Status
}

// age has no seconds, so that a watch's table does not flicker.
func age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "<1m"
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// fleetCells gives the columns of fleetHeads, and what the node waits for.
func fleetCells(n api.FleetNode, now time.Time) (cells []string, note string) {
	armed, state, verdict, harms, version, heard := "-", noDrainhold, "-", "-", "-", "-"
	var notes []string
	if n.HoldsSlot != "" {
		notes = append(notes, "slot for "+n.HoldsSlot)
	}
	if news := n.News; news != nil {
		armed = cmp.Or(map[api.Level]string{api.CheckPassing: "yes", api.CheckWarning: "partly", api.CheckCritical: "NO"}[news.Armed], "-")
		if state, version, heard = news.State, cmp.Or(news.Version, "-"), age(now.Sub(n.NewsAt)); n.Old {
			heard += " OLD"
		}
		if news.WaitsFor != "" {
			notes = append(notes, news.WaitsFor)
		}
		if last := news.LastVerdict; last != nil {
			if verdict, harms = string(last.Outcome), fmt.Sprint(harmsOf(n)); len(last.Harms) > 0 {
				notes = append(notes, "harms: "+counted(last.Harms))
			}
		}
		for _, code := range news.Findings {
			notes = append(notes, string(code))
		}
	}
	return []string{n.Name, drain.ShortID(n.ID), nomadStanding(n), armed, state, verdict, harms, version, heard}, strings.Join(notes, "; ")
}

// counted lists the commonest first, as in "3 a, 1 b".
func counted(counts map[string]int) string {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprintf("%d %s", counts[name], name)
	}
	return strings.Join(names, ", ")
}

// RollNotes has a line for each pause, and for each slot whose node is gone.
func RollNotes(slots []api.Slot, pauses []api.Pause) (lines []string) {
	for _, pause := range pauses {
		lines = append(lines, text.Clean("PAUSED: "+pause.String()))
	}
	for _, slot := range slots {
		if slot.Gone() {
			lines = append(lines, text.Clean("GONE: "+slot.Trouble().Error()))
		}
	}
	return lines
}

func fleetSummary(fleet api.FleetNodes) []string {
	states, versions, troubles := map[string]int{}, map[string]int{}, map[string]int{}
	for _, n := range fleet.Nodes {
		if n.News == nil {
			states[noDrainhold]++
			continue
		}
		states[n.News.State]++
		versions["on "+cmp.Or(n.News.Version, "an unknown one")]++
		for trouble, has := range map[string]bool{
			"not armed": n.News.Armed == api.CheckCritical, "partly armed": n.News.Armed == api.CheckWarning, "with harms": harmsOf(n) > 0, "with old news": n.Old,
		} {
			if has {
				troubles[trouble]++
			}
		}
	}
	var lines []string
	if fleet.Problem != "" {
		lines = append(lines, "NOT CURRENT: "+fleet.Problem)
	}
	lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%d node(s): %s", len(fleet.Nodes), counted(states)), ": "))
	if len(troubles) > 0 {
		lines = append(lines, "of those: "+counted(troubles))
	}
	if len(versions) > 1 {
		lines = append(lines, "versions: "+counted(versions))
	}
	return append(lines, RollNotes(fleet.Slots, fleet.Pauses)...)
}

// Fleet gives a summary, and a row for each node: first those that want a look. A zero frame has room for all.
func (f Frame) Fleet(fleet api.FleetNodes) (lines []string) {
	for _, line := range fleetSummary(fleet) {
		if f.Width == 0 {
			lines = append(lines, text.Clean(line))
		} else {
			lines = append(lines, wrap(line, f.Width)...)
		}
	}
	if most := max(f.Height/2, 2); f.Height > 0 && len(lines) > most {
		lines = append(lines[:most-1], cut("... see `drainhold fleet status`", f.Width))
	}
	nodes := slices.Clone(fleet.Nodes)
	slices.SortStableFunc(nodes, func(a, b api.FleetNode) int { return cmp.Compare(concernOf(a), concernOf(b)) })
	head, rows := f.fleetRows(nodes, fleet.At)
	if len(rows) > 0 {
		lines = append(lines, "", head)
	}
	room := f.Height - len(lines)
	fits := f.Height == 0 || len(slices.Concat(rows...)) <= room
	for i, row := range rows {
		if room -= len(row); !fits && room < 1 {
			lines = append(lines, f.paint(faint, cut(leftOut(nodes[i:]), f.Width)))
			break
		}
		lines = append(lines, row...)
	}
	return lines[:min(len(lines), cmp.Or(f.Height, len(lines)))]
}

func leftOut(nodes []api.FleetNode) string {
	names := [...]string{onItsTurn: "with a slot", troubled: "in trouble", busy: "others", queued: "at a gate", silent: noDrainhold, quiet: "in service and armed"}
	counts := map[string]int{}
	for _, n := range nodes {
		counts[names[concernOf(n)]]++
	}
	return "not shown (see -all): " + counted(counts)
}

// fleetRows puts what a node waits for on a line of its own where the terminal is narrow.
func (f Frame) fleetRows(nodes []api.FleetNode, now time.Time) (head string, rows [][]string) {
	table, notes := [][]string{fleetHeads}, []string{"WAITS FOR"}
	for _, n := range nodes {
		cells, note := fleetCells(n, now)
		table, notes = append(table, cells), append(notes, note)
	}
	widths, used := make([]int, len(fleetHeads)), 0
	for column := range widths {
		for _, cells := range table {
			widths[column] = max(widths[column], uniseg.StringWidth(text.Clean(cells[column])))
		}
		if f.Width > 0 {
			widths[column] = min(widths[column], widestCell)
		}
		used += widths[column] + 2
	}
	// On a narrow terminal the gaps go first, and then the ends of the version and the name. Whether news is old must show.
	gap := "  "
	if f.Width > 0 && used-2 > f.Width {
		gap, used = " ", used-len(widths)
		for _, column := range []int{slices.Index(fleetHeads, "VERSION"), 0} {
			less := max(0, min(used-1-f.Width, widths[column]-8))
			widths[column], used = widths[column]-less, used-less
		}
	}
	for i, cells := range table {
		var line strings.Builder
		for column, cell := range cells {
			line.WriteString(pad(cell, widths[column]) + gap)
		}
		row := []string{strings.TrimRight(line.String()+text.Clean(notes[i]), " ")}
		if f.Width > 0 && f.Width-used < leastWaitCells {
			if row[0] = strings.TrimRight(line.String(), " "); i > 0 && notes[i] != "" {
				row = append(row, "  "+cut(notes[i], f.Width-2))
			}
		}
		if f.Width > 0 {
			row[0] = cut(row[0], f.Width)
		}
		if i == 0 {
			head = f.paint(bold, row[0])
			continue
		} else if concernOf(nodes[i-1]) == troubled {
			row[0] = f.paint(yellow, row[0])
		}
		rows = append(rows, row)
	}
	return head, rows
}

// FleetChanges writes a watch to a pipe: the whole table once, and then a line for each change.
// With JSON it writes the whole document at each change.
type FleetChanges struct {
	Out  io.Writer
	JSON bool
	last *api.FleetNodes
}

// Show writes nothing if only time has passed.
func (c *FleetChanges) Show(fleet api.FleetNodes) error {
	last := c.last
	if c.last = &fleet; last != nil {
		if last.At = fleet.At; reflect.DeepEqual(*last, fleet) {
			return nil
		}
	}
	switch {
	case c.JSON:
		return text.WriteJSON(c.Out, fleet)
	case last == nil:
		return WriteLines(c.Out, Frame{}.Fleet(fleet))
	}
	var lines []string
	say := func(line string) { lines = append(lines, text.Clean(fleet.At.Local().Format(time.TimeOnly)+" "+line)) }
	before := map[string]api.FleetNode{}
	for _, n := range last.Nodes {
		before[n.ID] = n
	}
	for _, n := range fleet.Nodes {
		old, known := before[n.ID]
		if delete(before, n.ID); !known || nodeLine(old) != nodeLine(n) {
			say(nodeLine(n))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(before)) {
		say(before[id].Name + " " + drain.ShortID(id) + ": no longer listed")
	}
	was, is := fleetNotes(*last), fleetNotes(fleet)
	for _, note := range was {
		if !slices.Contains(is, note) {
			say("over: " + note)
		}
	}
	for _, note := range is {
		if !slices.Contains(was, note) {
			say(note)
		}
	}
	return WriteLines(c.Out, lines)
}

func fleetNotes(fleet api.FleetNodes) []string {
	notes := RollNotes(fleet.Slots, fleet.Pauses)
	if fleet.Problem != "" {
		notes = append(notes, "NOT CURRENT: "+fleet.Problem)
	}
	return notes
}

// nodeLine leaves out the age of the news, whose hourly renewal is no change.
func nodeLine(n api.FleetNode) string {
	c, note := fleetCells(n, n.NewsAt)
	line := fmt.Sprintf("%s %s: %s; nomad %s", c[0], c[1], c[4], c[2])
	if n.News != nil {
		line += fmt.Sprintf(", armed %s, verdict %s, version %s", c[3], c[5], c[7])
	}
	if n.Old {
		line += ", OLD news"
	}
	return strings.TrimSuffix(line+"; "+note, "; ")
}
