package port

import (
	"time"

	"github.com/drainhold/drainhold/internal/api"
)

// oldestSystemd is the first release with all that the hold needs.
const oldestSystemd = 239

// CheckSystemd refuses a version that is too old. 0 is unknown, and passes.
func CheckSystemd(version int) error {
	if version == 0 || version >= oldestSystemd {
		return nil
	}
	return api.Problemf("systemd %d cannot hold a shutdown for a drain, which takes %d or later", version, oldestSystemd).
		WithCure("upgrade systemd; until then, run `drainhold drain` before each shutdown")
}

// InForce is what systemd and logind would really do at the next shutdown and boot.
type InForce struct {
	// Err is why some of the rest could not be read.
	Err error
	// Version is systemd's, or 0. Nothing else is read of one that is too old.
	Version int
	// Terms has the units that were asked for, and the targets of a shutdown.
	Terms map[string]Terms
	// Cycle is nil if the units that were asked for can be started and stopped in order.
	Cycle  *Cycle
	Rivals []Rival
	// DelayFile is the file under /etc in which InhibitDelayMaxSec would take effect.
	DelayFile   string
	Environment Environment
	// VolatileDir is the state directory, if a boot empties it.
	VolatileDir string
}

// Terms are a unit's settings, with all its drop-ins.
type Terms struct {
	// Loaded is false if there is no such unit, or it is masked or broken.
	Loaded bool
	// AtBoot is set if the next boot starts it, or its socket.
	AtBoot bool
	// Stale is set if its files have changed since systemd read them.
	Stale bool
	// JobTimeout bounds a job, its time in the queue included, RunningTimeout a job that runs,
	// and StopTimeout each stop command. Zero is no limit.
	JobTimeout, RunningTimeout, StopTimeout time.Duration
	// JobAction is what follows either job timeout, such as "poweroff-force" or "none".
	JobAction              string
	NotifyAccess, KillMode string
	// Hooks are the hooks of drainhold's that its ExecStop runs, such as "stop".
	Hooks []string
	// StopsWith are the services whose stop also stops it.
	StopsWith []string
	// Files names, for each setting, the last file that has it.
	Files map[string]string
}

// Cycle is a ring of units, each ordered before the next and the last before the first.
type Cycle struct {
	Units []string
	// Line is an ordering of the ring that File has, such as "After=nomad.service" in
	// one of Unit's files. All three are empty if no file has one.
	Line, File, Unit string
}

// Rival is a command of another unit that does a part of drainhold's work. Its text
// is not kept, because it may hold a token.
type Rival struct {
	Deed Deed
	// Setting is the one of Unit's that runs it, such as "ExecStop", and File has that setting.
	Unit, Setting, File string
	// Script is empty if the command is in File itself.
	Script string
}

// Deed is what a rival does.
type Deed int

// The deeds.
const (
	// Drains drains the node, or makes it ineligible.
	Drains Deed = iota + 1
	// StopsTasks stops all containers, or kills Nomad's processes.
	StopsTasks
	// Returns makes the node eligible.
	Returns
)

// Environment has the lines of the units' environment file that systemd does not take.
type Environment struct {
	File string
	// Exported are the numbers of the lines that begin with "export", which drainhold reads
	// itself. Ignored are those of lines that are no assignment.
	Exported, Ignored []int
}
