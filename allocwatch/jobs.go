package allocwatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

func jobPath(job, tail string) string { return "/v1/job/" + segment(job) + tail }

func needJob(namespace string) need { return needIn(namespace, "read a job", "read-job") }

// listOfJob reads a job's "/allocations" or "/evaluations". Where no path can
// name the job, it filters those of the whole namespace.
func listOfJob[T any](ctx context.Context, c *Client, namespace, id, kind string) ([]T, error) {
	options := api.QueryOptions{Namespace: namespace}
	var list []T
	// A system job has an allocation on every node of the cluster.
	take := func(entry *T) error { list = append(list, *entry); return nil }
	_, err := getEach(ctx, c, needJob(namespace), jobPath(id, kind), options, take)
	if misrouted(err) {
		options.Filter = "JobID == " + literal(id)
		_, err = getEach(ctx, c, needJob(namespace), "/v1"+kind, options, take)
	}
	if err != nil {
		return nil, err
	}
	return list, nil
}

func getJob[T any](ctx context.Context, c *Client, namespace, id string) (job T, err error) {
	options := api.QueryOptions{Namespace: namespace}
	if !strings.Contains(id, "/") {
		job, _, err = get[T](ctx, c, needJob(namespace), jobPath(id, ""), options)
		return job, err
	}
	// Nomad routes by a path's end, which must therefore not be the ID's.
	history, _, err := get[struct{ Versions []T }](ctx, c, needJob(namespace), jobPath(id, "/versions"), options)
	if len(history.Versions) > 0 {
		job = history.Versions[0]
	}
	return job, err
}

// readJob gives a purged job as a stopped one.
func (n *Node) readJob(ctx context.Context, namespace, id string) (wireJob, error) {
	job, err := getJob[wireJob](ctx, n.client, namespace, id)
	switch {
	case misrouted(err):
		return n.inferJob(ctx, namespace, id)
	case n.reallyAbsent(ctx, err):
		return wireJob{Stop: true}, nil
	case err == nil && job.Type == "":
		return wireJob{}, errNoAnswer
	}
	return job, err
}

// inferJob reads a job that no path can name from its evaluations and its newest
// allocation. The list of jobs has no groups, and needs another capability.
func (n *Node) inferJob(ctx context.Context, namespace, id string) (wireJob, error) {
	type record struct {
		ID, TriggeredBy string
		CreateIndex     uint64
	}
	byAge := func(a, b record) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }
	evals, err := listOfJob[record](ctx, n.client, namespace, id, "/evaluations")
	if err != nil {
		return wireJob{}, err
	}
	allocs, err := listOfJob[record](ctx, n.client, namespace, id, "/allocations")
	if err != nil {
		return wireJob{}, err
	}
	const started, stopped = "job-register", "job-deregister"
	orders := slices.DeleteFunc(slices.Clone(evals), func(e record) bool { return e.TriggeredBy != started && e.TriggeredBy != stopped })
	switch {
	case len(evals)+len(allocs) == 0, len(orders) > 0 && slices.MaxFunc(orders, byAge).TriggeredBy == stopped:
		return wireJob{Stop: true}, nil
	case len(allocs) == 0:
		return wireJob{}, fmt.Errorf("job %q has no allocation to read it from, and this version of Nomad cannot take its ID in a path", id)
	}
	newest, err := n.readAlloc(ctx, namespace, slices.MaxFunc(allocs, byAge).ID)
	return newest.Job, err
}
