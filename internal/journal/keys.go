package journal

import (
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

// The notes that more than one process reads.
const (
	// Host is the Nomad client's description, for the sweep, which runs without it.
	Host Key[port.Host] = "host"
	// Shutdown is the last shutdown's clock.
	Shutdown Key[life.ShutdownNote] = "shutdown"
)
