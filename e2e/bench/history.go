package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	// churnFor spans two reads of the whole list.
	churnFor = 200 * time.Second
	// settleFor outlasts the 30 s after which an idle agent asks about what has ended.
	settleFor   = 35 * time.Second
	heavyRounds = 3
)

// cost is what one command took.
type cost struct {
	took time.Duration
	lab.Traffic
	// clientMiB is the peak of Nomad's client.
	clientMiB float64
	// stepsIn counts the leftovers that drainhold cleared itself.
	stepsIn int
}

// costs are several runs of one command, and print as the one with the median time.
type costs []cost

func (c costs) median() cost {
	return slices.SortedFunc(slices.Values(c), func(a, b cost) int { return int(a.took - b.took) })[len(c)/2]
}

func (c costs) String() string {
	m := c.median()
	return fmt.Sprintf("%.2f s, %d requests, %.2f MB read, %.0f MiB in Nomad's client", m.took.Seconds(), m.Requests, float64(m.Bytes)/1e6, m.clientMiB)
}

// The ways to drain a node.
const (
	byStock   = "stock"
	byAgent   = "with the agent"
	byCommand = "without one"
)

// weigh runs one drain through a proxy. Before is called once the agent, if there is one, has started.
func (b *bench) weigh(way string, proxy *lab.Proxy, before func(), flags ...string) cost {
	b.Must(os.WriteFile(fmt.Sprint("/proc/", b.node.PID(), "/clear_refs"), []byte("5"), 0))
	defer b.newJournal()()
	if way == byAgent {
		defer b.startAgent().Stop()
	}
	before()
	traffic := proxy.Meter("")
	var result lab.Result
	if way == byStock {
		result = b.stock(append([]string{"-address", proxy.Addr}, flags...)...)
	} else {
		result = b.node.Drainhold(append([]string{"drain"}, flags...)...).WantExit(0)
	}
	spent := cost{result.Took(), traffic(), b.usageOf(b.node.Process).peakMiB, strings.Count(result.Stdout, "clearing a leftover")}
	if way != byStock {
		b.node.WantVacated()
	}
	return spent
}

// besideHistory compares forced drains of five tasks, and keeps the node's ended allocations.
func (b *bench) besideHistory(label string, proxy *lab.Proxy, freshClient bool) (stock, ours cost) {
	runs := map[string]costs{}
	ways := []string{byStock, byAgent, byCommand}
	for range heavyRounds {
		for _, way := range ways {
			if freshClient {
				// Its heap keeps the size of the largest answers so far.
				b.node.Restart()
			}
			runs[way] = append(runs[way], b.weigh(way, proxy, func() { b.place(false, lab.Job{Count: 5, Driver: lab.RawExec, Register: lab.InNomad}) }, "-force"))
			_, _, err := b.Nomad.Jobs().Deregister(fmt.Sprint("job", b.jobs), false, nil)
			b.Must(err)
			b.setEligible(b.node, true)
		}
	}
	for _, way := range ways {
		fmt.Printf("forced drain, 5 live and %s, %s: %s\n", label, way, runs[way])
	}
	return runs[byStock].median(), runs[byAgent].median()
}

func (b *bench) history() {
	proxy, restore := b.throughProxy()
	defer restore()
	defer b.reset()
	b.node.GrowHistory("past", 3000, 0)
	stock, ours := b.besideHistory("3,000 ended", proxy, false)
	fmt.Printf("target no slower than stock %s; 200 requests %s\n", met(ours.took <= stock.took), met(ours.Requests <= 200))

	agent := b.startAgent()
	defer agent.Stop()
	time.Sleep(settleFor)
	before, traffic, began := b.usageOf(agent), proxy.Meter(""), time.Now()
	for i, tick := 0, time.Tick(time.Second); time.Since(began) < churnFor; i++ {
		spec := b.Spec(lab.Job{Name: fmt.Sprint("short", i), Type: lab.Batch, Driver: lab.RawExec, Tasks: []lab.Task{{FinishAfter: time.Second}}})
		_, _, err := b.Nomad.Jobs().Register(spec.Constrain(nomad.NewConstraint("${node.unique.name}", "=", b.node.Name)), nil)
		b.Must(err)
		<-tick
	}
	after, seconds := b.usageOf(agent), time.Since(began).Seconds()
	share, rate := 100*(after.cpu-before.cpu).Seconds()/seconds, float64(traffic().Bytes)/1e6/seconds
	fmt.Printf("idle agent, 3,000 ended and a new job each second: %.1f%% of a core, target 2 %s; %.2f MB/s, target 0.5 %s; %.1f MiB resident before and %.1f after, target 25 %s\n",
		share, met(share <= 2), rate, met(rate <= 0.5), before.residentMiB, after.residentMiB, met(after.residentMiB <= 25))
}

func (b *bench) largeJob() {
	proxy, restore := b.throughProxy()
	defer restore()
	defer b.reset()
	b.node.GrowHistory("large", 300, 300_000)
	stock, ours := b.besideHistory("300 ended of a 300 kB job", proxy, true)
	fmt.Printf("target no slower than stock %s; no more memory %s\n", met(ours.took <= stock.took), met(ours.clientMiB <= stock.clientMiB))
}

func (b *bench) manyNames() {
	proxy, restore := b.throughProxy()
	defer restore()
	defer b.reset()
	for i := range 5 {
		b.other.RegisterNames(fmt.Sprint("names", i), 1000)
	}
	proxy.On("", lab.Delay(50*time.Millisecond))
	for _, way := range []string{byStock, byAgent, byCommand} {
		var runs costs
		for range heavyRounds {
			runs = append(runs, b.weigh(way, proxy, func() { time.Sleep(settle) }))
			b.setEligible(b.node, true)
		}
		fmt.Printf("empty node, 5,000 service names elsewhere, 50 ms a request, %s: %s\n", way, runs)
		if way == byAgent {
			fmt.Printf("target 2 s %s\n", met(runs.median().took <= 2*time.Second))
		}
	}
}

func (b *bench) manyLive() {
	proxy, restore := b.throughProxy()
	defer restore()
	for _, way := range []string{byStock, byAgent, byCommand} {
		var read []int64
		for _, size := range []int{3, 30} {
			quiet := func(job *nomad.Job) { job.TaskGroups[0].Tasks[0].LogConfig.Disabled = new(true) }
			var jobs []lab.Job
			for i := range size {
				jobs = append(jobs, lab.Job{Count: 10, Driver: lab.RawExec, Edit: quiet}, lab.Job{Type: lab.System, Priority: 1 + i, Driver: lab.RawExec, Edit: quiet})
			}
			b.place(false, jobs...)
			spent := b.weigh(way, proxy, func() { time.Sleep(settle) }, "-force")
			fmt.Printf("forced drain, %d live and %d system priorities, %s: %s; %d leftovers cleared\n", 10*size, size, way, costs{spent}, spent.stepsIn)
			read = append(read, spent.Bytes)
			b.reset()
		}
		growth := float64(read[1]) / float64(read[0])
		fmt.Printf("%s: %.1f times the bytes\n", way, growth)
		if way == byAgent {
			fmt.Printf("target 15 times %s\n", met(growth <= 15))
		}
	}
}
