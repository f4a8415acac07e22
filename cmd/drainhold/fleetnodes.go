package main

import (
	"context"
	"errors"
	"flag"
	"os"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/remote"
	"github.com/drainhold/drainhold/internal/view"
)

func init() {
	register(command{
		name:    "fleet nodes",
		summary: "Show every node: armed or not, its state, and its last verdict",
		help: `It needs no agent, and only a token that may read. Nodes that want a look come
first. A terminal gets as many as fit, and anything else all of them.`,
		example: "drainhold fleet nodes -watch -pool edge",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings, n := defineFleet(flags), &nodesCommand{}
			flags.BoolVar(&n.json, "json", false, "Print the nodes as JSON.")
			flags.BoolVar(&n.watch, "watch", false, "Keep it current until Ctrl-C.")
			flags.BoolVar(&n.all, "all", false, "Print every node in full, as for a pipe.")
			for name, list := range map[string]*[]string{"pool": &n.filter.Pools, "datacenter": &n.filter.Datacenters, "class": &n.filter.Classes} {
				flags.Func(name, "Show only the nodes of the "+name+" with this `NAME`. May be repeated.", func(value string) error {
					if *list = append(*list, value); value == "" && name != "class" {
						return errors.New("give a name")
					}
					return nil
				})
			}
			return func(ctx context.Context, _ []string) error { return n.run(ctx, settings) }
		},
	})
}

type nodesCommand struct {
	json, watch, all bool
	filter           remote.Filter
}

// run fails only if its first read does.
func (n *nodesCommand) run(ctx context.Context, settings *fleetFlags) error {
	fleet, err := settings.open(ctx)
	if err != nil {
		return err
	}
	defer fleet.Close()
	board := fleet.Board(n.filter)
	nodes, err := board.Read(ctx)
	if err != nil {
		return err
	}
	show := (&view.FleetChanges{Out: os.Stdout, JSON: n.json}).Show
	if frame, terminal := view.Terminal(os.Stdout); terminal && !n.json && !n.all {
		// One line is the prompt's.
		frame.Height = max(frame.Height-1, 1)
		show = func(nodes api.FleetNodes) error { return view.WriteLines(os.Stdout, frame.Fleet(nodes)) }
		if n.watch {
			screen := view.NewScreen(os.Stdout)
			defer func() { _ = view.WriteLines(os.Stdout, screen.Close()) }()
			show = func(nodes api.FleetNodes) error {
				return screen.ShowLines(func(f view.Frame) []string { return f.Fleet(nodes) })
			}
		}
	}
	if show(nodes) == nil && n.watch {
		board.Watch(ctx, show)
	}
	return nil
}
