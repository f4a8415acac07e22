package agent

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	// leastTime is what a late step of a shutdown gets even if the clock has run out.
	leastTime = 3 * time.Second
	// forcedAfter is well past when systemd ends a shutdown by force, so an older note is stale.
	forcedAfter = time.Hour
)

// shutdownNote is the one clock that the delay lock, the hold and the sweep share.
type shutdownNote struct {
	Boot    string        `json:"boot"`
	EndsAt  drain.Instant `json:"ends_at"`
	DrainID string        `json:"drain_id,omitempty"`
	// HeldUntil is when the hold ended. What other units take after that is not
	// counted against the sweep.
	HeldUntil drain.Instant `json:"held_until,omitempty"`
}

const shutdownKey journal.Key[shutdownNote] = "shutdown"

func newShutdownNote(began drain.Instant, c config.Config) shutdownNote {
	return shutdownNote{Boot: bootclock.BootID(), EndsAt: began.Add(c.Shutdown.Timeout)}
}

func (n shutdownNote) current() bool {
	return n.Boot == bootclock.BootID() && bootclock.Now() < n.EndsAt.Add(forcedAfter)
}

func (n shutdownNote) left() time.Duration {
	return max(n.EndsAt.Sub(cmp.Or(n.HeldUntil, bootclock.Now())), leastTime)
}

// shutdownClock is the path of a copy of the note beside the socket, which is in
// memory. Without it, each hook would start the timeout anew on a failing disk.
type shutdownClock string

func clockAt(paths config.Paths) shutdownClock { return shutdownClock(paths.Socket + ".shutdown") }

func (c shutdownClock) readCopy() (note shutdownNote, under bool) {
	data, err := os.ReadFile(string(c))
	return note, err == nil && json.Unmarshal(data, &note) == nil && note.current()
}

// read returns the note of a shutdown that is under way.
func (c shutdownClock) read(j *journal.Journal) (shutdownNote, bool) {
	if note, under := c.readCopy(); under {
		return note, true
	}
	note, _ := shutdownKey.Get(j)
	return note, note.current()
}

// set writes the copy, and returns the same change for the journal.
func (c shutdownClock) set(note shutdownNote) journal.Note {
	if data, err := json.Marshal(note); err == nil && filepath.IsAbs(string(c)) && os.MkdirAll(filepath.Dir(string(c)), 0o755) == nil {
		_ = textfile.Write(string(c), data)
	}
	return shutdownKey.Set(note)
}

func (c shutdownClock) stop() journal.Note {
	_ = os.Remove(string(c))
	return shutdownKey.Delete()
}

// ShutdownTimeLeft returns how long a hook may still take, and starts the
// shutdown's clock if nothing has. It does not touch the disk, which may hang.
func ShutdownTimeLeft(options Options) time.Duration {
	clock := clockAt(options.Paths)
	note, under := clock.readCopy()
	if !under {
		note = newShutdownNote(bootclock.Now(), options.Config)
		clock.set(note)
	}
	return note.left()
}
