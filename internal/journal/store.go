package journal

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/internal/bounded"
)

const (
	fileName = "journal.db"
	// saveEvery spaces the tries to write to a disk that has failed.
	saveEvery = 5 * time.Second
	// closeWait bounds how long Close waits for a write under way.
	closeWait = 3 * time.Second
)

var (
	// ErrLocked means that another drainhold process has the journal.
	ErrLocked = errors.New("another drainhold process holds the journal")
	// ErrUnread is matched by Trouble if the disk hung in Open. Only a new Open ends that.
	ErrUnread = errors.New("it was not read at the start")

	errDamaged = errors.New("it is damaged")
	errNewer   = errors.New("a newer release of drainhold wrote it")
)

// store is a database in memory, and the file that follows it.
type store struct {
	db     *bolt.DB
	memory *os.File
	disk   *disk
	// saves is false if the file is never to be written.
	saves bool
	// onDisk has a hash of each of the file's pages, unless the file is behind.
	onDisk []uint64
	// trouble is why the file is behind.
	trouble  error
	triedAt  time.Time
	setAside string
}

// Open takes the journal in a directory for this process. It fails only with
// ErrLocked, or if there is not even memory to keep it in.
func Open(dir string) (*Journal, error) {
	d := &disk{path: filepath.Join(dir, fileName)}
	lockErr := d.do(readLimit, d.takeLock)
	if errors.Is(lockErr, ErrLocked) {
		return nil, lockErr
	}
	j := &Journal{store: store{disk: d}}
	err := j.load(d.path)
	if lockErr == nil && errors.Is(err, errDamaged) {
		aside := d.path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
		if err = d.do(writeLimit, func() error { return os.Rename(d.path, aside) }); err == nil {
			j.setAside = aside
		} else {
			err = fmt.Errorf("%w, and cannot be moved: %w", errDamaged, err)
		}
	}
	if j.db == nil {
		return nil, errors.Join(err, d.close())
	}
	// What could not be read must not be written over.
	if err = cmp.Or(lockErr, err); err != nil {
		if errors.Is(err, bounded.ErrHung) {
			err = fmt.Errorf("%w: %w", ErrUnread, err)
		}
		j.trouble = fmt.Errorf("cannot use the journal %s: %w", d.path, err)
		return j.counted(), nil
	}
	j.saves = true
	if j.onDisk == nil || d.do(writeLimit, d.open) != nil {
		j.onDisk = nil
		j.save(true)
	}
	return j.counted(), nil
}

// Peek returns a copy of the journal in memory, without taking its lock.
// Nothing written to the copy is kept.
func Peek(dir string) (*Journal, error) {
	j, path := &Journal{}, filepath.Join(dir, fileName)
	if err := j.load(path); j.db == nil {
		return nil, err
	} else if err != nil {
		j.trouble = fmt.Errorf("cannot read the journal %s: %w", path, err)
	}
	return j.counted(), nil
}

// Answers reports whether the journal in a directory can be read now, damaged or not.
func Answers(dir string) bool {
	j, err := Peek(dir)
	if err != nil {
		return false
	}
	defer func() { _ = j.Close() }()
	return j.trouble == nil || errors.Is(j.trouble, errDamaged)
}

func (j *Journal) counted() *Journal {
	j.view(func(tx *bolt.Tx) error {
		key, _ := tx.Bucket(eventsBucket).Cursor().Last()
		j.last = numberOf(key)
		return nil
	})
	return j
}

