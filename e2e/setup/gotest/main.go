// Gotest runs `go test` with its arguments. It prints the output of failures and the reason for
// every skip, and with CI=true it fails if anything was skipped. A first argument of -each also
// lists each test that passed.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	args := os.Args[1:]
	report := newReport(os.Stdout)
	if len(args) > 0 && args[0] == "-each" {
		report.each, args = true, args[1:]
	}
	cmd := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	report.read(events)
	err = cmd.Wait()
	if ok := report.summarize(os.Getenv("CI") == "true"); !ok || err != nil {
		os.Exit(1)
	}
}

// event is a line of `go test -json`.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type testID struct{ pkg, test string }

type report struct {
	out             io.Writer
	each            bool
	output          map[testID][]string // of what has not ended
	passed          int
	failed, skipped []string
}

func newReport(out io.Writer) *report { return &report{out: out, output: map[testID][]string{}} }

func (r *report) read(events io.Reader) {
	for lines := bufio.NewReader(events); ; {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) == nil {
			r.add(e)
		} else {
			fmt.Fprintf(r.out, "%s", line)
		}
		if err != nil {
			return
		}
	}
}

func (r *report) add(e event) {
	id := testID{e.Package, e.Test}
	name := strings.TrimSpace(e.Package + " " + e.Test)
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
		return
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			r.output[id] = append(r.output[id], e.Output)
		}
		return
	case "pass":
		if e.Test == "" {
			fmt.Fprintf(r.out, "ok   %s (%.1fs)\n", name, e.Elapsed)
			break
		}
		r.passed++
		if r.each {
			fmt.Fprintf(r.out, "ok   %s (%.1fs)\n", e.Test, e.Elapsed)
		}
	case "skip":
		if e.Test != "" {
			r.skipped = append(r.skipped, name+": "+r.lastMessage(id))
		}
	case "fail":
		r.failed = append(r.failed, name)
		for other, lines := range r.output {
			// A panic or a timeout fails the package without ending its tests.
			if other == id || e.Test == "" && other.pkg == e.Package {
				fmt.Fprint(r.out, strings.Join(lines, ""))
			}
		}
	default:
		return
	}
	delete(r.output, id)
}

func (r *report) lastMessage(id testID) string {
	for _, line := range slices.Backward(r.output[id]) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--- ") {
			return line
		}
	}
	return "no reason given"
}

func (r *report) summarize(skipIsFailure bool) (ok bool) {
	for _, skip := range r.skipped {
		fmt.Fprintln(r.out, "SKIP", skip)
	}
	for _, name := range r.failed {
		fmt.Fprintln(r.out, "FAIL", name)
	}
	fmt.Fprintf(r.out, "%d passed, %d failed, %d skipped\n", r.passed, len(r.failed), len(r.skipped))
	if skipIsFailure && len(r.skipped) > 0 {
		fmt.Fprintln(r.out, "with CI=true a skip is a failure")
		return false
	}
	return len(r.failed) == 0
}
