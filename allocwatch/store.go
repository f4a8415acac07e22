package allocwatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"
	"github.com/vmihailenco/msgpack/v5"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
)

var errNoStore = errors.New("the client is in dev mode, and keeps no record of its allocations")

// clientStore reads the client's own database, the only place that tells an
// allocation which it is still stopping from a directory which it has forgotten.
// The layout has been the same since Nomad 0.9.
type clientStore struct {
	mu sync.Mutex
	// head is the file's first pages when it was last read. Each commit changes them.
	head  []byte
	tasks map[string][]drain.Task
}

// unfinished gives, by allocation, the tasks that the client does not record as dead.
func (s *clientStore) unfinished(ctx context.Context, stateDir string) (map[string][]drain.Task, error) {
	if stateDir == "" {
		return nil, errNoStore
	}
	path := filepath.Join(stateDir, "state.db")
	// A copy that ends late still serves the next question.
	tasks, err := bounded.Get(path, diskWait, func() (map[string][]drain.Task, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		err := s.refresh(ctx, path)
		return s.tasks, err
	})
	if errors.Is(err, bounded.ErrHung) {
		return nil, fmt.Errorf("cannot read the client's records: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the client's records in %s, which takes root: %w", path, err)
	}
	return tasks, nil
}

func (s *clientStore) refresh(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for ctx.Err() == nil {
		head, err := readHead(file)
		if err != nil || bytes.Equal(head, s.head) {
			return err
		}
		// Nomad keeps the file locked, so a copy is read. It is whole if no commit came between.
		tasks, err := readCopy(file)
		if after, _ := readHead(file); bytes.Equal(head, after) {
			if err == nil {
				s.head, s.tasks = head, tasks
			}
			return err
		}
	}
	return ctx.Err()
}

func readHead(file *os.File) ([]byte, error) {
	head := make([]byte, 2*os.Getpagesize())
	_, err := file.ReadAt(head, 0)
	return head, err
}

func readCopy(file *os.File) (tasks map[string][]drain.Task, err error) {
	fd, err := unix.MemfdCreate("state.db", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory := os.NewFile(uintptr(fd), "state.db")
	defer memory.Close()
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	} else if _, err := io.Copy(memory, file); err != nil {
		return nil, err
	}
	// A copy that a commit has torn can make the library panic or fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is damaged: %v", cause)
		}
	}()
	db, err := bolt.Open(memory.Name(), 0, &bolt.Options{ReadOnly: true, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return memory, nil }})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tasks = map[string][]drain.Task{}
	return tasks, db.View(func(tx *bolt.Tx) error {
		allocs := tx.Bucket([]byte("allocations"))
		if allocs == nil {
			return knownLayout(tx)
		}
		return allocs.ForEachBucket(func(id []byte) (err error) {
			if tasks[string(id)], err = storedTasks(allocs.Bucket(id)); len(tasks[string(id)]) == 0 {
				delete(tasks, string(id))
			}
			return err
		})
	})
}

// knownLayout tells a client that has had no allocation from one that keeps them elsewhere.
func knownLayout(tx *bolt.Tx) error {
	if meta := tx.Bucket([]byte("meta")); meta == nil || !slices.Contains([]string{"2", "3"}, string(meta.Get([]byte("version")))) {
		return errors.New("its layout is not one that drainhold knows")
	}
	return nil
}

// storedAlloc names the few fields that are decoded: the job holds secrets.
type storedAlloc struct {
	Alloc struct {
		TaskGroup string
		Job       struct {
			TaskGroups []struct {
				Name  string
				Tasks []struct {
					Name, Driver string
					Lifecycle    struct{ Hook string }
				}
			}
		}
	}
}

func storedTasks(bucket *bolt.Bucket) ([]drain.Task, error) {
	var stored storedAlloc
	// The client restores nothing from a bucket without this record.
	record := bucket.Get([]byte("alloc"))
	if record == nil {
		return nil, nil
	} else if err := msgpack.Unmarshal(record, &stored); err != nil {
		return nil, err
	}
	for _, group := range stored.Alloc.Job.TaskGroups {
		if group.Name != stored.Alloc.TaskGroup {
			continue
		}
		var tasks []drain.Task
		for _, task := range group.Tasks {
			var state struct{ State drain.TaskState }
			if own := bucket.Bucket([]byte("task-" + task.Name)); own != nil {
				// One that cannot be read is not dead.
				_ = msgpack.Unmarshal(own.Get([]byte("task_state")), &state)
			}
			if state.State != drain.TaskDead {
				tasks = append(tasks, drain.Task{Name: task.Name, Driver: task.Driver, Poststop: task.Lifecycle.Hook == api.TaskLifecycleHookPoststop})
			}
		}
		return tasks, nil
	}
	return nil, errors.New("an allocation's record lacks its group")
}
