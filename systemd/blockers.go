package systemd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
)

// Blockers describes each program whose block lock forbids a shutdown. logind lets root
// through them, so they have to be asked for. Without logind there are none.
func Blockers(ctx context.Context) (blockers []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	bus, disconnect, err := connectBus(ctx)
	if err != nil {
		return nil, ctx.Err()
	}
	defer disconnect()
	var locks []struct {
		What, Who, Why, Mode string
		UID, PID             uint32
	}
	err = bus.Object(logindName, logindPath).CallWithContext(ctx, logindManager+".ListInhibitors", 0).Store(&locks)
	if refusal, answered := errors.AsType[dbus.Error](err); err != nil && (!answered || strings.HasSuffix(refusal.Name, ".NoReply")) {
		return nil, fmt.Errorf("logind does not say who blocks a shutdown: %w", err)
	}
	for _, lock := range locks {
		// From systemd 257 there is "block-weak" too.
		if strings.HasPrefix(lock.Mode, "block") && slices.Contains(strings.Split(lock.What, ":"), "shutdown") {
			blockers = append(blockers, fmt.Sprintf("%s (PID %d: %s)", lock.Who, lock.PID, lock.Why))
		}
	}
	return blockers, nil
}
