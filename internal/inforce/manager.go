package inforce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

// atOnce is how many calls are in flight. On a busy host their round trips cost more than the work.
const atOnce = 16

// manager asks for single properties: all of a unit's cost ten times as much.
// After an error it answers with zero values, and keeps the first error.
type manager struct {
	ctx  context.Context
	conn *dbus.Conn
	// bootTargets are those that a boot starts.
	bootTargets []string

	mu  sync.Mutex
	err error
}

func (m *manager) fail(unit string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil {
		m.err = fmt.Errorf("cannot inspect %s: %w", unit, err)
	}
}

// property reads one of the interface "Unit" or "Service". One that this release lacks is zero.
func property[T any](m *manager, unit, kind, name string) (value T) {
	p, err := m.conn.GetUnitTypePropertyContext(m.ctx, unit, kind, name)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.DBus.Error.UnknownProperty" {
		return value
	}
	if err == nil {
		err = p.Value.Store(&value)
	}
	if err != nil {
		m.fail(unit, err)
	}
	return value
}

func (m *manager) text(unit, name string) string { return property[string](m, unit, "Unit", name) }

// related joins lists of units, such as "Wants" and "Requires".
func (m *manager) related(unit string, relations ...string) (units []string) {
	for _, relation := range relations {
		units = append(units, property[[]string](m, unit, "Unit", relation)...)
	}
	// systemd's own order differs from call to call.
	slices.Sort(units)
	return slices.Compact(units)
}

// limit is zero for "infinity".
func (m *manager) limit(unit, kind, name string) time.Duration {
	micros := property[uint64](m, unit, kind, name)
	if micros > math.MaxInt64/1000 {
		return 0
	}
	return time.Duration(micros) * time.Microsecond
}

func (m *manager) loaded(unit string) bool { return m.text(unit, "LoadState") == "loaded" }

func running(state string) bool { return state != "inactive" && state != "failed" && state != "" }

// walk lists a unit, and all that it leads to by the relations through units that pass.
func (m *manager) walk(from string, pass func(unit string) bool, relations ...string) []string {
	found := []string{from}
	for i := 0; i < len(found); i++ {
		for _, next := range m.related(found[i], relations...) {
			if pass(next) && !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	return found
}

// readBootTargets starts at the default target. No unit leads back to that once
// systemd has unloaded it, as after `systemctl isolate`.
func (m *manager) readBootTargets() {
	m.bootTargets = m.walk("default.target", func(unit string) bool { return strings.HasSuffix(unit, ".target") }, "Wants", "Requires")
	m.bootTargets[0] = m.text("default.target", "Id")
}

// pulledIn reports whether a unit leads to one of the boot's targets by the given reverse relations.
func (m *manager) pulledIn(unit string, relations ...string) (found bool) {
	m.walk(unit, func(next string) bool {
		found = found || slices.Contains(m.bootTargets, next)
		return !found
	}, relations...)
	return found
}

// inBoot reports whether a unit has a job in the boot's own transaction.
func (m *manager) inBoot(unit string) bool {
	return m.loaded(unit) && m.pulledIn(unit, "WantedBy", "RequiredBy", "BoundBy", "UpheldBy")
}

// each keeps the order of the items.
func each[Item, Result any](items []Item, read func(Item) Result) []Result {
	results := make([]Result, len(items))
	var calls sync.WaitGroup
	for first := range min(atOnce, len(items)) {
		calls.Go(func() {
			for i := first; i < len(items); i += atOnce {
				results[i] = read(items[i])
			}
		})
	}
	calls.Wait()
	return results
}
