package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/journal"
	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	// idleWarmUp outlasts the first publication of the node's metadata.
	idleWarmUp = 20 * time.Second
	// idleWindow spans the slowest of the agent's periodic work.
	idleWindow  = 5 * time.Minute
	totalCycles = 500
)

// throughProxy counts drainhold's requests until the returned function is called.
func (b *bench) throughProxy() (*lab.Proxy, func()) {
	env := slices.Clone(b.node.Env)
	return b.node.Proxy(), func() { b.node.Env = env }
}

func (b *bench) idle() {
	proxy, restore := b.throughProxy()
	defer restore()
	defer b.reset()
	b.place(true, lab.Job{Count: 24, Register: lab.InNomad}, lab.Job{Count: 6, Driver: lab.RawExec})
	agent := b.startAgent()
	defer agent.Stop()
	stateFiles := func() string {
		files, err := filepath.Glob(filepath.Join(b.node.StateDir, "*"))
		b.Must(err)
		return textfile.Stamp(append(files, b.node.StateDir)...)
	}

	time.Sleep(idleWarmUp)
	before, requests, files, logged := b.usageOf(agent), len(proxy.Requests("")), stateFiles(), agent.Stderr()
	all, lists := proxy.Meter(""), proxy.Meter(`/v1/node/.*/allocations$`)
	time.Sleep(idleWindow)
	after := b.usageOf(agent)
	share := 100 * (after.cpu - before.cpu).Seconds() / idleWindow.Seconds()
	rate := float64(len(proxy.Requests(""))-requests) / idleWindow.Minutes()
	wrote := stateFiles() != files || agent.Stderr() != logged
	fmt.Printf("beside 30 allocations for %s: %.1f MiB resident, target 25 %s; %.3f%% of a core, target 0.2 %s; %.1f requests a minute, target 6 %s; wrote to its state or log: %v\n",
		idleWindow, after.residentMiB, met(after.residentMiB <= 25), share, met(share <= 0.2), rate, met(rate <= 6), wrote)
	// The window is too short for the list, which an idle agent reads at this rate whatever its size.
	const listRate = 150
	fleet := 5000 * (float64(all().Bytes-lists().Bytes)/idleWindow.Seconds() + listRate) / 1e6
	fmt.Printf("5,000 such agents, if the leader answered everything: %.2f MB/s, target 2 %s; in the window one read %d bytes, %d of them the list\n",
		fleet, met(fleet <= 2), all().Bytes, lists().Bytes)
}

// weighDrain runs one forced drain through a new agent, and prints what that cost.
func (b *bench) weighDrain(label string, count int, requests func() int) usage {
	agent := b.startAgent()
	defer agent.Stop()
	before, sent := b.usageOf(agent), requests()
	result := b.node.Drainhold("drain", "-force").WantExit(0)
	after := b.usageOf(agent)
	fmt.Printf("%s, %d allocations: %.2f s, %.2f s of CPU, %.1f MiB at the peak, %d requests\n",
		label, count, result.Took().Seconds(), (after.cpu - before.cpu).Seconds(), after.peakMiB, requests()-sent)
	return after
}

func (b *bench) scale() {
	proxy, restore := b.throughProxy()
	defer restore()
	sent := func() int { return len(proxy.Requests("")) }
	for _, count := range []int{10, 100} {
		b.place(false, lab.Job{Count: count, Driver: lab.RawExec, Register: lab.InNomad})
		b.weighDrain("real", count, sent)
		b.node.WantVacated()
		b.reset()
	}

	defer b.reset()
	b.place(true, lab.Job{Count: 6, MaxParallel: 1, MinHealthy: 5 * time.Second, Register: lab.InNomad}, lab.Job{Type: lab.System})
	defer b.startAgent().Stop()
	before := sent()
	took := b.ours("-deadline", "5m").Took()
	fmt.Printf("a paced drain of 7 allocations: %d requests in %.0f s\n", sent()-before, took.Seconds())
}

func (b *bench) cycles() {
	defer b.reset()
	// Finished work gives each drain something to confirm, without a task to start in every cycle.
	b.place(true, lab.Job{Type: lab.Batch, Count: 5, Tasks: []lab.Task{{FinishAfter: time.Second}}})
	agent := b.startAgent()
	defer agent.Stop()
	for cycle := 1; cycle <= totalCycles; cycle++ {
		// A long message fills the journal's records as large drains would.
		b.node.Drainhold("drain", "-m", strings.Repeat("x", 1000)).WantExit(0)
		b.node.Drainhold("resume").WantExit(0)
		if cycle%100 != 0 {
			continue
		}
		time.Sleep(settle)
		now := b.usageOf(agent)
		file, err := os.Stat(filepath.Join(b.node.StateDir, "journal.db"))
		b.Must(err)
		fmt.Printf("after %d cycles: %.1f MiB resident, %s goroutines, %d descriptors, journal %.1f MiB (its events are bounded at %d MiB)\n",
			cycle, now.residentMiB, b.metric("drainhold_goroutines"), now.descriptors, float64(file.Size())/(1<<20), journal.MaxEventBytes>>20)
	}
}

func (b *bench) metric(name string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + b.node.HTTPAddr + "/metrics")
	b.Must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	b.Must(err)
	_, rest, found := strings.Cut(string(page), "\n"+name+" ")
	if !found {
		b.Fatalf("there is no metric %s", name)
	}
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