// load reads a file into memory, or else starts empty and says why.
func (s *store) load(path string) error {
	memory, err := bounded.Get(path, readLimit, func() (*os.File, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		return inMemory(file)
	})
	if err == nil {
		if err = s.use(memory); err == nil {
			return nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	memory, emptyErr := inMemory(strings.NewReader(""))
	if emptyErr == nil {
		emptyErr = s.use(memory)
	}
	return cmp.Or(emptyErr, err)
}

func inMemory(content io.Reader) (*os.File, error) {
	fd, err := unix.MemfdCreate(fileName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot keep the journal in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), fileName)
	if _, err := io.Copy(file, content); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// use opens a database, reads all of it, and sets up a new one.
func (s *store) use(memory *os.File) error {
	var db *bolt.DB
	fresh := false
	err := guard(func() (err error) {
		if db, err = bolt.Open(fileName, 0o600, &bolt.Options{OpenFile: func(string, int, os.FileMode) (*os.File, error) { return memory, nil }}); err != nil {
			if _, system := errors.AsType[syscall.Errno](err); !system {
				return fmt.Errorf("%w: %w", errDamaged, err)
			}
			return err
		}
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
	if err != nil {
		if db != nil {
			_ = guard(db.Close)
		}
		return err
	}
	if s.db, s.memory = db, memory; !fresh {
		s.unmap()
		s.onDisk, _, _ = sumPages(s.content(), db.Info().PageSize, nil)
	}
	return nil
}

// unmap lets go of the pages that were read, which would count as resident for good.
func (s *store) unmap() {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, s.db.Info().Data, uintptr(s.content().Size()), unix.MADV_DONTNEED)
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

// content is the pages in use.
func (s *store) content() *io.SectionReader {
	var size int64
	_ = guard(func() error { return s.db.View(func(tx *bolt.Tx) error { size = tx.Size(); return nil }) })
	return io.NewSectionReader(s.memory, 0, size)
}

func (s *store) update(write func(*bolt.Tx) error) {
	err := guard(func() error { return s.db.Update(write) })
	if err == nil {
		s.save(s.trouble == nil)
		s.unmap()
		return
	}
	s.trouble, s.triedAt, s.onDisk = fmt.Errorf("cannot write the journal: %w", err), time.Now(), nil
	if errors.Is(err, errDamaged) {
		// The file stays as it is, and the drain gets an empty journal.
		old := s.db
		if s.saves = false; s.load("") == nil {
			_ = guard(old.Close)
			_ = guard(func() error { return s.db.Update(write) })
		}
	}
}

// save brings the file up to date. Unless now is set, it only retries what failed.
func (s *store) save(now bool) {
	// A try costs nothing while a write hangs, and the disk may be well once that ends.
	now = now || errors.Is(s.trouble, bounded.ErrHung)
	if !s.saves || (!now && (s.trouble == nil || time.Since(s.triedAt) < saveEvery)) {
		return
	}
	if err := s.write(); err != nil {
		s.trouble, s.triedAt, s.onDisk = fmt.Errorf("cannot write the journal %s: %w", s.disk.path, err), time.Now(), nil
	} else {
		s.trouble = nil
	}
}

// write hands the disk copies, so that a write which ends late still leaves a whole
// journal. Only a file that is one transaction behind can be patched.
func (s *store) write() error {
	d, content := s.disk, s.content()
	if content.Size() == 0 {
		return errDamaged
	} else if !d.mu.TryLock() {
		return fmt.Errorf("its disk %w", bounded.ErrHung)
	}
	d.mu.Unlock()
	sums, changed, err := sumPages(content, s.db.Info().PageSize, s.onDisk)
	if err != nil {
		return err
	}
	put := func() error { return d.patch(changed) }
	if s.onDisk == nil {
		whole := make([]byte, content.Size())
		if _, err := io.ReadFull(content, whole); err != nil {
			return err
		}
		put = func() error { return d.replace(whole) }
	}
	s.onDisk = sums
	return d.do(writeLimit, put)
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
	end := time.Now().Add(closeWait)
	for j.save(j.trouble != nil); j.saves && errors.Is(j.trouble, bounded.ErrHung) && time.Now().Before(end); j.save(true) {
		time.Sleep(20 * time.Millisecond)
	}
	j.saves = false
	err := guard(j.db.Close)
	if j.disk != nil {
		err = errors.Join(err, j.disk.close())
	}
	return err
}
