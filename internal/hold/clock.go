// Package hold keeps the host's shutdown waiting, and keeps its time.
package hold

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// ClockCopy is the path of a copy of the shutdown's note beside the socket, which
// is in memory. Without it, each hook would start the timeout anew on a failing disk.
type ClockCopy string

// CopyBeside returns the copy that belongs to a socket.
func CopyBeside(socket string) ClockCopy { return ClockCopy(socket + ".shutdown") }

// Read returns the zero note if there is none.
func (c ClockCopy) Read() (note life.ShutdownNote) {
	if data, err := os.ReadFile(string(c)); err != nil || json.Unmarshal(data, &note) != nil {
		return life.ShutdownNote{}
	}
	return note
}

// Write does what it can: the journal has the note too.
func (c ClockCopy) Write(note life.ShutdownNote) {
	if data, err := json.Marshal(note); err == nil && filepath.IsAbs(string(c)) && os.MkdirAll(filepath.Dir(string(c)), 0o755) == nil {
		_ = textfile.Write(string(c), data)
	}
}

// TimeLeft returns how long a hook may still take, and starts the shutdown's clock
// if nothing has. It does not touch the disk, which may hang.
func (c ClockCopy) TimeLeft(clock port.Clock, timeout time.Duration) time.Duration {
	note, now := c.Read(), clock.Now()
	if !note.UnderWay(clock.Boot(), now) {
		note = life.ShutdownNote{Boot: clock.Boot(), EndsAt: now.Add(timeout)}
		c.Write(note)
	}
	return note.Left(now)
}

// Remove stops the clock.
func (c ClockCopy) Remove() { _ = os.Remove(string(c)) }
