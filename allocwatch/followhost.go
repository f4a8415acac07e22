package allocwatch

import (
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
)

const (
	// Changes on the host come in bursts, and are passed on at most this often.
	stirInService = time.Second
	stirOut       = 100 * time.Millisecond
	// blindEvery stands in for them where the client's directories cannot be watched.
	blindEvery = 20 * time.Second
	// The client saves its state every saveEvery even if nothing has changed, and takes up to saveTakes.
	saveEvery = time.Minute
	saveTakes = 2 * time.Second
)

// saves tells that routine from a change, by the silence before it.
type saves struct{ lastWrite, routineUntil drain.Instant }

func (s *saves) isRoutine(now drain.Instant) bool {
	if (now.Sub(s.lastWrite) - saveEvery).Abs() < saveTakes {
		s.routineUntil = now.Add(saveTakes)
	}
	s.lastWrite = now
	return now < s.routineUntil
}

// followHost tells when the client has done something. It makes a directory for each
// new allocation, and writes its state.db whenever one changes. Both are only hints.
func (f *follower) followHost(ctx context.Context) {
	var events <-chan fsnotify.Event
	var losses <-chan error
	var blind, pause <-chan time.Time
	if watcher, err := bounded.Get(f.host.StateDir, diskWait, f.watchHost); err == nil {
		defer func() { _ = watcher.Close() }()
		events, losses = watcher.Events, watcher.Errors
	} else {
		blind = time.Tick(blindEvery)
	}
	var arrived []drain.Ref
	var routine saves
	for stirred := false; ; {
		select {
		case event := <-events:
			id := filepath.Base(event.Name)
			directory := allocID.MatchString(id)
			if directory && event.Has(fsnotify.Create) {
				arrived = append(arrived, drain.Ref{ID: id})
			}
			if !directory && routine.isRoutine(f.now()) && !f.spell.Load().out {
				continue
			}
			// Single reads follow the other changes, which are not worth a heavy list.
			if stirred = true; directory || !f.heavy.Load() {
				f.noteChange()
			}
		case <-losses:
			stirred = true
			f.noteChange()
		case <-blind:
			stirred = true
			f.noteChange()
		case <-pause:
			pause = nil
		case <-ctx.Done():
			return
		}
		if stirred && pause == nil {
			f.stir(ctx, arrived)
			if stirred, arrived, pause = false, nil, time.After(stirInService); f.spell.Load().out {
				pause = time.After(stirOut)
			}
		}
	}
}

func (f *follower) watchHost() (*fsnotify.Watcher, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{f.host.AllocDir, f.host.StateDir} {
		if !filepath.IsAbs(dir) {
			err = errNoStore
		} else if err == nil {
			err = watcher.Add(dir)
		}
	}
	if err != nil {
		_ = watcher.Close()
		return nil, err
	}
	return watcher, nil
}

// stir also fetches the new allocations, unless the list will show them, so that a sweep knows them.
func (f *follower) stir(ctx context.Context, arrived []drain.Ref) {
	if f.listed.Load() && !f.heavy.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, blockSlack)
	defer cancel()
	askedAt := f.now()
	// The roll shows one that this misses.
	allocs, _ := f.readEach(ctx, arrived)
	f.deliver(drain.View{AskedAt: askedAt, Part: &drain.Part{Allocs: allocs}, Stirred: true}, nil)
}
