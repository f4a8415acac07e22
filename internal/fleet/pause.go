package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// A group's pauses are items beside its slots, which every release keeps as they are.
// There are at most two, so that they cannot fill the variable.
const (
	operatorsPause = "pause"
	nodesPause     = "pause_by_node"

	// LongestMessage is in bytes.
	LongestMessage = 400
)

// Pauses returns those of this group alone.
func (g Group) Pauses() (pauses []api.Pause) {
	for _, key := range []string{nodesPause, operatorsPause} {
		if value, paused := g.items[key]; paused {
			// An item that cannot be read is still somebody's pause.
			var pause api.Pause
			_ = json.Unmarshal([]byte(value), &pause)
			pause.Group = g.name
			pauses = append(pauses, pause)
		}
	}
	return pauses
}

// Pause stops a roll. An operator's pause replaces the last operator's, and of the nodes' the first stands.
func Pause(ctx context.Context, store Store, pause api.Pause) (api.Pause, error) {
	pause.Since, pause.Message = time.Now().UTC().Truncate(time.Second), shorten(pause.Message)
	g, err := Read(ctx, store, pause.Group)
	if err != nil {
		return pause, err
	}
	_, _, err = g.change(ctx, store, func(_ Group, items map[string]string) bool {
		data, _ := json.Marshal(pause)
		if pause.NodeID == "" {
			items[operatorsPause] = string(data)
		} else if items[nodesPause] == "" {
			items[nodesPause] = string(data)
		}
		return true
	})
	return pause, err
}

// Continue lifts the pauses that the group had when it was read. One that has come since stands.
func (g Group) Continue(ctx context.Context, store Store) error {
	_, _, err := g.change(ctx, store, func(_ Group, items map[string]string) bool {
		before := len(items)
		maps.DeleteFunc(items, func(key, value string) bool {
			seen, had := g.items[key]
			return (key == operatorsPause || key == nodesPause) && had && value == seen
		})
		return len(items) < before
	})
	return err
}

// readWholeFleet takes a refusal for no pause: a token that is limited to its own group must go on working.
func readWholeFleet(ctx context.Context, store Store) (Group, error) {
	g, err := Read(ctx, store, api.WholeFleet)
	if errors.Is(err, drain.ErrRefused) {
		return g, nil
	}
	return g, err
}

func shorten(s string) string {
	if len(s) <= LongestMessage {
		return s
	}
	return strings.ToValidUTF8(s[:LongestMessage-3], "") + "..."
}
