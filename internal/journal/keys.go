package journal

import (
	"reflect"
	"slices"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

// The notes that more than one process reads.
const (
	// Host is the Nomad client's description, for the sweep, which runs without it.
	Host Key[port.Host] = "host"
	// Shutdown is the last shutdown's clock.
	Shutdown Key[life.ShutdownNote] = "shutdown"
)

// The notes of a [life.Memory].
const (
	bootKey       Key[string]            = "boot"
	returnKey     Key[life.ReturnNote]   = "return"
	slotKey       Key[life.SlotNote]     = "slot"
	rebootKey     Key[life.RebootNote]   = "reboot"
	stepsKey      Key[life.StepsNote]    = "steps"
	systemJobsKey Key[[]drain.Ref]       = "system_jobs"
	stayedKey     Key[[]life.Stayer]     = "stayed"
	noticesKey    Key[[]life.NoticeNote] = "notices"
	inServiceKey  Key[bool]              = "in_service"
	untilBootKey  Key[string]            = "until_boot"
	backFromKey   Key[string]            = "back_from"
	// Since is the last event from before the node had its present ID.
	Since Key[uint64] = "since"
)

// Memory returns the notes of the node's life.
func (j *Journal) Memory() (m life.Memory) {
	m.Boot, _ = bootKey.Get(j)
	m.Shutdown, _ = Shutdown.Get(j)
	m.Return, _ = returnKey.Get(j)
	m.Slot, _ = slotKey.Get(j)
	m.Reboot, _ = rebootKey.Get(j)
	m.Steps, _ = stepsKey.Get(j)
	m.UntilBoot, _ = untilBootKey.Get(j)
	m.SystemJobs, _ = systemJobsKey.Get(j)
	m.Stayed, _ = stayedKey.Get(j)
	m.Notices, _ = noticesKey.Get(j)
	m.InService, _ = inServiceKey.Get(j)
	m.BackFrom, _ = backFromKey.Get(j)
	m.Since, _ = Since.Get(j)
	return m
}

// Changes returns the notes that turn one memory into another.
func Changes(old, m life.Memory) []Note {
	return slices.Concat(
		bootKey.change(old.Boot, m.Boot), Shutdown.change(old.Shutdown, m.Shutdown), returnKey.change(old.Return, m.Return),
		slotKey.change(old.Slot, m.Slot), untilBootKey.change(old.UntilBoot, m.UntilBoot), systemJobsKey.change(old.SystemJobs, m.SystemJobs),
		stayedKey.change(old.Stayed, m.Stayed), inServiceKey.change(old.InService, m.InService), backFromKey.change(old.BackFrom, m.BackFrom), Since.change(old.Since, m.Since),
		rebootKey.change(old.Reboot, m.Reboot), stepsKey.change(old.Steps, m.Steps),
		noticesKey.change(old.Notices, m.Notices))
}

// change stores a zero value as none.
func (k Key[T]) change(old, value T) []Note {
	switch {
	case reflect.DeepEqual(old, value):
		return nil
	case reflect.ValueOf(value).IsZero():
		return []Note{k.Delete()}
	}
	return []Note{k.Set(value)}
}

// OwnDrains leaves out those that another node wrote into the journal.
func (j *Journal) OwnDrains() []Record {
	since, _ := Since.Get(j)
	return slices.DeleteFunc(j.Drains(), func(r Record) bool { return r.First <= since })
}
