package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// profile says where the machine's time goes during one forced drain of so many containers.
func (b *bench) profile(agent *lab.Process, count int) {
	b.place(false, lab.Job{Count: count})
	defer b.reset()
	programs := []struct {
		name    string
		process *lab.Process
	}{{"drainhold's agent", agent}, {"Nomad's server", b.Servers[0].Process}, {"Nomad's client", b.node.Process}, {"dockerd", b.Docker.Process}}
	sample := func() (used []time.Duration, busy time.Duration) {
		for _, program := range programs {
			used = append(used, b.usageOf(program.process).cpu)
		}
		fs, err := procfs.NewDefaultFS()
		b.Must(err)
		stat, err := fs.Stat()
		b.Must(err)
		cpu := stat.CPUTotal
		return used, time.Duration((cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ) * float64(time.Second))
	}
	before, busyBefore := sample()
	result := b.node.Drainhold("drain", "-force").WantExit(0)
	after, busyAfter := sample()
	var shares []string
	for i, program := range programs {
		shares = append(shares, fmt.Sprintf("%s %.2f", program.name, (after[i]-before[i]).Seconds()))
	}
	exits := b.Events().Kind(lab.Exited)
	exits = exits[len(exits)-count:]
	fmt.Printf("one such drain took %.2f s, with its tasks exiting from %.2f to %.2f s; the machine used %.2f s of CPU: %s\n", result.Took().Seconds(),
		exits[0].Time.Sub(result.Began).Seconds(), exits[count-1].Time.Sub(result.Began).Seconds(), (busyAfter - busyBefore).Seconds(), strings.Join(shares, ", "))
}
