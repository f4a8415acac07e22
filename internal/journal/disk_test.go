package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/drainhold/drainhold/internal/bounded"
)

// watched calls before ahead of each write.
type watched struct {
	pageWriter
	before func()
}

func (w watched) WriteAt(data []byte, at int64) (int, error) {
	w.before()
	return w.pageWriter.WriteAt(data, at)
}

// saved checks the file as bbolt itself would use it, and counts its events.
func saved(t *testing.T, dir string) (events int) {
	t.Helper()
	db, err := bolt.Open(filepath.Join(dir, fileName), 0, &bolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	must(t, db.View(func(tx *bolt.Tx) error {
		events = tx.Bucket(eventsBucket).Stats().KeyN
		return errors.Join(<-tx.Check(), check(tx))
	}))
	return events
}

func TestTheFileIsWholeWhereverACommitIsCutOff(t *testing.T) {
	dir := t.TempDir()
	for count := 0; count < 40; {
		j := open(t, dir)
		j.disk.file = watched{j.disk.file, func() {
			if got := saved(t, dir); got != count {
				t.Errorf("the file has %d events before commit %d is complete", got, count+1)
			}
		}}
		for range 10 {
			say(j, "", strings.Repeat("x", count*count*17%9000))
			if count++; saved(t, dir) != count {
				t.Fatalf("commit %d did not reach the file", count)
			}
		}
		must(t, j.Close())
	}
}

func TestAHungWriteCostsOneWaitAndUndoesNothingLater(t *testing.T) {
	for _, closed := range []bool{false, true} {
		t.Run(fmt.Sprint("closed=", closed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, thaw := t.TempDir(), make(chan struct{})
				j := open(t, dir)
				j.disk.file = watched{j.disk.file, func() { <-thaw }}
				began := time.Now()
				for range 20 {
					say(j, "", strings.Repeat("x", 3000))
					j.triedAt = time.Time{}
				}
				if took := time.Since(began); took != writeLimit || !errors.Is(j.Trouble(), bounded.ErrHung) || len(j.Events(0, -1)) != 20 {
					t.Errorf("the commits took %s, with trouble %v", took, j.Trouble())
				}
				if closed {
					_ = j.Close()
					if other, err := os.Open(dir); err != nil || syscall.Flock(int(other.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
						t.Errorf("the lock is free while a write is under way (%v)", err)
					}
				}
				close(thaw)
				time.Sleep(saveEvery)
				if got := saved(t, dir); got != 1 {
					t.Errorf("the late write left %d events", got)
				}
				if closed {
					must(t, open(t, dir).Trouble())
				} else if err := j.Trouble(); err != nil || saved(t, dir) != 20 {
					t.Errorf("the file has not caught up: %v", err)
				}
			})
		})
	}
}

func TestAFileThatHangsAtOpeningIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, fileName)
	must(t, syscall.Mkfifo(path, 0o600))
	j := open(t, dir)
	say(j, "", "kept")
	if !errors.Is(j.Trouble(), bounded.ErrHung) || messages(j.Events(0, 10)) != "kept" {
		t.Errorf("got trouble %v and events %v", j.Trouble(), j.Events(0, 10))
	}
	must(t, os.WriteFile(path, nil, 0))
	for j.disk.do(readLimit, func() error { return nil }) != nil {
		runtime.Gosched()
	}
	must(t, j.Close())
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		t.Errorf("what could not be read was replaced (%v)", err)
	}
}

func TestOneSlowWriteLosesNoLaterCommit(t *testing.T) {
	t.Parallel()
	for _, closed := range []bool{false, true} {
		t.Run(fmt.Sprint("closed=", closed), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			j := open(t, dir)
			j.disk.file = watched{j.disk.file, sync.OnceFunc(func() { time.Sleep(writeLimit + 100*time.Millisecond) })}
			say(j, "", "slow")
			if !closed {
				time.Sleep(time.Second)
			}
			if say(j, "", "last"); closed {
				_ = j.Close()
			}
			time.Sleep(time.Second)
			if got := saved(t, dir); got != 2 {
				t.Errorf("the file has %d of 2 events", got)
			}
		})
	}
}
