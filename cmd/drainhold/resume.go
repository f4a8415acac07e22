package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
)

func init() {
	register(command{
		name:    "resume",
		summary: "End a drain and make this node eligible",
		help: `It first waits for allocations that are already stopping.

Exit 0 means that the servers show it so, 1 that the request was sent but not
confirmed, and 2 that nothing was changed.`,
		example: "drainhold resume",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			var request control.ResumeRequest
			flags.BoolVar(&request.KeepIneligible, "keep-ineligible", false, "End the drain, but leave the node ineligible.")
			asJSON := flags.Bool("json", false, "Print the result as one event in JSON.")
			return func(ctx context.Context, _ []string) error { return resume(ctx, settings, request, *asJSON) }
		},
	})
}

func resume(ctx context.Context, settings *settingsFlags, request control.ResumeRequest, asJSON bool) error {
	request.NomadAddress = settings.address()
	event, err := ask(ctx, settings, agent.Command, func(_ context.Context, a control.Agent) (drain.Event, error) {
		ctx, stop := whileItAnswers(ctx, a)
		defer stop()
		event, err := a.Resume(ctx, request)
		if err != nil && errors.Is(context.Cause(ctx), errSilent) {
			err = errSilent
		}
		return event, err
	})
	switch {
	case errors.Is(err, control.ErrUnconfirmed), errors.Is(err, control.ErrGone), errors.Is(err, errSilent), err != nil && ctx.Err() != nil:
		return exitError{exitNotClear, fmt.Errorf("%w; see `drainhold status`, and run it again", err)}
	case err != nil:
		return err
	case asJSON:
		return text.WriteJSON(os.Stdout, event)
	}
	fmt.Println(text.Clean(event.Message))
	return nil
}

// whileItAnswers lets a resume wait for slow stops, and says so, but not for a frozen agent.
func whileItAnswers(parent context.Context, a control.Agent) (context.Context, func()) {
	const lookEvery = 3 * time.Second
	ctx, cancel := context.WithCancelCause(parent)
	silence := time.AfterFunc(answerWait, func() { cancel(errSilent) })
	go func() {
		for told := false; bootclock.Sleep(ctx, lookEvery) == nil; {
			status, err := a.Status(ctx, control.StatusRequest{})
			i := slices.IndexFunc(status.Rows, func(row drain.Row) bool { return row.Stopping })
			if err != nil || i < 0 {
				continue
			}
			if silence.Reset(answerWait); !told {
				told = true
				fmt.Fprintln(os.Stderr, text.Clean("waiting for "+status.Rows[i].String()+" to stop, so that Nomad does not start it again beside itself"))
			}
		}
	}()
	return ctx, func() { silence.Stop(); cancel(nil) }
}
