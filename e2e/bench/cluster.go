package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// settle lets the start of the tasks, and Docker's work for it, die down.
const settle = 1500 * time.Millisecond

// place runs new jobs on the node. With room set, their replacements can go to
// the other client.
func (b *bench) place(room bool, jobs ...lab.Job) {
	for i := range jobs {
		b.jobs++
		jobs[i].Name = fmt.Sprint("job", b.jobs)
	}
	b.node.Place(jobs...)
	b.setEligible(b.other, room)
	time.Sleep(settle)
}

func (b *bench) setEligible(client *lab.Client, eligible bool) {
	_, err := b.Nomad.Nodes().UpdateDrain(client.ID, nil, eligible, nil)
	b.Must(err)
	if !eligible {
		_, err = b.Nomad.Nodes().ToggleEligibility(client.ID, false, nil)
		b.Must(err)
	}
}

// reset leaves both clients eligible, and with no allocation on record.
func (b *bench) reset() {
	jobs, _, err := b.Nomad.Jobs().List(nil)
	b.Must(err)
	for _, job := range jobs {
		_, _, err := b.Nomad.Jobs().Deregister(job.ID, true, nil)
		b.Must(err)
	}
	for _, client := range b.Clients {
		b.Eventually("the tasks to stop", func() bool { return len(client.LiveAllocs()) == 0 })
		b.setEligible(client, true)
	}
	b.Eventually("the allocations to be collected", func() bool {
		b.Must(b.Nomad.System().GarbageCollect())
		left, _ := os.ReadDir(b.node.DataDir + "/alloc")
		return len(b.node.Allocs())+len(b.other.Allocs())+len(left) == 0
	})
}

// newJournal gives drainhold an empty state directory on a real disk, until the returned function is called.
func (b *bench) newJournal() (remove func()) {
	const disk = "/var/tmp"
	var fs unix.Statfs_t
	if b.Must(unix.Statfs(disk, &fs)); fs.Type == unix.TMPFS_MAGIC {
		b.Fatalf("%s is in memory, and the journal needs a real disk there", disk)
	}
	dir, err := os.MkdirTemp(disk, "drainhold-bench")
	b.Must(err)
	former := b.node.StateDir
	use := func(dir string) {
		b.node.StateDir = dir
		b.node.Setenv("DRAINHOLD_STATE_DIR", dir)
	}
	use(dir)
	return func() {
		use(former)
		b.Must(os.RemoveAll(dir))
	}
}

// startAgent starts the service, as every installed node has it.
func (b *bench) startAgent() *lab.Process {
	agent := b.node.StartDrainhold("agent")
	agent.WaitLine("has started")
	b.node.Drainhold("status").WantExit(0)
	return agent
}

// usage is what the kernel says of a process.
type usage struct {
	residentMiB, peakMiB float64
	cpu                  time.Duration
	descriptors          int
}

func (b *bench) usageOf(p *lab.Process) usage {
	dir := fmt.Sprint("/proc/", p.PID())
	status, err := os.ReadFile(dir + "/status")
	b.Must(err)
	mebibytes := func(field string) float64 {
		_, rest, _ := strings.Cut(string(status), field+":")
		kibibytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		b.Must(err)
		return kibibytes / 1024
	}
	u := usage{residentMiB: mebibytes("VmRSS"), peakMiB: mebibytes("VmHWM")}
	// The scheduler counts in nanoseconds, where /proc/PID/stat has only ticks.
	threads, err := os.ReadDir(dir + "/task")
	b.Must(err)
	for _, thread := range threads {
		if stat, err := os.ReadFile(dir + "/task/" + thread.Name() + "/schedstat"); err == nil {
			nanoseconds, err := strconv.ParseInt(strings.Fields(string(stat))[0], 10, 64)
			b.Must(err)
			u.cpu += time.Duration(nanoseconds)
		}
	}
	descriptors, err := os.ReadDir(dir + "/fd")
	b.Must(err)
	u.descriptors = len(descriptors)
	return u
}
