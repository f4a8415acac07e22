package witnesses

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/procs"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

// procsBench makes cgroups as Nomad would, with no Nomad client to tidy them away.
type procsBench struct {
	*lab.Lab
	*procs.Witness
	// root is a link to the mount, so that it can be broken.
	root, mount string
	// layout is the path of a task's cgroup, given the allocation's ID.
	layout string
}

const procsV2Layout = "nomad.slice/share.slice/%s.my.task.scope"

func runProcsBench(t *testing.T, layout string, scenario func(procsBench)) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		l.NeedRoot("cgroups")
		b := procsBench{Lab: l, root: l.Path("cgroup"), mount: "/sys/fs/cgroup", layout: layout}
		if _, err := os.Stat(b.mount + "/unified"); err == nil && strings.HasSuffix(layout, ".scope") {
			b.mount += "/unified"
		}
		l.Must(os.Symlink(b.mount, b.root))
		b.Witness = procs.New(procs.Config{
			CgroupRoot: b.root, AllocDir: func() string { return l.Path("alloc") }, CgroupParent: func() string { return "/other.slice" },
		})
		scenario(b)
	})
}

func hostHasCgroupV1() bool {
	_, err := os.Stat("/sys/fs/cgroup/freezer")
	return err == nil
}

func inventProcsAlloc() witness.Alloc {
	return witness.Alloc{ID: inventAllocID(), Type: drain.Service, Status: drain.Complete,
		Tasks: []drain.Task{{Name: "my.task", Driver: "raw_exec", KillTimeout: time.Minute}}}
}

// start runs a script as the allocation's task, until labtask has started. The
// script finds that command in $TASK, and its cgroup in $CGROUP.
func (b procsBench) start(alloc witness.Alloc, script string) *lab.Process {
	b.Helper()
	dir := filepath.Join(b.mount, fmt.Sprintf(b.layout, alloc.ID))
	b.Must(os.MkdirAll(dir, 0o755))
	before := len(b.Events().Alloc(alloc.ID).Kind(lab.Started))
	p := b.Start("env", "NOMAD_ALLOC_ID="+alloc.ID, "NOMAD_TASK_NAME=my.task", "CGROUP="+dir,
		"TASK="+b.Path("bin", "labtask")+" -events="+b.Path("shared", "events"), "sh", "-c", script)
	b.Eventually("the task to start", func() bool { return len(b.Events().Alloc(alloc.ID).Kind(lab.Started)) > before })
	return p
}

const joinCgroup = `echo $$ >"$CGROUP/cgroup.procs"; `

func onlyLeftover(l *lab.Lab, w witness.Witness, alloc witness.Alloc, text string) (leftover witness.Leftover) {
	l.Helper()
	l.Retry("a leftover with "+text, func() error {
		found, err := askWitness(w, alloc)
		if err != nil || len(found.Leftovers) != 1 || !strings.Contains(found.Leftovers[0].What, text) {
			return errors.Join(err, fmt.Errorf("found %+v", found))
		}
		leftover = found.Leftovers[0]
		return nil
	})
	return leftover
}

func TestProcessWitnessKeepsTheContract(t *testing.T) {
	layouts := map[string]string{"v2": procsV2Layout, "v2 before Nomad 1.7": "other.slice/%s.my.task.scope"}
	// An ordinary user's sandbox does not show the host's cgroups.
	if os.Geteuid() == 0 && hostHasCgroupV1() {
		layouts["v1"] = "freezer/nomad/%s.my.task"
	}
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			runProcsBench(t, layout, func(b procsBench) {
				tasks := map[string]*lab.Process{}
				leave := func() witness.Alloc {
					alloc := inventProcsAlloc()
					tasks[alloc.ID] = b.start(alloc, joinCgroup+"exec $TASK")
					return alloc
				}
				relink := func(target string) { b.Must(errors.Join(os.Remove(b.root), os.Symlink(target, b.root))) }
				witnesstest.Run(b.Lab, witnesstest.Subject{
					Witness: b.Witness, Leave: leave,
					Bystander: func(witness.Alloc) func() error {
						otherClients := leave()
						return func() error {
							if !tasks[otherClients.ID].Running() {
								return errors.New("another client's task has ended")
							}
							return nil
						}
					},
					Gone: func(alloc witness.Alloc) error {
						if events := b.Events().Alloc(alloc.ID); len(events.Kind(lab.Exited)) != 1 || events.Kind(lab.Signalled)[0].Detail != "interrupt" {
							return fmt.Errorf("the task recorded %+v", events)
						}
						return nil
					},
					Break: func() func() {
						relink(b.WriteFile("not-a-directory", ""))
						return func() { relink(b.mount) }
					},
				})
			})
		})
	}
}

