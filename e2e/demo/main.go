// Demo drains a node of a throwaway Nomad cluster with the real drainhold.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var jobs = []lab.Job{
	{Name: "web", Namespace: "shop", Count: 2, Register: lab.InNomad, ShutdownDelay: time.Second, Tasks: []lab.Task{{StopTakes: time.Second}}},
	{Name: "web", Namespace: "blog", Register: lab.InNomad, ShutdownDelay: time.Second, Edit: lab.Surging, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}},
	{Name: "report", Namespace: "billing", Type: lab.Batch, Tasks: []lab.Task{{FinishAfter: 12 * time.Second}}},
	{Name: "log-shipper", Namespace: "platform", Type: lab.System, Tasks: []lab.Task{{StopTakes: 2 * time.Second}}},
}

var blog = &nomad.QueryOptions{Namespace: "blog"}

func main() {
	if lab.Outermost() {
		fmt.Println("Starting a throwaway Nomad cluster: one server and two clients.")
	}
	lab.Main(lab.Options{DockerIfPossible: true}, demo)
}

func demo(l *lab.Lab) {
	node := l.Clients[0]
	heading("Building drainhold")
	l.Build("cmd/drainhold")

	tasks := "raw_exec tasks, because Docker cannot be started here"
	if l.Docker != nil {
		tasks = "containers"
	}
	heading("Running jobs on %s with Nomad %s, as %s", node.Name, l.NomadVersion, tasks)
	node.Place(jobs...)
	showAllocs(l)

	l.Eventually("the blog's deployment", func() bool {
		deployment, _, err := l.Nomad.Jobs().LatestDeployment("web", blog)
		return err == nil && deployment != nil && deployment.Status == nomad.DeploymentStatusSuccessful
	})
	fmt.Println("\nblog/web has one instance, and meta { drainhold_surge = \"true\" }. A client keeps calling it.")
	caller := l.Call(blog.Namespace, "web")

	heading("$ drainhold drain -deadline 30s")
	drain := node.StartDrainhold("drain", "-deadline", "30s")
	result := drain.Follow(os.Stdout)
	fmt.Printf("(exit status %d after %.1fs)\n", result.ExitCode, result.Took().Seconds())

	// Read at once: what is true now was true at the verdict.
	live, containers := node.LiveAllocs(), node.Containers()
	l.Eventually("the blog's extra instance to end", func() bool {
		summary, _, err := l.Nomad.Jobs().Summary("web", blog)
		return err == nil && summary.Summary["group"].Running == 1
	})
	heading("What Nomad says")
	fmt.Printf("%s is %s, with %d live allocations.\n\n", node.Name, node.Info().SchedulingEligibility, len(live))
	showAllocs(l)
	if l.Docker != nil {
		heading("What Docker says")
		fmt.Printf("%s has %d containers left; %s has %d.\n", node.Name, len(containers), l.Clients[1].Name, len(l.Clients[1].Containers()))
	}
	if result.ExitCode != 0 || len(live) > 0 || len(containers) > 0 {
		l.Fatalf("\n%s is not clear.", node.Name)
	}
	showCalls(l, caller.End())
	heading("Removing the cluster")
}

func showCalls(l *lab.Lab, calls lab.Calls) {
	job, _, err := l.Nomad.Jobs().Info("web", blog)
	l.Must(err)
	count := *job.TaskGroups[0].Count
	heading("What the client of blog/web says")
	fmt.Printf("%d of its %d calls found no live instance. The job's count is %d.\n", calls.Missed, calls.Rounds, count)
	if calls.Missed > 0 || count != 1 {
		l.Fatalf("\nblog/web did not move as it should.")
	}
}

func heading(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func showAllocs(l *lab.Lab) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tNAMESPACE\tJOB\tTYPE\tALLOCATION\tSTATUS")
	for _, client := range l.Clients {
		allocs := client.Allocs()
		slices.SortFunc(allocs, func(a, b *nomad.Allocation) int {
			return strings.Compare(a.Namespace+"/"+a.Name, b.Namespace+"/"+b.Name)
		})
		for _, alloc := range allocs {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.8s\t%s\n", client.Name, alloc.Namespace, alloc.JobID, *alloc.Job.Type, alloc.ID, alloc.ClientStatus)
		}
	}
	l.Must(table.Flush())
}
