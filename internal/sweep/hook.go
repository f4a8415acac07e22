package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/text"
)

const (
	// packagedDataDir is where Nomad's own packages keep its data.
	packagedDataDir       = "/opt/nomad/data"
	defaultMaxKillTimeout = 30 * time.Second
	// runtimeBootWait bounds how long Nomad's start waits for a runtime after an interrupted sweep.
	runtimeBootWait = time.Minute
	nomadWait       = 2 * time.Second
)

// Hook is the sweep as systemd runs it, with no agent.
type Hook struct {
	Systemd port.Systemd
	Clock   port.Clock
	Nomad   port.Nomad
	// Local is called with the last known description of the Nomad client.
	Local func(port.Host) port.Local
	// Copy is the shutdown's clock and the last known host, outside the journal.
	Copy interface {
		Read() life.ShutdownNote
		Write(life.ShutdownNote)
		ReadHost() port.Host
	}
	Log      hclog.Logger
	LogEvent func(hclog.Logger, drain.Event)

	StateDir                              string
	NomadUnit, NomadAddress, NomadDataDir string
	// Timeout is the whole shutdown's.
	Timeout time.Duration
}

// Run stops what a shutdown's drain could not. It does nothing while Nomad's agent runs.
func (h Hook) Run(ctx context.Context) error {
	if why := h.nomadMayRun(ctx); why != "" {
		h.Log.Info("not sweeping: " + text.Clean(why))
		return nil
	}
	j, err := journal.Open(h.StateDir)
	if errors.Is(err, journal.ErrLocked) {
		j, err = journal.Peek(h.StateDir)
	}
	if err != nil {
		return err
	}
	defer func() { _ = j.Close() }()
	if err := j.Trouble(); err != nil {
		h.Log.Warn("sweeping without the journal", "reason", text.Clean(err.Error()))
	}
	host := h.lastKnownHost(j)
	if host.NodeID == "" && missing(host.AllocDir) {
		h.Log.Info("not sweeping: no Nomad client has been seen on this host")
		return nil
	}

	now, note := h.Clock.Now(), h.Copy.Read()
	if !note.UnderWay(h.Clock.Boot(), now) {
		note, _ = journal.Shutdown.Get(j)
	}
	if !note.UnderWay(h.Clock.Boot(), now) {
		note = life.ShutdownNote{Boot: h.Clock.Boot(), EndsAt: now.Add(h.Timeout)}
	}
	left := note.Left(now)
	// A second run, after a crash of this one, goes on with the same clock.
	note.EndsAt, note.HeldUntil = now.Add(left), 0
	h.Copy.Write(note)
	j.Write(journal.Shutdown.Set(note))

	report := func(event drain.Event) {
		event.Source = cmp.Or(event.Source, "sweep")
		events := []drain.Event{event}
		j.Commit(journal.Change{Events: events})
		h.LogEvent(h.Log, events[0])
	}
	s := sweep{
		Local: h.Local(host), Intents: newIntents(h.StateDir, h.Clock.Boot()),
		Allocs: j.Allocs(), StrangerTimeout: host.MaxKillTimeout, Report: report,
	}
	awakeCtx, letSleep := context.WithCancel(ctx)
	defer letSleep()
	for _, runtime := range s.Runtimes {
		if drowsy, is := runtime.Runtime.(port.Drowsy); is {
			go drowsy.KeepAwake(awakeCtx)
		}
	}
	if found := s.run(ctx, left); found > 0 {
		report(drain.Event{Kind: drain.KindNotice, Code: "swept",
			Message: fmt.Sprintf("the sweep dealt with %d allocation(s) in %s", found, h.Clock.Now().Sub(now).Round(100*time.Millisecond))})
	}
	finishCtx, cancel := context.WithTimeout(ctx, life.LeastTime)
	defer cancel()
	if _, err = s.Intents.finish(finishCtx, s.Runtimes); err != nil {
		return fmt.Errorf("the containers that were signalled are left for the next boot to remove: %w", err)
	}
	return nil
}

func missing(dir string) bool {
	_, err := bounded.Get(dir, diskWait, func() (fs.FileInfo, error) { return os.Stat(dir) })
	return errors.Is(err, fs.ErrNotExist)
}

func (h Hook) lastKnownHost(j *journal.Journal) port.Host {
	if host, known := journal.Host.Get(j); known {
		return host
	}
	if host := h.Copy.ReadHost(); host.NodeID != "" {
		return host
	}
	return port.Host{AllocDir: filepath.Join(cmp.Or(h.NomadDataDir, packagedDataDir), "alloc"), MaxKillTimeout: defaultMaxKillTimeout}
}

// nomadMayRun says why Nomad's agent cannot be taken for gone, if it cannot.
// The API is asked too, in case Nomad runs under another unit.
func (h Hook) nomadMayRun(ctx context.Context) string {
	unit, unitErr := h.Systemd.Inspect(ctx, h.NomadUnit)
	if unitErr == nil && unit.MainPID != 0 {
		return h.NomadUnit + " still has a main process"
	}
	ctx, cancel := context.WithTimeout(ctx, nomadWait)
	defer cancel()
	listening, err := h.Nomad.Listening(ctx)
	switch {
	case listening:
		return "Nomad still listens at " + h.NomadAddress + "; if its unit is not " + h.NomadUnit + ", set nomad.unit"
	case err != nil && !unit.Loaded:
		return "there is no " + h.NomadUnit + ", and it is not known whether Nomad runs: " + err.Error()
	}
	return ""
}

// Finish removes the containers that an interrupted sweep had signalled. It
// runs at boot before Nomad, which would record their exits as results.
func (h Hook) Finish(ctx context.Context) error {
	intents := newIntents(h.StateDir, h.Clock.Boot())
	if pending, err := intents.pending(); err == nil && len(pending) == 0 {
		return nil
	}
	h.awaitBasicSystem(ctx)
	j, err := journal.Peek(h.StateDir)
	if err != nil {
		return err
	}
	defer func() { _ = j.Close() }()
	runtimes := h.Local(h.lastKnownHost(j)).Runtimes
	ctx, cancel := context.WithTimeout(ctx, runtimeBootWait)
	defer cancel()
	for {
		removed, err := intents.finish(ctx, runtimes)
		if removed > 0 {
			h.Log.Info("removed containers that an interrupted sweep had signalled, so that their work runs again", "count", removed)
		}
		if err == nil || bootclock.Sleep(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
}