func TestProcessWitnessKillsOnlyAfterTheTasksOwnSignalAndTime(t *testing.T) {
	runProcsBench(t, procsV2Layout, func(b procsBench) {
		alloc := inventProcsAlloc()
		task := b.start(alloc, `mkdir "$CGROUP/own"; CGROUP=$CGROUP/own; `+joinCgroup+"true & exec $TASK -ignore-signals")
		leftover := onlyLeftover(b.Lab, b.Witness, alloc, "has 1 process running") // The zombie does not count.

		alloc.Tasks[0].KillSignal = "SIGUSR1"
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan error)
		go func() { done <- b.Clear(ctx, alloc, leftover) }()
		b.Eventually("the signal", func() bool { return len(b.Events().Kind(lab.Signalled)) > 0 })
		b.Consistently(300*time.Millisecond, "the task runs, signalled once", func() bool { return task.Running() && len(b.Events().Kind(lab.Signalled)) == 1 })
		cancel()
		if err, signal := <-done, b.Events().Kind(lab.Signalled)[0].Detail; !errors.Is(err, context.Canceled) || signal != "user defined signal 1" {
			b.Errorf("Clear sent %q and gave %v", signal, err)
		}

		alloc.Tasks[0].KillTimeout = 300 * time.Millisecond
		began := time.Now()
		b.Must(b.Clear(context.Background(), alloc, leftover))
		if took := task.Wait().Ended.Sub(began); took < alloc.Tasks[0].KillTimeout {
			b.Errorf("the task was killed after %s", took)
		}
	})
}

func TestProcessWitnessOnlyReportsWhatIsOutsideTheCgroup(t *testing.T) {
	runProcsBench(t, procsV2Layout, func(b procsBench) {
		alloc := inventProcsAlloc()
		container := filepath.Join(b.mount, "docker-"+strings.Repeat("ab", 32)+".scope")
		b.start(alloc, "CGROUP="+container+"; mkdir $CGROUP; "+joinCgroup+"exec $TASK")
		if found, err := askWitness(b.Witness, alloc); err != nil || len(found.Leftovers)+len(found.Notes) > 0 {
			b.Errorf("a container's process gave %+v, %v", found, err)
		}

		task := b.start(alloc, "exec $TASK")
		hint := onlyLeftover(b.Lab, b.Witness, alloc, "NOMAD_ALLOC_ID")
		if err := b.Clear(context.Background(), alloc, hint); hint.Clearable || err == nil || !task.Running() {
			b.Errorf("%+v was not left alone: %v", hint, err)
		}
	})
}

func TestProcessCensusFindsStrangersWithADirectory(t *testing.T) {
	runProcsBench(t, procsV2Layout, func(b procsBench) {
		ours, theirs := inventProcsAlloc(), inventProcsAlloc()
		b.start(ours, joinCgroup+"exec $TASK")
		b.start(theirs, joinCgroup+"exec $TASK")
		b.Must(os.MkdirAll(b.Path("alloc", ours.ID), 0o755))
		found, err := b.List(context.Background(), witness.Query{Census: true})
		if err != nil || len(found.Leftovers) != 1 || found.Leftovers[0].AllocID != ours.ID {
			b.Fatalf("the census found %+v, %v", found, err)
		}
		b.Must(b.Clear(context.Background(), witness.Alloc{ID: ours.ID}, found.Leftovers[0]))
		if exited := b.Events().Kind(lab.Exited); len(exited) != 1 || exited[0].Alloc != ours.ID {
			b.Errorf("these exited: %+v", exited)
		}
	})
}

// nomadHelperPIDs finds the executors and logmons in the lab.
func nomadHelperPIDs() (pids []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), "nomad\x00executor\x00") || strings.Contains(string(text), "nomad\x00logmon\x00") {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

func TestProcessWitnessFindsRealTasksWithoutNomadsAgent(t *testing.T) {
	for _, version := range lab.Matrix([]string{""}, "1.3.14", "1.6.3", "1.7.7") {
		t.Run("Nomad "+version, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: 1, NoDocker: true, Nomad: version}, findRealTasks)
		})
	}
}

