package main

import (
	"fmt"
	"io"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/text"
)

// timeline prints events, one line each.
type timeline struct {
	out  io.Writer
	json bool
}

func (t timeline) show(event drain.Event) {
	switch {
	case t.json:
		_ = text.WriteJSON(t.out, event)
	case event.Verdict != nil:
		t.showVerdict(event)
	default:
		fmt.Fprintln(t.out, eventLine(event))
	}
}

func eventLine(event drain.Event) string {
	label := ""
	switch event.Kind {
	case drain.KindWarning, drain.KindHarm, drain.KindStall, drain.KindCure:
		label = string(event.Kind) + ": "
	}
	return fmt.Sprintf("%6.1fs  %s", event.Elapsed, text.Clean(label+about(event.Alloc)+event.Message))
}

func about(alloc *drain.Ref) string {
	if alloc == nil {
		return ""
	}
	return alloc.String() + ": "
}

func (t timeline) showVerdict(event drain.Event) {
	for _, harm := range event.Verdict.Harms {
		fmt.Fprintln(t.out, text.Clean("harm: "+about(&harm.Alloc)+harm.Message))
	}
	for _, item := range event.Verdict.Outstanding {
		fmt.Fprintln(t.out, outstandingLine(item))
	}
	fmt.Fprintln(t.out, text.Clean(event.Message))
}

func outstandingLine(item drain.Outstanding) string {
	return text.Clean(fmt.Sprintf("%s (%s): %s%s", item.State, item.Source, about(item.Alloc), item.What))
}
