package views

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/control"
)

// crowdedAgent is in a drain of 200 allocations that never ends.
type crowdedAgent struct{ control.Agent }

func (crowdedAgent) Drain(context.Context, control.DrainRequest) (control.Ticket, error) {
	return control.Ticket{DrainID: "crowd"}, nil
}

func (crowdedAgent) Follow(ctx context.Context, _ uint64, see func(*drain.Event) bool) error {
	for i, kind := range []drain.Kind{drain.KindWarning, drain.KindStall, drain.KindHarm} {
		time.Sleep(100 * time.Millisecond)
		see(&drain.Event{Seq: uint64(i + 1), Drain: "crowd", Kind: kind, Message: "keep this"})
	}
	for ctx.Err() == nil && see(nil) {
		time.Sleep(100 * time.Millisecond)
	}
	return ctx.Err()
}

func (crowdedAgent) Status(context.Context, control.StatusRequest) (status control.Status, _ error) {
	status.Node = &drain.Node{Name: "crowded", ID: "0123456789", Draining: true}
	status.Drain = &drain.Progress{ID: "crowd", Stage: drain.Workloads, Elapsed: float64(time.Now().Second())}
	for i := range 200 {
		row := drain.Row{
			Ref:           drain.Ref{ID: fmt.Sprintf("%08d", i), Job: strings.Repeat("支払い", 1+i%9), Group: "g"},
			Confirmations: map[drain.Confirmation]drain.Answer{},
		}
		answer := drain.Gone
		if i >= 170 {
			answer, row.WaitsFor, row.TimeLeft = drain.Left, "it waits for its turn under the job's migrate pacing", new(90.0)
		}
		for _, c := range []drain.Confirmation{drain.Stopped, drain.Removed, drain.Deregistered, drain.Released, drain.Reported} {
			row.Confirmations[c] = answer
		}
		status.Rows = append(status.Rows, row)
	}
	return status, nil
}

func TestTheTableHoldsACrowdThroughResizeAndInterrupt(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, NoDocker: true}, func(l *lab.Lab) {
		socket := l.Path("crowd.sock")
		stop, err := control.Serve([]string{socket}, crowdedAgent{})
		l.Must(err)
		defer stop()
		term := openTerminal(l, "crowd", []string{"DRAINHOLD_SOCKET=" + socket, "DRAINHOLD_STATE_DIR=" + l.Path("state")})
		defer term.close()
		coloured := func() bool { return strings.Contains(term.tmux("capture-pane", "-p", "-e"), "\x1b[33m") }

		term.run("drainhold drain")
		l.Eventually("the harm", func() bool { return strings.Contains(term.all(), "harm: keep this") })
		screen := term.waitFor("30 of 200 left", "00000170", "and 182 more: 12 waiting, 170 confirmed gone", "rp reported")
		l.Logf("\n%s", screen)
		if !coloured() {
			l.Errorf("the table has no colour")
		}
		if all := term.all(); strings.Count(all, "WAITS FOR") != 1 {
			l.Errorf("old tables are in the scrollback:\n%s", all)
		}
		for _, size := range []struct {
			width, height int
			want          string
		}{{120, 40, "and 166 more"}, {60, 15, "and 191 more"}, {80, 24, "and 182 more"}} {
			term.resize(size.width, size.height)
			term.waitFor("30 of 200 left", size.want)
		}

		term.interrupt()
		if last := term.waitExit(); !strings.HasPrefix(last, "not clear: interrupted") {
			l.Errorf("the last line is %q", last)
		}
		all := term.all()
		for _, kept := range []string{"warning: keep this", "stall: keep this", "harm: keep this"} {
			if strings.Count(all, kept) != 1 || strings.Contains(all, "rp reported") {
				l.Errorf("want %q once, and the table gone:\n%s", kept, all)
			}
		}
		if modes := term.tmux("display", "-p", "#{cursor_flag}#{wrap_flag}#{alternate_on}"); modes != "110\n" {
			l.Errorf("the cursor, wrapping and the alternate screen are left as %q", modes)
		}

		term.run("NO_COLOR=1 drainhold status -watch")
		if term.waitFor("and 182 more"); coloured() {
			l.Errorf("NO_COLOR is not honoured")
		}
		term.interrupt()
		term.waitExit()
		for _, command := range []string{"TERM=dumb drainhold drain", "drainhold drain -json", "drainhold drain | cat"} {
			term.run(command)
			if screen := term.waitFor("harm", "keep this"); strings.Contains(screen, "WAITS FOR") {
				l.Errorf("%s shows a table:\n%s", command, screen)
			}
			term.interrupt()
			l.Eventually("the prompt", func() bool { return strings.HasSuffix(term.screen(), prompt) })
		}
	})
}