func findRealTasks(l *lab.Lab) {
	l.NeedTaskCgroups("setsid")
	client, labtask := l.Clients[0], l.Path("bin", "labtask")
	client.Stop()
	l.WriteFile(client.Name+"/config/chroot.hcl", fmt.Sprintf("client {\n chroot_env {\n %q = \"/labtask\"\n \"/etc/passwd\" = \"/etc/passwd\"\n }\n}", labtask))
	client.Start()
	client.WaitReady()
	command := func(driver, command string, args ...string) func(*nomad.Job) {
		return func(job *nomad.Job) {
			task := job.TaskGroups[0].Tasks[0]
			task.Driver = driver
			task.SetConfig("command", command).SetConfig("args", args)
		}
	}
	task := labtask + " -events=" + l.Path("shared", "events")
	placed := l.Submit(
		lab.Job{Name: "isolated", Edit: command("exec", "/labtask", "-exit-code=0")},
		lab.Job{Name: "forker", Edit: command("raw_exec", "/bin/sh", "-c", "setsid --fork "+task+" -ignore-signals; exec "+task)})
	l.Eventually("the daemon to start", func() bool { return len(l.Events().Kind(lab.Started)) == 2 })
	client.Kill()
	helpers := nomadHelperPIDs()

	w := procs.New(procs.Config{AllocDir: func() string { return filepath.Join(client.DataDir, "alloc") }})
	named := l.NomadAtLeast("1.7") || !hostHasCgroupV1()
	for i, want := range []string{`task "task" has 1 process running`, `task "task" has 2 processes running`} {
		driver := placed[i].Job.TaskGroups[0].Tasks[0].Driver
		alloc := witness.Alloc{ID: placed[i].ID, Type: drain.Service, Status: drain.Lost,
			Tasks: []drain.Task{{Name: "task", Driver: driver, KillTimeout: 3 * time.Second}}}
		leftover := onlyLeftover(l, w, alloc, want)
		if leftover.Clearable != named {
			l.Fatalf("found %+v, want Clearable %t", leftover, named)
		}
		if !named {
			continue
		}
		l.Must(w.Clear(context.Background(), alloc, leftover))
		if found, err := askWitness(w, alloc); err != nil || len(found.Leftovers)+len(found.Doubts)+len(found.Notes) > 0 {
			l.Errorf("after Clear, the %s task gave %+v, %v", driver, found, err)
		}
	}
	if !named {
		return
	}
	if running, _ := filepath.Glob("/proc/[0-9]*/exe"); slices.ContainsFunc(running, func(exe string) bool {
		program, _ := os.Readlink(exe)
		return filepath.Base(program) == "labtask"
	}) {
		l.Errorf("a task still runs")
	}
	if events := l.Events(); len(events.Kind(lab.Signalled)) != 2 || len(events.Kind(lab.Exited)) != 1 {
		l.Errorf("want both of the forker's processes signalled and the daemon killed, but they recorded %+v", events)
	}
	if left := nomadHelperPIDs(); len(helpers) != 4 || !slices.Equal(left, helpers) {
		l.Errorf("Nomad's helpers were %q, and are now %q", helpers, left)
	}
}

// Nomad before 1.7 puts a raw_exec task's executor in its cgroup.
func TestProcessWitnessSparesAnExecutorInTheTasksCgroup(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		l.NeedRoot("cgroups")
		id := l.Submit(lab.Job{Name: "stubborn", Tasks: []lab.Task{{IgnoreSignals: true}}})[0].ID
		l.Clients[0].Kill()
		root, helpers := "/sys/fs/cgroup", nomadHelperPIDs()
		if hostHasCgroupV1() {
			root += "/unified"
		}
		dir := filepath.Join(root, "nomad.slice", id+".task.scope")
		l.Must(os.MkdirAll(dir, 0o755))
		files, _ := filepath.Glob("/proc/[0-9]*/environ")
		movers := slices.Clone(helpers)
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.Contains(string(text), "NOMAD_ALLOC_ID="+id) {
				movers = append(movers, filepath.Base(filepath.Dir(file)))
			}
		}
		for _, pid := range movers {
			l.Must(os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(pid), 0))
		}

		w := procs.New(procs.Config{CgroupRoot: root})
		alloc := witness.Alloc{ID: id, Type: drain.Service, Tasks: []drain.Task{{Name: "task", Driver: "raw_exec", KillTimeout: 100 * time.Millisecond}}}
		l.Must(w.Clear(context.Background(), alloc, onlyLeftover(l, w, alloc, "has 1 process running")))
		if left := nomadHelperPIDs(); len(helpers) != 2 || !slices.Equal(left, helpers) {
			l.Errorf("Nomad's helpers were %q, and are now %q", helpers, left)
		}
	})
}
