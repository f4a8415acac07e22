package journal

import (
	"encoding/json"

	bolt "go.etcd.io/bbolt"
)

// Key names one small value of a fixed type. Its name is part of the format.
type Key[T any] string

// Note is a change to one such value.
type Note struct{ name, value []byte }

// Get returns the value, and whether there is one.
func (k Key[T]) Get(j *Journal) (value T, ok bool) {
	j.view(func(tx *bolt.Tx) error {
		ok = json.Unmarshal(tx.Bucket(notesBucket).Get([]byte(k)), &value) == nil
		return nil
	})
	return value, ok
}

// Set returns the change that stores a value. T must be plain data.
func (k Key[T]) Set(value T) Note {
	data, _ := json.Marshal(value)
	return Note{[]byte(k), data}
}

// Delete returns the change that removes the value.
func (k Key[T]) Delete() Note { return Note{name: []byte(k)} }

// Write commits notes on their own.
func (j *Journal) Write(notes ...Note) { j.Commit(Change{Notes: notes}) }
