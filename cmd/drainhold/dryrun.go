package main

import (
	"context"
	"fmt"
	"os"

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
		return text.WriteJSON(os.Stdout, preview)
	}
	fmt.Print(view.Preview(preview))
	return nil
}
