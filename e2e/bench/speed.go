package main

import (
	"fmt"
	"slices"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

const (
	rounds = 5
	// latencyRounds makes the 95th percentile the third worst run.
	latencyRounds = 40
)

func (b *bench) stock(flags ...string) lab.Result {
	return b.node.NomadCLI(append([]string{"node", "drain", "-self", "-enable", "-yes"}, flags...)...).Wait().WantExit(0)
}

// ours checks the verdict too: a fast false one would be worth nothing.
func (b *bench) ours(flags ...string) lab.Result {
	result := b.node.Drainhold(append([]string{"drain"}, flags...)...).WantExit(0)
	b.node.WantVacated()
	return result
}

// inTurn runs the two commands alternately on the same jobs.
func (b *bench) inTurn(runs int, place func(), flags ...string) (stock, ours samples) {
	for range runs {
		place()
		stock = append(stock, b.stock(flags...).Took())
		b.reset()
		place()
		ours = append(ours, b.ours(flags...).Took())
		b.reset()
	}
	return stock, ours
}

// forced places no replacements: on a real cluster they start on other hosts,
// and here they would compete for the same cores and the same Docker.
func (b *bench) forced() {
	agent := b.startAgent()
	defer agent.Stop()
	for _, c := range []struct {
		count  int
		target float64
	}{{3, 0.5}, {20, 0.5}} {
		stock, ours := b.inTurn(rounds, func() { b.place(false, lab.Job{Count: c.count}) }, "-force")
		var floor samples
		for range rounds {
			floor = append(floor, b.dockerAlone(c.count))
		}
		fmt.Printf("%d containers: stock %s, drainhold %s, Docker alone %s; ratio %.2f, target %.2f %s\n",
			c.count, stock, ours, floor, ratio(ours, stock), c.target, met(ratio(ours, stock) <= c.target))
		b.profile(agent, c.count)
	}
}

func (b *bench) dockerAlone(count int) time.Duration {
	var ids []string
	for i := range count {
		ids = append(ids, b.Docker.RunContainer(fmt.Sprint("floor", i), nil))
	}
	time.Sleep(settle)
	began := time.Now()
	var stops errgroup.Group
	for _, id := range ids {
		stops.Go(func() error {
			if err := b.node.Docker.StopContainer(id, 5); err != nil {
				return err
			}
			return b.node.Docker.RemoveContainer(docker.RemoveContainerOptions{ID: id})
		})
	}
	b.Must(stops.Wait())
	return time.Since(began)
}

func (b *bench) paced() {
	defer b.startAgent().Stop()
	stock, ours := b.inTurn(3, func() {
		b.place(true, lab.Job{Count: 6, MaxParallel: 2, MinHealthy: time.Second}, lab.Job{Type: lab.System})
	}, "-deadline", "2m")
	fmt.Printf("6 instances, two at a time, and a system job: stock %s, drainhold %s; ratio %.2f, target 1.02 %s\n",
		stock, ours, ratio(ours, stock), met(ratio(ours, stock) <= 1.02))
}

func (b *bench) openOnEmpty() {
	defer b.startAgent().Stop()
	afterEnd := func(run func(...string) lab.Result) time.Duration {
		b.place(true, lab.Job{Type: lab.SysBatch, Tasks: []lab.Task{{FinishAfter: 4 * time.Second}}})
		result := run("-deadline", "10s")
		exits := b.Events().Kind(lab.Exited)
		defer b.reset()
		return result.Ended.Sub(exits[len(exits)-1].Time)
	}
	stock := afterEnd(b.stock)
	var ours samples
	for range rounds {
		ours = append(ours, afterEnd(b.ours))
	}
	fmt.Printf("from a sysbatch task's end to the command's exit, with a 10 s deadline: stock %.2f s (one run), drainhold %s; target 1 s %s\n",
		stock.Seconds(), ours, met(slices.Max(ours) <= time.Second))
}

// verdictLatency takes the servers' record of the final status as the last fact.
// By then Nomad has removed the container.
func (b *bench) verdictLatency() {
	defer b.startAgent().Stop()
	var latencies samples
	for i := range latencyRounds {
		b.jobs++
		job := lab.Job{Name: fmt.Sprint("job", b.jobs)}
		flags := []string{"-force"}
		if i%2 == 1 {
			job.Type, flags = lab.System, nil
		}
		alloc := b.node.Place(job)[0]
		b.setEligible(b.other, false)
		result := b.ours(flags...)
		latencies = append(latencies, result.Ended.Sub(time.Unix(0, b.Alloc(alloc.ID).ModifyTime)))
		b.reset()
	}
	worst := latencies.percentile(95)
	fmt.Printf("from the servers' final status to the command's exit, %d runs: median %d ms, 95th percentile %d ms; target 150 ms %s\n",
		latencyRounds, latencies.median().Milliseconds(), worst.Milliseconds(), met(worst <= 150*time.Millisecond))
}
