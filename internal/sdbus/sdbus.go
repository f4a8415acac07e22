// Package sdbus connects to systemd's manager, for the adapters that talk to it.
package sdbus

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// Timeout bounds each exchange.
const Timeout = 5 * time.Second

// With connects for one exchange, so that no connection can go stale.
// Root uses systemd's private socket, which still works when D-Bus is gone.
func With(ctx context.Context, use func(context.Context, *dbus.Conn) error) error {
	return Within(ctx, Timeout, use)
}

// Within is With for an exchange of many calls.
func Within(ctx context.Context, limit time.Duration, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var conn *dbus.Conn
	var err error
	if os.Geteuid() == 0 && os.Getenv("DBUS_SYSTEM_BUS_ADDRESS") == "" {
		conn, err = dbus.NewSystemdConnectionContext(ctx)
	}
	if conn == nil || err != nil {
		if conn, err = dbus.NewSystemConnectionContext(ctx); err != nil {
			return fmt.Errorf("cannot reach systemd: %w", err)
		}
	}
	defer conn.Close()
	return use(ctx, conn)
}
