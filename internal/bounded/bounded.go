// Package bounded makes calls that the kernel may never finish, such as a read
// from a dead disk. Such a call cannot be cancelled, only left behind.
package bounded

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrHung is matched when a call was left behind, or an earlier one is still stuck.
var ErrHung = errors.New("does not answer")

type call struct{ overdue, done chan struct{} }

// running holds each name's call until it ends.
var running sync.Map

// Get gives up on use after limit. Calls with one name, usually a path, take turns,
// and fail at once while one is overdue. So a name costs one thread at most, and
// no call overtakes an earlier one. use may end long after Get has returned.
func Get[T any](name string, limit time.Duration, use func() (T, error)) (T, error) {
	own := &call{make(chan struct{}), make(chan struct{})}
	hung := func() (none T, _ error) { return none, fmt.Errorf("%s %w", name, ErrHung) }
	for {
		other, taken := running.LoadOrStore(name, own)
		if !taken {
			break
		}
		select {
		case <-other.(*call).done:
		case <-other.(*call).overdue:
			return hung()
		}
	}
	var value T
	var err error
	go func() {
		defer close(own.done)
		defer running.Delete(name)
		value, err = use()
	}()
	select {
	case <-own.done:
		return value, err
	case <-time.After(limit):
		close(own.overdue)
		return hung()
	}
}

// Do is Get for a call without a result.
func Do(name string, limit time.Duration, use func() error) error {
	_, err := Get(name, limit, func() (struct{}, error) { return struct{}{}, use() })
	return err
}
