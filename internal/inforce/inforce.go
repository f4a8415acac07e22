// Package inforce reads what systemd and logind would really do at the next shutdown and
// boot: the order of the units, their time limits, and the commands that they run.
package inforce

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/sdbus"
)

// readTimeout covers some hundreds of small calls on a busy host.
const readTimeout = 15 * time.Second

// shutdownTargets get a start job in one kind of shutdown or another.
var shutdownTargets = []string{
	"poweroff.target", "reboot.target", "halt.target", "kexec.target", "soft-reboot.target",
	"shutdown.target", "umount.target", "final.target",
}

// Read looks at the given units, and at all that could get in their way.
func Read(ctx context.Context, units ...string) (found port.InForce) {
	found.DelayFile = logindFiles("/").cureFile()
	found.Err = sdbus.Within(ctx, readTimeout, func(ctx context.Context, conn *dbus.Conn) (err error) {
		if found.Version, err = version(conn); err != nil || port.CheckSystemd(found.Version) != nil {
			return err
		}
		m := &manager{ctx: ctx, conn: conn}
		m.readBootTargets()
		found.Terms = m.terms(units)
		found.Cycle = m.cycle(units)
		found.Rivals = m.rivals()
		return m.err
	})
	return found
}

// Version returns systemd's major version, or 0 if it is not known.
func Version(ctx context.Context) (major int) {
	_ = sdbus.With(ctx, func(_ context.Context, conn *dbus.Conn) (err error) {
		major, err = version(conn)
		return err
	})
	return major
}

// Distributions write the version as "239 (239-82.el8)", "v243.8-1.fc31" or "252.22-1~deb12u1".
var majorVersion = regexp.MustCompile(`\d+`)

func version(conn *dbus.Conn) (int, error) {
	text, err := conn.GetManagerProperty("Version")
	if err != nil {
		return 0, fmt.Errorf("cannot read systemd's version: %w", err)
	}
	major, _ := strconv.Atoi(majorVersion.FindString(text))
	return major, nil
}
