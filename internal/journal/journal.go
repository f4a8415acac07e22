// Package journal keeps what must survive a crash or a reboot: the numbered
// events, each drain's state, the node's allocations, and a few notes.
//
// It lives in memory, and each commit is copied to a file before it returns. A disk
// that fails or hangs never stops a drain: Trouble says so, and the file catches
// up when the disk works again.
package journal

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
)

const (
	// Format is the version of the layout that this release writes.
	Format = 1

	// MaxEventBytes bounds the stored events. The oldest go first, but those of
	// a drain under way only at twice this size.
	MaxEventBytes = 4 << 20
	maxDrains     = 100
)

var (
	metaBucket   = []byte("meta")   // format, event_bytes: big-endian numbers
	eventsBucket = []byte("events") // sequence number: drain.Event
	drainsBucket = []byte("drains") // first event's sequence number: Record
	allocsBucket = []byte("allocs") // ID: drain.Alloc
	notesBucket  = []byte("notes")  // a Key's name: its value

	formatKey     = []byte("format")
	eventBytesKey = []byte("event_bytes")
)

// Record is one drain.
type Record = life.Record

// Journal is safe for concurrent use.
type Journal struct {
	mu sync.RWMutex
	store
	last uint64
}

// Change is what one transaction writes.
type Change struct {
	// Events get their Seq and Time here, in place.
	Events []drain.Event
	// Drains are stored under their First.
	Drains   []Record
	Remember []drain.Alloc
	Forget   []string
	Notes    []Note
}

// Last returns the sequence number of the newest event.
func (j *Journal) Last() uint64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.last
}

// Commit writes a change, whole, to the disk or else to memory.
func (j *Journal) Commit(change Change) {
	if len(change.Events)+len(change.Drains)+len(change.Remember)+len(change.Forget)+len(change.Notes) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	now := time.Now().UTC()
	for i := range change.Events {
		j.last++
		change.Events[i].Seq, change.Events[i].Time = j.last, now
	}
	j.update(change.apply)
}

func (c Change) apply(tx *bolt.Tx) error {
	events, allocs, notes := tx.Bucket(eventsBucket), tx.Bucket(allocsBucket), tx.Bucket(notesBucket)
	events.FillPercent = 1
	var errs []error
	var added uint64
	for _, event := range c.Events {
		size, err := putJSON(events, number(event.Seq), event)
		added, errs = added+size, append(errs, err)
	}
	for _, record := range c.Drains {
		_, err := putJSON(tx.Bucket(drainsBucket), number(record.First), record)
		errs = append(errs, err)
	}
	for _, alloc := range c.Remember {
		_, err := putJSON(allocs, []byte(alloc.ID), alloc)
		errs = append(errs, err)
	}
	for _, id := range c.Forget {
		errs = append(errs, allocs.Delete([]byte(id)))
	}
	for _, note := range c.Notes {
		if note.value == nil {
			errs = append(errs, notes.Delete(note.name))
		} else {
			errs = append(errs, notes.Put(note.name, note.value))
		}
	}
	if added > 0 {
		errs = append(errs, prune(tx, added))
	}
	return errors.Join(errs...)
}

// prune drops the oldest events and drains. The newest of each always stays.
func prune(tx *bolt.Tx, added uint64) error {
	meta, drains := tx.Bucket(metaBucket), tx.Bucket(drainsBucket)
	size := numberOf(meta.Get(eventBytesKey)) + added
	events := tx.Bucket(eventsBucket).Cursor()
	newest, _ := events.Last()
	keepFrom := numberOf(newest)
	if size > MaxEventBytes && size <= 2*MaxEventBytes {
		var record Record
		if _, value := drains.Cursor().Last(); json.Unmarshal(value, &record) == nil && record.State.Verdict == nil {
			keepFrom = record.First
		}
	}
	for key, value := events.First(); size > MaxEventBytes && key != nil && numberOf(key) < keepFrom; key, value = events.First() {
		size -= min(size, uint64(len(value)))
		if err := events.Delete(); err != nil {
			return err
		}
	}
	oldest, _ := events.First()

	var firsts []uint64
	cursor := drains.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		firsts = append(firsts, numberOf(key))
	}
	for ; len(firsts) > maxDrains || (len(firsts) > 1 && firsts[0] < numberOf(oldest)); firsts = firsts[1:] {
		if err := drains.Delete(number(firsts[0])); err != nil {
			return err
		}
	}
	return meta.Put(eventBytesKey, number(size))
}

// Events returns up to limit events that come after a sequence number.
func (j *Journal) Events(after uint64, limit int) []drain.Event {
	return readAll[drain.Event](j, eventsBucket, number(after+1), limit)
}

// EventsOf returns one drain's events.
func (j *Journal) EventsOf(record Record) []drain.Event {
	const page = 500
	var own []drain.Event
	for after := record.First - 1; ; {
		events := j.Events(after, page)
		for _, event := range events {
			if after = event.Seq; event.Drain != record.State.ID {
				continue
			}
			if own = append(own, event); event.Kind == drain.KindVerdict {
				return own
			}
		}
		if len(events) < page {
			return own
		}
	}
}

// Drains returns the drains on record, oldest first.
func (j *Journal) Drains() []Record { return readAll[Record](j, drainsBucket, nil, -1) }

// Allocs returns the node's allocations as last known.
func (j *Journal) Allocs() []drain.Alloc { return readAll[drain.Alloc](j, allocsBucket, nil, -1) }

func readAll[T any](j *Journal, bucket, from []byte, limit int) []T {
	var values []T
	j.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(bucket).Cursor()
		for key, data := cursor.Seek(from); key != nil && len(values) != limit; key, data = cursor.Next() {
			var value T
			if json.Unmarshal(data, &value) == nil {
				values = append(values, value)
			}
		}
		return nil
	})
	return values
}

// view ignores damage that appears after opening: the next write deals with it.
func (j *Journal) view(read func(*bolt.Tx) error) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	_ = guard(func() error { return j.db.View(read) })
}

func putJSON[T any](bucket *bolt.Bucket, key []byte, value T) (uint64, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	return uint64(len(data)), bucket.Put(key, data)
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func numberOf(data []byte) uint64 {
	if len(data) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(data)
}
