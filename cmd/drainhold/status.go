package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
)

func init() {
	register(command{
		name:    "status",
		summary: "Show what is on this node, and what each allocation waits for",
		help:    "It changes nothing, and exits 0 whatever state the node is in.",
		example: "drainhold status -json",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			asJSON := flags.Bool("json", false, "Print the status as JSON.")
			return func(ctx context.Context, _ []string) error {
				status, err := ask(ctx, settings, agent.Observer, func(ctx context.Context, a control.Agent) (control.Status, error) {
					return a.Status(ctx, control.StatusRequest{Refresh: true, NomadAddress: settings.address()})
				})
				if err != nil {
					return err
				} else if *asJSON {
					return text.WriteJSON(os.Stdout, status)
				}
				printStatus(os.Stdout, status)
				return nil
			}
		},
	})
}

func printStatus(w io.Writer, status control.Status) {
	line := func(s string) { fmt.Fprintln(w, text.Clean(s)) }
	if node := status.Node; node != nil {
		line(fmt.Sprintf("node %s (%s): %s", node.Name, drain.ShortID(node.ID), status.Summary))
	} else {
		line(status.Summary)
	}
	for _, problem := range status.Problems {
		line("problem: " + problem)
	}
	for _, row := range status.Rows {
		switch {
		case row.Disagreement != "":
			line(fmt.Sprintf("  %s: disagreement: %s", row.Ref, row.Disagreement))
		case row.WaitsFor == "":
			line(fmt.Sprintf("  %s: confirmed gone", row.Ref))
		default:
			line(fmt.Sprintf("  %s: %s", row.Ref, row.WaitsFor))
		}
	}
	if last := status.LastDrain; last != nil && last.Verdict != nil {
		line(fmt.Sprintf("last drain: %s, at %s", last.Verdict.Outcome, last.EndedAt.Local().Format("2006-01-02 15:04:05")))
	}
}
