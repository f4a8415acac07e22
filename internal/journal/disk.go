package journal

import (
	"errors"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	// readLimit is the longer one, because a slow write is made up for later and a slow read is not.
	readLimit  = 5 * time.Second
	writeLimit = 2 * time.Second
)

// disk is the journal's file. It is never mapped into memory: a page fault on a
// dead disk would stop every goroutine at the next garbage collection.
type disk struct {
	path string
	// mu is held by the call under way, even one that was given up on.
	mu   sync.Mutex
	lock *os.File
	file pageWriter
}

type pageWriter interface {
	io.WriterAt
	io.Closer
	Sync() error
}

func (d *disk) do(limit time.Duration, use func() error) error {
	return bounded.Do(d.path, limit, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		return use()
	})
}

// takeLock locks the directory, which works on a full or read-only disk too.
func (d *disk) takeLock() error {
	dir := filepath.Dir(d.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return ErrLocked
		}
		return err
	}
	d.lock = lock
	return nil
}

func (d *disk) open() error {
	file, err := os.OpenFile(d.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if d.file != nil {
		_ = d.file.Close()
	}
	d.file = file
	return nil
}

func (d *disk) replace(content []byte) error {
	if err := textfile.Write(d.path, content); err != nil {
		return err
	}
	return d.open()
}

// patch writes one transaction as bbolt does. Its data goes to pages that were
// free, and counts only once the meta page, one of the first two, follows it.
func (d *disk) patch(pages []page) error {
	data := slices.IndexFunc(pages, func(p page) bool { return p.number >= 2 })
	for _, part := range [][]page{pages[max(data, 0):], pages[:max(data, 0)]} {
		for _, p := range part {
			if _, err := d.file.WriteAt(p.data, int64(p.number*len(p.data))); err != nil {
				return err
			}
		}
		if err := d.file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// close keeps the lock until a stuck write has ended, so that it cannot land on
// what the next holder writes.
func (d *disk) close() error {
	release := func() (err error) {
		if d.file != nil {
			err = d.file.Close()
		}
		if d.lock != nil {
			err = errors.Join(err, d.lock.Close())
		}
		d.file, d.lock = nil, nil
		return err
	}
	err := d.do(writeLimit, release)
	if errors.Is(err, bounded.ErrHung) {
		go func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			_ = release()
		}()
	}
	return err
}

type page struct {
	number int
	data   []byte
}

var seed = maphash.MakeSeed()

// sumPages hashes each page, and copies those that differ from old, if that is given.
func sumPages(content *io.SectionReader, pageSize int, old []uint64) (sums []uint64, changed []page, err error) {
	buffer := make([]byte, 16*pageSize)
	for err == nil {
		var n int
		n, err = content.ReadAt(buffer, int64(len(sums)*pageSize))
		for data := range slices.Chunk(buffer[:n], pageSize) {
			i, sum := len(sums), maphash.Bytes(seed, data)
			if sums = append(sums, sum); old != nil && (i >= len(old) || old[i] != sum) {
				changed = append(changed, page{i, slices.Clone(data)})
			}
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return sums, changed, err
}
