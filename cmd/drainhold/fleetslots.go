package main

import (
	"cmp"
	"context"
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
	"github.com/drainhold/drainhold/internal/view"
)

func init() {
	register(command{
		name:    "fleet status",
		summary: "Show which nodes hold fleet slots, and whether a roll is paused",
		example: "drainhold fleet status",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineFleet(flags)
			asJSON := flags.Bool("json", false, "Print the slots as JSON.")
			return func(ctx context.Context, _ []string) error {
				slots, err := readSlots(ctx, settings)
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
			settings := defineFleet(flags)
			return func(ctx context.Context, args []string) error {
				if len(args) != 1 {
					return command{name: "fleet release"}.badUsage("name one node, as `drainhold fleet status` shows it")
				}
				message, err := releaseSlot(ctx, settings, args[0])
				if err == nil {
					fmt.Println(text.Clean(message))
				}
				return ifUnconfirmed(err)
			}
		},
	})
}

func readSlots(ctx context.Context, settings *fleetFlags) (control.FleetSlots, error) {
	slots, answered, err := viaAgent(ctx, settings, func(ctx context.Context, a control.Agent) (control.FleetSlots, error) {
		return a.Slots(ctx, settings.address())
	})
	if answered {
		return slots, err
	}
	fleet, err := settings.open(ctx)
	if err != nil {
		return slots, err
	}
	defer fleet.Close()
	return fleet.Status(ctx)
}

func releaseSlot(ctx context.Context, settings *fleetFlags, node string) (string, error) {
	release := func(ctx context.Context, a control.Agent) (drain.Event, error) {
		return a.ReleaseSlot(ctx, node, settings.address())
	}
	// The agent changes nothing for other users, who may have a token that does.
	if os.Geteuid() == 0 || settings.overrides.Get("NOMAD_TOKEN") == "" {
		if event, answered, err := viaAgent(ctx, settings, release); answered {
			return event.Message, err
		}
	}
	fleet, err := settings.open(ctx)
	if err != nil {
		return "", err
	}
	defer fleet.Close()
	if fleet.OnNode && os.Geteuid() == 0 && settings.namespace == "" {
		// The node's journal has the release on record, and may have a note of the slot.
		if event, err := ask(ctx, settings.settingsFlags, agent.Command, release); !meansOtherNomad(err) {
			return event.Message, err
		}
	}
	return fleet.Release(ctx, node)
}

func printSlots(w io.Writer, slots control.FleetSlots) error {
	if slots.Group != "" {
		fmt.Fprintln(w, text.Clean(fmt.Sprintf("this node is in group %s, which has %d slot(s)", slots.Group, slots.MaxConcurrent)))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(slots.Slots) == 0 {
		fmt.Fprintln(table, "no slot is held")
	} else {
		fmt.Fprintln(table, "GROUP\tNODE\tID\tFOR\tSINCE\tNOMAD")
	}
	for _, slot := range slots.Slots {
		since := "unknown"
		if !slot.Since.IsZero() {
			since = fmt.Sprintf("%s (%s)", slot.Since.Local().Format(time.DateTime), time.Since(slot.Since).Round(time.Second))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", text.Clean(slot.Group), text.Clean(slot.NodeName), text.Clean(drain.ShortID(slot.NodeID)),
			text.Clean(slot.Purpose), since, text.Clean(cmp.Or(slot.Node.Status, "unknown")))
	}
	return cmp.Or(table.Flush(), view.WriteLines(w, view.RollNotes(slots.Slots, slots.Pauses)))
}
