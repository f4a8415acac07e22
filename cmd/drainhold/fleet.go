package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
)

// turnGivenUp is the code of an event that the command's error repeats.
const turnGivenUp = "turn_given_up"

func init() {
	register(command{
		name:    "fleet status",
		summary: "Show which nodes hold fleet slots, and since when",
		example: "drainhold fleet status",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			asJSON := flags.Bool("json", false, "Print the slots as JSON.")
			return func(ctx context.Context, _ []string) error {
				slots, err := ask(ctx, settings, agent.Observer, func(ctx context.Context, a control.Agent) (control.FleetSlots, error) {
					return a.Slots(ctx, settings.address())
				})
				if err != nil {
					return err
				} else if *asJSON {
					return text.WriteJSON(os.Stdout, slots)
				}
				return printSlots(os.Stdout, slots)
			}
		},
	})
	register(command{
		name:    "fleet release",
		summary: "Free the fleet slot of a node that will not return",
		help: `NODE is the node's name, its ID, or the start of its ID. The next node then
takes its turn, so first find out why this one did not come back.`,
		example:   "drainhold fleet release web-3",
		arguments: "NODE",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			return func(ctx context.Context, args []string) error {
				if len(args) != 1 {
					return command{name: "fleet release"}.badUsage("name one node, as `drainhold fleet status` shows it")
				}
				event, err := ask(ctx, settings, agent.Command, func(ctx context.Context, a control.Agent) (drain.Event, error) {
					return a.ReleaseSlot(ctx, args[0], settings.address())
				})
				if errors.Is(err, control.ErrUnconfirmed) {
					return exitError{exitNotClear, fmt.Errorf("%w; see `drainhold fleet status`", err)}
				} else if err == nil {
					fmt.Println(text.Clean(event.Message))
				}
				return err
			}
		},
	})
}

func printSlots(w io.Writer, slots control.FleetSlots) error {
	fmt.Fprintln(w, text.Clean(fmt.Sprintf("this node is in group %s, which has %d slot(s)", slots.Group, slots.MaxConcurrent)))
	if len(slots.Slots) == 0 {
		_, err := fmt.Fprintln(w, "no slot is held")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "GROUP\tNODE\tID\tFOR\tSINCE")
	for _, slot := range slots.Slots {
		since := "unknown"
		if !slot.Since.IsZero() {
			since = fmt.Sprintf("%s (%s)", slot.Since.Local().Format(time.DateTime), time.Since(slot.Since).Round(time.Second))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
			text.Clean(slot.Group), text.Clean(slot.NodeName), text.Clean(drain.ShortID(slot.NodeID)), text.Clean(slot.Purpose), since)
	}
	return table.Flush()
}

// takeTurn runs a turn, and gives exit 1 for one that began and did not complete.
func takeTurn(parent context.Context, a control.Fleet, request control.TurnRequest, show func(drain.Event)) (control.Ticket, error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	var quiet silence
	go quiet.watch(ctx, func() { cancel(errSilent) })
	ticket, err := a.TakeTurn(ctx, request, func(event *drain.Event) {
		quiet.hold()
		defer quiet.restart()
		if event != nil {
			show(*event)
		}
	})
	const undone = "the agent undoes what it had begun; see `drainhold status`"
	_, gaveUp := errors.AsType[control.GaveUp](err)
	switch {
	case err == nil:
		return ticket, nil
	case gaveUp, errors.Is(err, control.ErrUnconfirmed):
	case parent.Err() != nil:
		err = errors.New("interrupted; " + undone)
	case ctx.Err() != nil:
		err = errSilent
	case errors.Is(err, control.ErrGone):
		err = errors.New("the agent went away; once it is back, " + undone)
	default:
		return ticket, err
	}
	return ticket, exitError{exitNotClear, err}
}
