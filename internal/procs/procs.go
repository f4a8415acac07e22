// Package procs is the witness of the processes of tasks that do not run in
// Docker. A process in a task's cgroup certainly belongs to it. One that only
// has the allocation's ID in its environment is reported, but never signalled.
package procs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/witness"
)

const (
	dockerDriver = "docker"
	// dirWait bounds a look at the client's directory, whose disk may be dead.
	dirWait = 2 * time.Second
)

// Nomad makes a cgroup for every task, but only these drivers put the task in it.
var cgroupDrivers = []string{"exec", "exec2", "raw_exec", "java", "qemu"}

// Config says where the Nomad client keeps things. Its functions are called
// for each question, may be nil, and give "" for what is not known.
type Config struct {
	// AllocDir gives the directory that holds one for each allocation.
	AllocDir func() string
	// CgroupParent gives the client's cgroup_parent. The default one is searched too.
	CgroupParent func() string
	// CgroupRoot is where cgroups are mounted, /sys/fs/cgroup by default.
	CgroupRoot string
	// NomadGone is set for the sweep, which also stops a task that is known only by its executor.
	NomadGone bool
}

// Witness lists and ends the processes of this node's tasks.
type Witness struct {
	config   Config
	environs environs
}

// New does no I/O.
func New(config Config) *Witness {
	config.CgroupRoot = cmp.Or(config.CgroupRoot, "/sys/fs/cgroup")
	unknown := func() string { return "" }
	if config.AllocDir == nil {
		config.AllocDir = unknown
	}
	if config.CgroupParent == nil {
		config.CgroupParent = unknown
	}
	return &Witness{config: config}
}

// Source implements [witness.Witness].
func (w *Witness) Source() witness.Source {
	return witness.Source{
		Name: "processes", Confirms: []drain.Confirmation{drain.Stopped}, Local: true, Census: true,
		Covers: func(alloc witness.Alloc) bool {
			return alloc.Stranger() || slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Driver != dockerDriver })
		},
	}
}

// taskRef names a task of an allocation.
type taskRef struct{ alloc, task string }

func (r taskRef) String() string { return r.alloc + "." + r.task }

// List implements [witness.Witness]. Each task with processes is one leftover.
func (w *Witness) List(ctx context.Context, query witness.Query) (witness.Findings, error) {
	if err := ctx.Err(); err != nil {
		return witness.Findings{}, err
	}
	tree, err := readTree(w.config.CgroupRoot, w.config.CgroupParent())
	if err != nil {
		return witness.Findings{}, err
	}
	s := &survey{
		query: query, allocDir: w.config.AllocDir(),
		asked: map[string]witness.Alloc{}, leftovers: map[taskRef]witness.Leftover{}, occupied: map[string]bool{}, placed: map[int]bool{},
		findings: witness.Findings{Doubts: map[string]string{}, Notes: map[string]string{}},
	}
	for _, alloc := range query.Allocs {
		s.asked[alloc.ID] = alloc
	}
	if err := s.addCgroups(tree); err != nil {
		return witness.Findings{}, err
	}
	// A missing cgroup looks the same whether the task has ended or never had
	// one, so nothing is gone until the environments agree.
	if query.Census || slices.ContainsFunc(query.Allocs, func(a witness.Alloc) bool { return !s.occupied[a.ID] }) {
		hints, hung, err := w.environs.scan(ctx)
		if errors.Is(err, errOutOfTime) {
			s.unread = err
		} else if err != nil {
			return witness.Findings{}, err
		}
		s.addHints(hints, w.config.NomadGone)
		if hung = slices.DeleteFunc(hung, func(pid int) bool { return s.placed[pid] || inDocker(pid) }); len(hung) > 0 {
			s.unread = fmt.Errorf("process %d may be a task's, but reading its environment hangs; look for a dead mount", hung[0])
		}
	}
	for _, alloc := range query.Allocs {
		if s.qualify(alloc, tree); s.unread != nil && !s.hasLeftover(alloc.ID) {
			s.findings.Doubts[alloc.ID] = s.unread.Error()
			delete(s.findings.Notes, alloc.ID)
		}
	}
	s.findings.Leftovers = slices.SortedFunc(maps.Values(s.leftovers), func(a, b witness.Leftover) int { return cmp.Compare(a.ID, b.ID) })
	// While there is something to stop, the answer is needed. The proof asks again afterwards.
	if query.Census && s.unread != nil && !slices.ContainsFunc(s.findings.Leftovers, func(l witness.Leftover) bool { return l.Clearable }) {
		return witness.Findings{}, s.unread
	}
	return s.findings, nil
}

// survey is the answer to one query, in the making.
type survey struct {
	query     witness.Query
	allocDir  string
	asked     map[string]witness.Alloc
	leftovers map[taskRef]witness.Leftover
	// occupied holds the allocations with a process in a cgroup.
	occupied map[string]bool
	// placed holds those processes.
	placed map[int]bool
	// unread is set if a read hung, so that finding nothing proves nothing.
	unread   error
	findings witness.Findings
}

