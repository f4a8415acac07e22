package shutdowns

import (
	"fmt"
	"sync/atomic"
	"testing"

	sddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const busSettings = `<busconfig><listen>%s</listen><auth>EXTERNAL</auth>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`

// oldSystemd stands for the releases that no guest can run. A boot job of its is open, so its
// state is "starting" even during a shutdown.
type oldSystemd struct {
	version  string
	stopping atomic.Bool
}

func (s *oldSystemd) Get(_, name string) (dbus.Variant, *dbus.Error) {
	value, known := map[string]string{"SystemState": "starting", "Version": s.version}[name]
	if !known {
		return dbus.Variant{}, &dbus.ErrMsgUnknownMethod
	}
	return dbus.MakeVariant(value), nil
}

func (s *oldSystemd) ListUnitsByNames(names []string) (units []sddbus.UnitStatus, _ *dbus.Error) {
	for _, name := range names {
		unit := sddbus.UnitStatus{Name: name, LoadState: "loaded", ActiveState: "inactive", Path: "/", JobPath: "/"}
		if name == "shutdown.target" && s.stopping.Load() {
			unit.JobId, unit.JobType = 1, "start"
		}
		units = append(units, unit)
	}
	return units, nil
}

// serve puts it on a bus of the lab's own, which the client's commands then use.
func (s *oldSystemd) serve(l *lab.Lab, client *lab.Client) *dbus.Conn {
	l.Helper()
	l.NeedPrograms("dbus-daemon")
	address := "unix:path=" + l.Path("bus"+s.version[:3])
	l.Start("dbus-daemon", "--print-address", "--config-file", l.WriteFile("bus.conf", fmt.Sprintf(busSettings, address))).WaitLine(address)
	bus, err := dbus.Connect(address)
	l.Must(err)
	for _, name := range []string{"org.freedesktop.DBus.Properties", "org.freedesktop.systemd1.Manager"} {
		l.Must(bus.Export(s, "/org/freedesktop/systemd1", name))
	}
	_, err = bus.RequestName("org.freedesktop.systemd1", 0)
	l.Must(err)
	client.Setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
	return bus
}

func TestSystemd239IsHeldDuringItsBootAndOlderOnesAreRefused(t *testing.T) {
	lab.Run(t, lab.Options{}, func(l *lab.Lab) {
		node := l.Clients[0]
		allocs := node.Place(plainTask)
		defer (&oldSystemd{version: "219"}).serve(l, node).Close()
		lab.WantText(l, node.Drainhold("doctor").WantExit(2).Stdout, "systemd_too_old", "systemd 219", "239")
		lab.WantText(l, node.Drainhold("agent").WantExit(78).Stderr, "systemd 219", "239")

		systemd := &oldSystemd{version: "239 (239-82.el8)"}
		defer systemd.serve(l, node).Close()
		agent := node.StartDrainhold("agent")
		agent.WaitLine("in service")
		lab.WantText(l, node.Drainhold("hook", "stop").WantExit(0).Stderr, "the host is not stopping")
		if !node.Eligible() {
			l.Fatalf("the node was drained with no shutdown")
		}
		systemd.stopping.Store(true)
		node.Drainhold("hook", "stop").WantExit(0)
		wantDrained(l, allocs)
	})
}
