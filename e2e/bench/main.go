// Bench measures drainhold beside `nomad node drain` on a throwaway cluster.
// Its arguments name the parts to run; without any it runs them all.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

type part struct {
	name string
	run  func(*bench)
}

var parts = []part{
	{"forced", (*bench).forced}, {"paced", (*bench).paced}, {"open", (*bench).openOnEmpty}, {"verdict", (*bench).verdictLatency},
	{"idle", (*bench).idle}, {"scale", (*bench).scale}, {"replay", (*bench).replayed}, {"cycles", (*bench).cycles},
	{"names", (*bench).manyNames}, {"live", (*bench).manyLive}, {"largejob", (*bench).largeJob}, {"history", (*bench).history},
}

// bench is the cluster, and the node that is drained.
type bench struct {
	*lab.Lab
	node, other *lab.Client
	// jobs counts the jobs so far, so that each has a name of its own.
	jobs int
}

func main() {
	wanted := os.Args[1:]
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			fmt.Fprintf(os.Stderr, "there is no benchmark %q; choose from %s\n", name, strings.Join(names, ", "))
			os.Exit(2)
		}
	}
	lab.Main(lab.Options{NeedDocker: true, Timeout: 2 * time.Hour}, func(l *lab.Lab) {
		b := &bench{Lab: l, node: l.Clients[0], other: l.Clients[1]}
		l.Build("cmd/drainhold")
		fmt.Printf("Nomad %s. Times are median (least to most).\n", l.NomadVersion)
		for _, p := range parts {
			if len(wanted) == 0 || slices.Contains(wanted, p.name) {
				fmt.Printf("\n== %s\n", p.name)
				remove := b.newJournal()
				p.run(b)
				remove()
			}
		}
	})
}

// samples are the results of one measurement's runs.
type samples []time.Duration

// percentile uses the nearest rank.
func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[max((len(s)*p+99)/100-1, 0)]
}

func (s samples) median() time.Duration { return s.percentile(50) }

func (s samples) String() string {
	return fmt.Sprintf("%.2f s (%.2f to %.2f)", s.median().Seconds(), slices.Min(s).Seconds(), slices.Max(s).Seconds())
}

func ratio(a, b samples) float64 { return a.median().Seconds() / b.median().Seconds() }

func met(ok bool) string {
	if ok {
		return "met"
	}
	return "MISSED"
}
