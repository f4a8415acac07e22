package systemd

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/sdbus"
)

// Placement is a unit's state and its place in the order of starts.
type Placement = port.Placement

// Placements reads units of any type, loaded or not, in one exchange.
func Placements(ctx context.Context, names ...string) (map[string]Placement, error) {
	units := make(map[string]Placement, len(names))
	err := sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		for _, name := range names {
			properties, err := conn.GetUnitPropertiesContext(ctx, name)
			if err != nil {
				return fmt.Errorf("cannot inspect %s: %w", name, err)
			}
			unit := Placement{Loaded: properties["LoadState"] == "loaded", StopsAtShutdown: properties["DefaultDependencies"] == true}
			unit.Name, _ = properties["Id"].(string)
			unit.State, _ = properties["ActiveState"].(string)
			unit.FileState, _ = properties["UnitFileState"].(string)
			unit.After, _ = properties["After"].([]string)
			unit.Before, _ = properties["Before"].([]string)
			conflicts, _ := properties["Conflicts"].([]string)
			unit.StopsAtShutdown = unit.StopsAtShutdown || slices.Contains(conflicts, "shutdown.target")
			units[name] = unit
		}
		return nil
	})
	return units, err
}

// States returns the ActiveState of units. It costs far less than Placements.
func States(ctx context.Context, names ...string) (map[string]string, error) {
	states := make(map[string]string, len(names))
	err := sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		units, err := conn.ListUnitsByNamesContext(ctx, names)
		for _, unit := range units {
			states[unit.Name] = unit.ActiveState
		}
		return err
	})
	return states, err
}

// UnitOf returns the unit in which a process runs.
func UnitOf(ctx context.Context, pid int) (name string, err error) {
	err = sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		name, err = conn.GetUnitNameByPID(ctx, uint32(pid))
		return err
	})
	return name, err
}

// DelayCap returns how long logind lets a delay lock hold a shutdown. That is
// the value in force, whatever its files say.
func DelayCap(ctx context.Context) (time.Duration, error) {
	conn, disconnect, err := connectBus(ctx)
	if err != nil {
		return 0, err
	}
	defer disconnect()
	micros, err := logindProperty[uint64](ctx, conn, "InhibitDelayMaxUSec")
	if err != nil {
		return 0, fmt.Errorf("cannot ask logind: %w", err)
	}
	// "infinity" is the largest value.
	return time.Duration(min(micros, math.MaxInt64/1000)) * time.Microsecond, nil
}