func (s *survey) hasDir(allocID string) bool {
	if s.allocDir == "" || !isAllocID(allocID) {
		return false
	}
	info, err := bounded.Get(s.allocDir, dirWait, func() (os.FileInfo, error) { return os.Stat(filepath.Join(s.allocDir, allocID)) })
	if errors.Is(err, bounded.ErrHung) {
		s.unread = err
	}
	return err == nil && info.IsDir()
}

// ours tells this node's allocations from those of other clients on the host.
func (s *survey) ours(allocID string) bool { return s.query.Known[allocID] || s.hasDir(allocID) }

func (s *survey) concerns(ref taskRef) bool {
	alloc, asked := s.asked[ref.alloc]
	if !asked {
		return s.query.Census && s.ours(ref.alloc)
	}
	return !slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.Name == ref.task && t.Driver == dockerDriver })
}

func (s *survey) add(ref taskRef, id, what string, clearable bool) {
	if !s.ours(ref.alloc) {
		s.findings.Doubts[ref.alloc] = "it has processes on this host, but nothing shows that it is this node's"
		return
	}
	s.leftovers[ref] = witness.Leftover{ID: id, AllocID: ref.alloc, Task: ref.task, Blocks: drain.Stopped, What: what, Clearable: clearable}
}

func (s *survey) addCgroups(tree tree) error {
	for ref, group := range tree.tasks {
		if !s.concerns(ref) {
			continue
		}
		members, err := group.members(ref.alloc)
		if err != nil {
			return err
		}
		if len(members.task) == 0 {
			continue
		}
		s.occupied[ref.alloc] = true
		pids := slices.Sorted(maps.Keys(members.task))
		for _, pid := range pids {
			s.placed[pid] = true
		}
		s.add(ref, ref.String(), describe(ref, pids), pids[0] != outOfSight)
	}
	return nil
}

func (s *survey) addHints(hints map[taskRef][]int, byExecutor bool) {
	for ref, pids := range hints {
		if _, listed := s.leftovers[ref]; listed || !s.concerns(ref) {
			continue
		}
		pids = slices.DeleteFunc(pids, func(pid int) bool { return inDocker(pid) || isOwnKin(pid, ref.alloc) })
		if byExecutor && slices.ContainsFunc(pids, func(pid int) bool { return underExecutor(pid, ref.alloc) }) {
			s.add(ref, executedPrefix+ref.String(), describe(ref, pids), true)
		} else if len(pids) > 0 {
			s.add(ref, "environment:"+ref.String(), describe(ref, pids)+" outside Nomad's named cgroups, judging by NOMAD_ALLOC_ID", false)
		}
	}
}

// qualify says so if finding no process of an allocation would prove nothing.
func (s *survey) qualify(alloc witness.Alloc, tree tree) {
	// A container's runtime is the better witness. Here it is only checked against the environments.
	if len(alloc.Tasks) > 0 && !slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return !port.InContainer(t) }) {
		return
	}
	var gap string
	// Without root, or for another driver, not even the environments tell.
	blind := os.Geteuid() != 0
	if i := slices.IndexFunc(alloc.Tasks, func(t drain.Task) bool {
		return !port.InContainer(t) && !slices.Contains(cgroupDrivers, t.Driver)
	}); i >= 0 {
		gap, blind = fmt.Sprintf("the %s driver offers no local evidence", alloc.Tasks[i].Driver), true
	} else if !tree.namesTasks {
		gap = "Nomad keeps no cgroup named for the task here (that takes root, and Nomad 1.7 or cgroup v2)"
	}
	switch {
	case gap == "" || s.findings.Doubts[alloc.ID] != "" || s.hasLeftover(alloc.ID):
	case alloc.Status.Guessed() && s.hasDir(alloc.ID):
		s.findings.Doubts[alloc.ID] = fmt.Sprintf("its status %q is the servers' guess, its directory still exists, and %s", alloc.Status, gap)
	case blind && alloc.Status.Final() && s.hasDir(alloc.ID) && slices.ContainsFunc(alloc.Tasks, func(t drain.Task) bool { return t.State == drain.TaskRunning }):
		s.findings.Doubts[alloc.ID] = "its client gave it up with a task running, and " + gap + "; end the task, and delete " + filepath.Join(s.allocDir, alloc.ID)
	default:
		s.findings.Notes[alloc.ID] = "that its processes have ended rests on Nomad's word: " + gap
	}
}

func (s *survey) hasLeftover(allocID string) bool {
	for ref := range s.leftovers {
		if ref.alloc == allocID {
			return true
		}
	}
	return false
}

func describe(ref taskRef, pids []int) string {
	const mostShown = 3
	var shown []string
	for _, pid := range pids[:min(len(pids), mostShown)] {
		shown = append(shown, strconv.Itoa(pid))
	}
	if len(pids) > mostShown {
		shown = append(shown, "...")
	}
	subject := fmt.Sprintf("task %q", ref.task)
	if ref.task == "" {
		subject = "a task"
	}
	switch {
	case pids[0] == outOfSight:
		return subject + " has processes running outside drainhold's PID namespace"
	case len(pids) == 1:
		return fmt.Sprintf("%s has 1 process running (PID %s)", subject, shown[0])
	}
	return fmt.Sprintf("%s has %d processes running (PIDs %s)", subject, len(pids), strings.Join(shown, ", "))
}
