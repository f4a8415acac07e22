package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// systemJobsWait is how long system jobs get to come back.
const systemJobsWait = 2 * time.Minute

func jobOf(row drain.Row) drain.Ref {
	return drain.Ref{Namespace: row.Namespace, Job: row.Job, Group: row.Group}
}

func runningSystemJobs(rows []drain.Row) []drain.Ref {
	var jobs []drain.Ref
	for _, row := range rows {
		if job := jobOf(row); row.Type == drain.System && row.Status == drain.Running && !row.Stopping && !slices.Contains(jobs, job) {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// confirmSystemJobs says whether the system jobs that the drain stopped are back.
func (a *Agent) confirmSystemJobs(l *link, jobs []drain.Ref) {
	if len(jobs) == 0 {
		return
	}
	missing := func() []drain.Ref {
		rows := a.cached.Load().status.Rows
		return slices.DeleteFunc(slices.Clone(jobs), func(job drain.Ref) bool {
			return slices.ContainsFunc(rows, func(row drain.Row) bool { return jobOf(row) == job && row.Status == drain.Running && !row.Stopping })
		})
	}
	ctx, cancel := context.WithTimeout(a.ctx, systemJobsWait)
	defer cancel()
	drainedAgain := func() bool { _, running := a.cachedDrain(); return running }
	_ = a.await(ctx, func() bool { return drainedAgain() || len(missing()) == 0 })
	if a.ctx.Err() != nil || drainedAgain() {
		return
	}
	var names []string
	for _, job := range missing() {
		askCtx, cancel := context.WithTimeout(a.ctx, reachTimeout)
		group, _ := l.Node.Inquire(askCtx, drain.Alloc{Namespace: job.Namespace, Job: job.Job, Group: job.Group})
		cancel()
		if !group.Stopped {
			names = append(names, job.Namespace+"/"+job.Job+"."+job.Group)
		}
	}
	if len(names) == 0 {
		a.emit(notice("system_jobs_back", "the node's system jobs are running again"))
		return
	}
	a.emit(warning("system_jobs_missing", fmt.Sprintf("system jobs have not come back in %s: %s; see `nomad job status`", systemJobsWait, strings.Join(names, ", "))))
}
