package agent

import (
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/life"
)

const (
	leastTime   = life.LeastTime
	shutdownKey = journal.Shutdown
)

type shutdownNote = life.ShutdownNote

func newShutdownNote(began drain.Instant, c config.Config) shutdownNote {
	return shutdownNote{Boot: bootclock.BootID(), EndsAt: began.Add(c.Shutdown.Timeout)}
}

type shutdownClock struct{ hold.ClockCopy }

func clockAt(paths config.Paths) shutdownClock { return shutdownClock{hold.CopyBeside(paths.Socket)} }

// read returns the note of a shutdown that is under way.
func (c shutdownClock) read(j *journal.Journal) (shutdownNote, bool) {
	if note := c.Read(); note.UnderWay(bootclock.BootID(), bootclock.Now()) {
		return note, true
	}
	note, _ := shutdownKey.Get(j)
	return note, note.UnderWay(bootclock.BootID(), bootclock.Now())
}

// set writes the copy, and returns the same change for the journal.
func (c shutdownClock) set(note shutdownNote) journal.Note {
	c.Write(note)
	return shutdownKey.Set(note)
}

func (c shutdownClock) stop() journal.Note {
	c.Remove()
	return shutdownKey.Delete()
}
