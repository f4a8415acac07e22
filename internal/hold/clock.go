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
func (c ClockCopy) Read() life.ShutdownNote { return readCopy[life.ShutdownNote](string(c)) }

// Write does what it can: the journal has the note too.
func (c ClockCopy) Write(note life.ShutdownNote) { writeCopy(string(c), note) }

// ReadHost returns the zero Host if there is no copy of it.
func (c ClockCopy) ReadHost() port.Host { return readCopy[port.Host](c.hostPath()) }

// WriteHost keeps the Nomad client's description next to the clock, so that the
// sweep finds the client's directories without the journal.
func (c ClockCopy) WriteHost(host port.Host) { writeCopy(c.hostPath(), host) }

func (c ClockCopy) hostPath() string { return string(c) + "-host" }

func readCopy[T life.ShutdownNote | port.Host](path string) (note T) {
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &note) != nil {
		return *new(T)
	}
	return note
}

func writeCopy[T life.ShutdownNote | port.Host](path string, note T) {
	if data, err := json.Marshal(note); err == nil && filepath.IsAbs(path) && os.MkdirAll(filepath.Dir(path), 0o755) == nil {
		_ = textfile.Write(path, data)
	}
}

// TimeLeft returns how long a hook may still take, and starts the shutdown's clock
// if nothing has. The cloud's limit is zero if there is none. It does not touch the disk, which may hang.
func (c ClockCopy) TimeLeft(clock port.Clock, timeout, cloudLimit time.Duration) time.Duration {
	note, now := c.Read(), clock.Now()
	if !note.UnderWay(clock.Boot(), now) {
		note = life.ShutdownNote{Boot: clock.Boot(), EndsAt: now.Add(timeout)}
		if cloudLimit > 0 {
			note.Limit(now.Add(cloudLimit))
		}
		c.Write(note)
	}
	return note.Left(now)
}

// Remove stops the clock.
func (c ClockCopy) Remove() { _ = os.Remove(string(c)) }
