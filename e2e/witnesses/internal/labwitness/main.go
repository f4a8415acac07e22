// Labwitness is a plugin that does what the file named by its "orders" setting says: "hold", "hang"
// or "crash". With any other text, everything is gone.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/plugin"
)

type obedient struct{ file string }

func main() {
	plugin.Serve(func(settings map[string]string) (obedient, error) { return obedient{settings["orders"]}, nil })
}

func (o obedient) List(ctx context.Context, query witness.Query) (found witness.Findings, err error) {
	orders, err := os.ReadFile(o.file)
	switch string(orders) {
	case "hold":
		for _, alloc := range query.Allocs {
			found.Leftovers = append(found.Leftovers, witness.Leftover{ID: alloc.ID, AllocID: alloc.ID, What: "the lab holds " + alloc.Job})
		}
	case "hang":
		<-ctx.Done()
		return found, ctx.Err()
	case "crash":
		os.Exit(3)
	}
	return found, err
}

func (obedient) Clear(context.Context, witness.Alloc, witness.Leftover) error {
	return errors.New("only the scenario ends a hold")
}
