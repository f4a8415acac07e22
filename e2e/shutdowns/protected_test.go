package shutdowns

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	agentUnit = "drainhold.service"
	holdUnit  = "drainhold-hold.service"
	sweepUnit = "drainhold-sweep.service"

	configFile = "/etc/drainhold/drainhold.hcl"
)

// protect boots a guest with the package, and with this configuration after lab.Emptying.
func protect(l *lab.Lab, config string) *lab.Guest {
	l.Helper()
	guest := l.AddGuest(lab.GuestOptions{})
	install(l, guest, config)
	return guest
}

func install(l *lab.Lab, guest *lab.Guest, config string) {
	l.Helper()
	guest.WriteFile(configFile, lab.Emptying+config+"\n")
	guest.InstallDrainhold()
}

// place starts jobs, and waits until the agent knows them.
func place(l *lab.Lab, guest *lab.Guest, jobs ...lab.Job) []*nomad.Allocation {
	l.Helper()
	allocs := guest.Place(jobs...)
	awaitStatus(l, guest, fmt.Sprintf("in service with %d allocation(s)", len(guest.LiveAllocs())))
	return allocs
}

func agentProperty(guest *lab.Guest, name string) string {
	return guest.Sh("systemctl show --value -p " + name + " " + agentUnit)
}

// awaitStatus waits for a text in the agent's line in `systemctl status`.
func awaitStatus(l *lab.Lab, guest *lab.Guest, text string) {
	l.Helper()
	l.Retry("the agent's status to have "+text, func() error {
		if status := agentProperty(guest, "StatusText"); !strings.Contains(status, text) {
			return fmt.Errorf("it is %q", status)
		}
		return nil
	})
}

// loggedAt returns when the guest's journal first has a text.
func loggedAt(l *lab.Lab, guest *lab.Guest, text string) time.Time {
	l.Helper()
	for line := range strings.Lines(guest.Journal("--output", "short-unix")) {
		if strings.Contains(line, text) {
			seconds, err := strconv.ParseFloat(strings.Fields(line)[0], 64)
			l.Must(err)
			return time.UnixMicro(int64(seconds * 1e6))
		}
	}
	l.Fatalf("the journal does not have %q", text)
	return time.Time{}
}

// What systemd and logind log at each step of a shutdown.
const (
	poweroffAsked = "The system will power off now"
	lockReleased  = "System is powering down"
	holdBegins    = "Stopping " + holdUnit
	holdEnds      = "Stopped " + holdUnit
	sweepBegins   = "Stopping " + sweepUnit
	sweepEnds     = "Stopped " + sweepUnit
)

// heldFor returns how long the lock, the hold and the sweep kept a poweroff together.
func heldFor(l *lab.Lab, guest *lab.Guest) time.Duration {
	l.Helper()
	between := func(from, to string) time.Duration { return loggedAt(l, guest, to).Sub(loggedAt(l, guest, from)) }
	lock, hold, sweep := between(poweroffAsked, lockReleased), between(holdBegins, holdEnds), between(sweepBegins, sweepEnds)
	l.Logf("held for %s: the lock %s, the hold %s, the sweep %s", lock+hold+sweep, lock, hold, sweep)
	return lock + hold + sweep
}

func powerCycle(guest *lab.Guest) {
	guest.Poweroff()
	guest.WaitOff()
	guest.Boot()
}

func operatorDrains(l *lab.Lab, guest *lab.Guest, ignoreSystem bool) {
	l.Helper()
	_, err := l.Nomad.Nodes().UpdateDrainOpts(guest.ID, &nomad.DrainOptions{
		DrainSpec: &nomad.DrainSpec{Deadline: time.Hour, IgnoreSystemJobs: ignoreSystem}, Meta: map[string]string{"message": "bad disk"},
	}, nil)
	l.Must(err)
}

func setEligible(l *lab.Lab, guest *lab.Guest, eligible bool) {
	l.Helper()
	_, err := l.Nomad.Nodes().ToggleEligibility(guest.ID, eligible, nil)
	l.Must(err)
}

// capLock has logind wait only briefly for the lock, as another package might.
func capLock(guest *lab.Guest, seconds int) {
	guest.WriteFile("/etc/systemd/logind.conf.d/zzzz-cap.conf", fmt.Sprintf("[Login]\nInhibitDelayMaxSec=%d\n", seconds))
	guest.Sh("systemctl kill -s HUP systemd-logind")
}
