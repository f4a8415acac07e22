package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/consul"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/sweep"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/wiring"
	"github.com/drainhold/drainhold/systemd"
)

const (
	// packagedDataDir is where Nomad's own packages keep its data.
	packagedDataDir       = "/opt/nomad/data"
	defaultMaxKillTimeout = 30 * time.Second
	// dockerBootWait bounds how long Nomad's start waits for Docker after an interrupted sweep.
	dockerBootWait = time.Minute
)

// Sweep stops what a shutdown's drain could not. The caller has made sure that
// the host is stopping. Sweep does nothing while Nomad's agent runs.
func Sweep(ctx context.Context, options Options) error {
	c, log := options.Config, options.Log
	if why := nomadMayRun(ctx, c); why != "" {
		log.Info("not sweeping: " + text.Clean(why))
		return nil
	}
	j, err := journal.Open(options.Paths.StateDir)
	if errors.Is(err, journal.ErrLocked) {
		j, err = journal.Peek(options.Paths.StateDir)
	}
	if err != nil {
		return err
	}
	defer func() { _ = j.Close() }()
	host := lastKnownHost(j, c)
	if _, err := os.Stat(host.AllocDir); host.NodeID == "" && errors.Is(err, fs.ErrNotExist) {
		log.Info("not sweeping: no Nomad client has been seen on this host")
		return nil
	}

	now := bootclock.Now()
	clock := clockAt(options.Paths)
	note, under := clock.read(j)
	if !under {
		note = newShutdownNote(now, c)
	}
	left := note.Left(now)
	// A second run, after a crash of this one, goes on with the same clock.
	note.EndsAt, note.HeldUntil = now.Add(left), 0
	j.Write(clock.set(note))

	report := func(event drain.Event) {
		event.Source = cmp.Or(event.Source, "sweep")
		events := []drain.Event{event}
		j.Commit(journal.Change{Events: events})
		logEvent(log, events[0])
	}
	s := sweep.Sweep{
		Docker: wiring.Docker(c, host, nil), Processes: wiring.Processes(host),
		Deregister: consul.New(wiring.Consul(c, host)).Deregister,
		Intents:    sweep.NewIntents(options.Paths.StateDir, bootclock.BootID()),
		Allocs:     j.Allocs(), StrangerTimeout: host.MaxKillTimeout, Report: report,
	}
	if found := s.Run(ctx, left); found > 0 {
		report(notice("swept", fmt.Sprintf("the sweep dealt with %d allocation(s) in %s", found, bootclock.Now().Sub(now).Round(100*time.Millisecond))))
	}
	finishCtx, cancel := context.WithTimeout(ctx, leastTime)
	defer cancel()
	_, err = s.Intents.Finish(finishCtx, s.Docker)
	return err
}

func lastKnownHost(j *journal.Journal, c config.Config) allocwatch.Host {
	if host, known := hostKey.Get(j); known {
		return host
	}
	return allocwatch.Host{AllocDir: filepath.Join(cmp.Or(c.Nomad.DataDir, packagedDataDir), "alloc"), MaxKillTimeout: defaultMaxKillTimeout}
}

// nomadMayRun says why Nomad's agent cannot be taken for gone, if it cannot.
// The API is asked too, in case Nomad runs under another unit.
func nomadMayRun(ctx context.Context, c config.Config) string {
	unit, unitErr := systemd.Inspect(ctx, c.Nomad.Unit)
	if unitErr == nil && unit.MainPID != 0 {
		return c.Nomad.Unit + " still has a main process"
	}
	ctx, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	client := wiring.Nomad(c)
	defer client.Close()
	listening, err := client.Listening(ctx)
	switch {
	case listening:
		return "Nomad still listens at " + c.Nomad.Address + "; if its unit is not " + c.Nomad.Unit + ", set nomad.unit"
	case err != nil && !unit.Loaded:
		return "there is no " + c.Nomad.Unit + ", and it is not known whether Nomad runs: " + err.Error()
	}
	return ""
}

// FinishSweep removes the containers that an interrupted sweep had signalled. It
// runs at boot before Nomad, which would record their exits as results.
func FinishSweep(ctx context.Context, options Options) error {
	intents := sweep.NewIntents(options.Paths.StateDir, bootclock.BootID())
	if len(intents.Pending()) == 0 {
		return nil
	}
	j, err := journal.Peek(options.Paths.StateDir)
	if err != nil {
		return err
	}
	defer func() { _ = j.Close() }()
	docker := wiring.Docker(options.Config, lastKnownHost(j, options.Config), nil)
	ctx, cancel := context.WithTimeout(ctx, dockerBootWait)
	defer cancel()
	for {
		removed, err := intents.Finish(ctx, docker)
		if removed > 0 {
			options.Log.Info("removed containers that an interrupted sweep had signalled, so that their work runs again", "count", removed)
		}
		if err == nil || bootclock.Sleep(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
}

// ShutdownTimeLeft returns how long a hook may still take, and starts the
// shutdown's clock if nothing has. It does not touch the disk, which may hang.
func ShutdownTimeLeft(options Options) time.Duration {
	clock := clockAt(options.Paths)
	note := clock.Read()
	if !note.UnderWay(bootclock.BootID(), bootclock.Now()) {
		note = newShutdownNote(bootclock.Now(), options.Config)
		clock.set(note)
	}
	return note.Left(bootclock.Now())
}
