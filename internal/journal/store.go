package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	fileName = "journal.db"
	// saveEvery spaces the tries to get from memory back onto the disk.
	saveEvery = 5 * time.Second
)

var (
	// ErrLocked means that another drainhold process has the journal.
	ErrLocked = errors.New("another drainhold process holds the journal")

	errDamaged = errors.New("it is damaged")
	errNewer   = errors.New("a newer release of drainhold wrote it")
)

// store is the database, on disk or in a file that lives in memory.
type store struct {
	db *bolt.DB
	// path is empty if the journal is never to be written to disk.
	path string
	lock *os.File
	// trouble is why it is in memory.
	trouble  error
	triedAt  time.Time
	setAside string
}

// Open takes the journal in a directory for this process. It fails only with
// ErrLocked, or if there is not even memory to keep it in.
func Open(dir string) (*Journal, error) {
	j := &Journal{store: store{path: filepath.Join(dir, fileName)}}
	err := j.takeLock(dir)
	if errors.Is(err, ErrLocked) {
		return nil, err
	}
	if err == nil {
		err = j.openDisk()
	}
	if errors.Is(err, errDamaged) {
		aside := j.path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
		if err = os.Rename(j.path, aside); err == nil {
			j.setAside, err = aside, j.openDisk()
		} else {
			err = fmt.Errorf("%w, and cannot be moved: %w", errDamaged, err)
		}
	}
	if err != nil {
		path := j.path
		j.trouble = fmt.Errorf("cannot use the journal %s: %w", path, err)
		var whole bool
		if j.db, whole, err = openCopy(path); err != nil {
			return nil, err
		}
		// What could not be read must not be written over.
		if !whole || j.lock == nil {
			j.path = ""
		}
	}
	return j.counted(), nil
}

// Peek returns a copy of the journal in memory, without taking its lock.
// Nothing written to the copy is kept.
func Peek(dir string) (*Journal, error) {
	path := filepath.Join(dir, fileName)
	db, whole, err := openCopy(path)
	if err != nil {
		return nil, err
	}
	j := &Journal{store: store{db: db}}
	if !whole {
		j.trouble = fmt.Errorf("cannot read the journal %s", path)
	}
	return j.counted(), nil
}

func (j *Journal) counted() *Journal {
	j.view(func(tx *bolt.Tx) error {
		key, _ := tx.Bucket(eventsBucket).Cursor().Last()
		j.last = numberOf(key)
		return nil
	})
	return j
}

// takeLock locks the directory, which works on a full or read-only disk too.
func (s *store) takeLock(dir string) error {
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
	s.lock = lock
	return nil
}

func (s *store) openDisk() error {
	db, err := openChecked(s.path, os.OpenFile)
	if err != nil {
		return err
	}
	// Opening it again gives back the memory that the check has mapped.
	if err := db.Close(); err != nil {
		return err
	}
	db, err = bolt.Open(s.path, 0o600, &bolt.Options{Timeout: time.Second})
	if err == nil {
		s.db = db
	}
	return err
}

// openChecked opens a database, reads all of it, and sets up a new one.
func openChecked(path string, open func(string, int, os.FileMode) (*os.File, error)) (*bolt.DB, error) {
	var db *bolt.DB
	err := guard(func() (err error) {
		if db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, OpenFile: open}); err != nil {
			if _, system := errors.AsType[syscall.Errno](err); !system && err.Error() != "timeout" {
				return fmt.Errorf("%w: %w", errDamaged, err)
			}
			return err
		}
		fresh := false
		err = db.View(func(tx *bolt.Tx) error {
			first, _ := tx.Cursor().First()
			if fresh = first == nil; fresh {
				return nil
			}
			return check(tx)
		})
		if fresh {
			return db.Update(setUp)
		}
		return err
	})
	if err != nil && db != nil {
		_ = guard(db.Close)
	}
	return db, err
}

var dataBuckets = [][]byte{eventsBucket, drainsBucket, allocsBucket, notesBucket}

func setUp(tx *bolt.Tx) error {
	for _, name := range dataBuckets {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	meta, err := tx.CreateBucket(metaBucket)
	if err != nil {
		return err
	}
	return meta.Put(formatKey, number(Format))
}

func check(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	switch {
	case meta == nil || numberOf(meta.Get(formatKey)) == 0:
		return errDamaged
	case numberOf(meta.Get(formatKey)) > Format:
		return errNewer
	}
	for _, name := range dataBuckets {
		bucket := tx.Bucket(name)
		if bucket == nil {
			return errDamaged
		}
		if err := bucket.ForEach(func(_, value []byte) error {
			if !json.Valid(value) {
				return errDamaged
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// guard turns the panics and memory faults that a damaged file causes into errors.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return use()
}

// openCopy opens a copy of a file in memory, or else an empty journal. It
// reports whether that holds all that the file does.
func openCopy(path string) (*bolt.DB, bool, error) {
	file, err := os.Open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		if db, err := openMemory(file); err == nil {
			return db, true, nil
		}
	}
	db, memoryErr := openMemory(bytes.NewReader(nil))
	return db, errors.Is(err, fs.ErrNotExist), memoryErr
}

func openMemory(content io.Reader) (*bolt.DB, error) {
	fd, err := unix.MemfdCreate(fileName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot keep the journal in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), fileName)
	if _, err := io.Copy(file, content); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return openChecked(fileName, func(string, int, os.FileMode) (*os.File, error) { return file, nil })
}

func (s *store) dump() (*bytes.Buffer, error) {
	var content bytes.Buffer
	return &content, guard(func() error {
		return s.db.View(func(tx *bolt.Tx) error {
			_, err := tx.WriteTo(&content)
			return err
		})
	})
}

func (s *store) update(write func(*bolt.Tx) error) {
	err := guard(func() error { return s.db.Update(write) })
	if err == nil {
		s.save(false)
		return
	}
	s.trouble, s.triedAt = fmt.Errorf("cannot write the journal %s: %w", s.path, err), time.Now()
	content, dumpErr := s.dump()
	db, err := openMemory(content)
	if dumpErr != nil || err != nil {
		s.path = ""
		if db, err = openMemory(bytes.NewReader(nil)); err != nil {
			return
		}
	}
	_ = guard(s.db.Close)
	s.db = db
	_ = guard(func() error { return s.db.Update(write) })
}

// save moves a journal in memory back to its file, if that works again.
func (s *store) save(now bool) {
	if s.trouble == nil || s.path == "" || (!now && time.Since(s.triedAt) < saveEvery) {
		return
	}
	s.triedAt = time.Now()
	content, err := s.dump()
	if err != nil || textfile.Write(s.path, content.Bytes()) != nil {
		return
	}
	memory := s.db
	if s.openDisk() == nil {
		s.trouble = nil
		_ = memory.Close()
	}
}

// Trouble returns why the journal is only in memory, or nil. It first tries to
// end that state.
func (j *Journal) Trouble() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.save(false)
	return j.trouble
}

// SetAside returns where Open moved a damaged journal, if it did.
func (j *Journal) SetAside() string { return j.setAside }

// Close releases the journal.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.save(true)
	err := guard(j.db.Close)
	if j.lock != nil {
		err = errors.Join(err, j.lock.Close())
	}
	return err
}
