package systemd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/sdbus"
)

// AddForThisBoot gives units a drop-in of that name with one line under [Unit], and has systemd
// read them. They are in /run, so nothing of them outlasts the boot.
func AddForThisBoot(ctx context.Context, name string, lines map[string]string) error {
	for unit, line := range lines {
		dir := filepath.Join("/run/systemd/system", unit+".d")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte("[Unit]\n"+line+"\n"), 0o644); err != nil {
			return err
		}
	}
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		if err := conn.ReloadContext(ctx); err != nil {
			return fmt.Errorf("systemd did not reload its units: %w", err)
		}
		return nil
	})
}
