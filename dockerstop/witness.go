package dockerstop

import (
	"context"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/engine"
	"github.com/drainhold/drainhold/internal/port"
)

func (d *Docker) witness() engine.Witness {
	return engine.Witness{Driver: port.DockerDriver, Runtime: d, KeepExited: d.config.KeepExited, ResumesRemoval: true, InUse: d.config.InUse}
}

// Source describes the witness.
func (d *Docker) Source() drain.Source { return d.witness().Source() }

// List reports the containers of the allocations asked about, or of all in a census.
func (d *Docker) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	containers, err := d.Containers(ctx, engine.Known(query))
	return d.witness().Findings(query, containers), err
}

// Clear stops a container with its task's own signal and timeout, and removes it.
func (d *Docker) Clear(ctx context.Context, alloc drain.Alloc, leftover drain.Leftover) error {
	return d.witness().Clear(ctx, alloc, leftover)
}
