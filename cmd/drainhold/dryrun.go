package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

func (d *drainFlags) preview(ctx context.Context) error {
	preview, err := ask(ctx, d.settings, agent.Observer, func(ctx context.Context, a control.Agent) (drain.Preview, error) {
		return a.Preview(ctx, control.PreviewRequest{Terms: d.terms, NomadAddress: d.settings.address()})
	})
	if err != nil {
		return err
	} else if d.json {
		err = text.WriteJSON(os.Stdout, preview)
	} else {
		fmt.Print(view.Preview(preview))
	}
	homeless := slices.ContainsFunc(preview.Stages, func(stage drain.PlannedStage) bool {
		return slices.ContainsFunc(stage.Allocs, func(alloc drain.PlannedAlloc) bool { return alloc.Fate == drain.FateNowhere })
	})
	if err == nil && d.requireRoom && homeless {
		return errors.New("some work has nowhere to go, so -require-room would refuse this drain")
	}
	return err
}
