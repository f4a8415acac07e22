package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

func init() {
	register(command{
		name:      "report",
		arguments: "[ID]",
		summary:   "Show past drains as a timeline",
		help: `The latest drain comes in full, and the earlier ones a line each. An ID, or the
start of one, picks that drain alone. It needs neither Nomad nor the agent.`,
		example: "drainhold report -shutdowns",
		define:  defineReport,
	})
}

func defineReport(flags *flag.FlagSet) func(context.Context, []string) error {
	var request control.ReportRequest
	flags.IntVar(&request.Full, "full", 1, "Show the latest `N` drains in full. Default: 1.")
	flags.BoolVar(&request.Shutdowns, "shutdowns", false, "Show only the drains of host shutdowns.")
	asJSON := flags.Bool("json", false, "Print the report as JSON.")
	return func(ctx context.Context, args []string) error {
		switch {
		case len(args) > 1:
			return command{name: "report"}.badUsage("give at most one ID")
		case request.Full < 0:
			return command{name: "report"}.badUsage("-full takes a number from 0 up")
		case len(args) == 1:
			request.ID = strings.ToValidUTF8(args[0], "\ufffd")
		}
		report, err := readReport(ctx, commandPaths(""), request)
		if err != nil {
			return err
		} else if *asJSON {
			return text.WriteJSON(os.Stdout, report)
		}
		fmt.Print(view.Report(report))
		return nil
	}
}

// readReport asks the agent, and reads the journal itself if none answers.
func readReport(ctx context.Context, paths config.Paths, request control.ReportRequest) (control.Report, error) {
	client, err := control.Dial(paths.Sockets())
	if err == nil {
		defer client.Close()
		callCtx, cancel := context.WithTimeout(ctx, silenceLimit)
		defer cancel()
		var report control.Report
		if report, err = client.Report(callCtx, request); err == nil {
			return report, nil
		}
	}
	if errors.Is(err, control.ErrGone) || errors.Is(err, context.DeadlineExceeded) {
		return agent.ReadReport(paths.StateDir, request)
	}
	return control.Report{}, err
}
