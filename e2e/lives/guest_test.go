package lives

import (
	"fmt"
	"os"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// protect boots a guest with the package and these settings, after lab.Emptying.
func protect(l *lab.Lab, config string) *lab.Guest {
	l.Helper()
	g := l.AddGuest(lab.GuestOptions{Files: map[string]string{configFile: lab.Emptying + config + "\n"}})
	g.InstallDrainhold()
	// The package is always built from the checkout.
	if os.Getenv("DRAINHOLD_LAB_BINARY") != "" {
		g.CopyIn(l.Build("cmd/drainhold"), "/usr/bin/drainhold")
		g.Sh("systemctl restart drainhold")
		g.WaitArmed()
	}
	return g
}

// capLock sets how long logind waits for the delay lock.
func capLock(l *lab.Lab, g *lab.Guest, limit time.Duration) {
	l.Helper()
	g.WriteFile("/etc/systemd/logind.conf.d/zzzz-cap.conf", fmt.Sprintf("[Login]\nInhibitDelayMaxSec=%.0f\n", limit.Seconds()))
	g.Sh("systemctl kill -s HUP systemd-logind")
	l.Eventually("logind to read its limit", func() bool { return logind(g, "InhibitDelayMaxUSec") == fmt.Sprint("t ", limit.Microseconds()) })
}

func logind(g *lab.Guest, property string) string {
	return g.Sh("busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager " + property)
}

func awaitOff(l *lab.Lab, g *lab.Guest, limit time.Duration) {
	l.Helper()
	l.Within(limit, "the host to be off", func() bool { return !g.On() })
}
