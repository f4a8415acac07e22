package faults

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
	"github.com/drainhold/drainhold/e2e/internal/observer"
)

const (
	stopTakes      = 1500 * time.Millisecond
	foreignService = "foreign"
)

// rig is a cluster that serves one fault after another. The neighbour stays
// ineligible, so the node's jobs come back to it after each resume.
type rig struct {
	*lab.Lab
	node, neighbour *lab.Client
	observer        observer.Observer
	webhook         *observer.Webhook
	agent           *lab.Process
	jobs            []lab.Job
	// unlabelled is a container that Nomad knows nothing of.
	unlabelled string
	// csi is started for the first fault in the plugins' stage.
	csi *labcsi.Plugin

	gate     atomic.Pointer[gate]
	apiFault atomic.Pointer[apiFault]
}

// gate holds drainhold's requests to Nomad from the moment that its agent logs
// a stage, which it does before it acts, until the fault is in place.
type gate struct {
	reached func() bool
	open    chan struct{}
}

type apiFault struct {
	pattern *regexp.Regexp
	fault   lab.Fault
}

func quickRestarts(job *nomad.Job) {
	job.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{
		Attempts: new(100), Interval: new(time.Hour), Delay: new(time.Second), Mode: new("delay"),
	}
}

// newRig keeps the neighbour out of Docker if that is to die: Nomad would fail its task for good.
func newRig(l *lab.Lab, dockerDies bool) *rig {
	r := &rig{Lab: l, node: l.Clients[0], neighbour: l.Clients[1], webhook: observer.NewWebhook(l, "127.0.0.1")}
	r.observer = observer.Observer{Lab: l, Node: r.node, Foreign: []string{foreignService}}

	driver := lab.DockerDriver
	if dockerDies {
		driver = lab.RawExec
	}
	r.neighbour.Place(
		lab.Job{Name: "bystander-consul", Register: lab.InConsul, Driver: driver},
		lab.Job{Name: "bystander-native", Register: lab.InNomad, Driver: lab.RawExec})
	_, err := l.Nomad.Nodes().ToggleEligibility(r.neighbour.ID, false, nil)
	l.Must(err)
	r.unlabelled = l.Docker.RunContainer("unlabelled", nil)
	l.Must(r.node.Consul.API.Agent().ServiceRegister(&consul.AgentServiceRegistration{Name: foreignService}))

	slow := []lab.Task{{StopTakes: stopTakes}}
	r.place(
		lab.Job{Name: "web", Register: lab.InConsul, Tasks: slow, Edit: quickRestarts},
		lab.Job{Name: "api", Register: lab.InNomad, Tasks: slow, Driver: lab.RawExec},
		lab.Job{Name: "logs", Type: lab.System, Register: lab.InConsul, Tasks: slow, Edit: quickRestarts})

	r.node.Proxy().On("", r.intercept)
	r.node.Configure(r.webhook.HCL())
	r.agent = r.node.StartDrainhold("agent")
	r.agent.WaitLine("is in service")
	return r
}

func (r *rig) intercept(w http.ResponseWriter, request *http.Request, next http.Handler) {
	if g := r.gate.Load(); g != nil && g.reached() {
		<-g.open
	}
	if f := r.apiFault.Load(); f != nil && f.pattern.MatchString(request.Method+" "+request.URL.Path) {
		f.fault(w, request, next)
		return
	}
	next.ServeHTTP(w, request)
}

func (r *rig) place(jobs ...lab.Job) {
	r.node.Place(jobs...)
	r.jobs = append(r.jobs, jobs...)
}

func (r *rig) startCSI() {
	r.csi = labcsi.Start(r.Lab, labcsi.Options{Controller: lab.System, ControllerOn: r.node.Node})
	r.csi.Register("data")
	r.jobs = append(r.jobs, lab.Job{Name: labcsi.NodeJob}, lab.Job{Name: labcsi.ControllerJob})
	r.place(labcsi.Claim(lab.Job{Name: "db", Edit: quickRestarts}, "data"))
}

// refill returns the node to service, and returns its allocations once all run.
func (r *rig) refill() (ids []string) {
	r.Helper()
	r.node.WaitReady()
	r.node.Drainhold("resume").WantExit(0)
	nudged := time.Now()
	r.Retry("the jobs to run", func() error {
		ids = nil
		nudge := time.Since(nudged) > 2*time.Second
		live := r.node.LiveAllocs()
		var missing []error
		for _, job := range r.jobs {
			i := slices.IndexFunc(live, func(a *nomad.Allocation) bool { return a.JobID == job.Name && !a.ServerTerminalStatus() })
			if i >= 0 && r.runs(live[i]) {
				ids = append(ids, live[i].ID)
				continue
			}
			missing = append(missing, fmt.Errorf("%s does not run", job.Name))
			// A plugin's return does not wake the evaluation that waits for its volume.
			if i < 0 && nudge {
				_, _, err := r.Leader().API.Jobs().EvaluateWithOpts(job.Name, nomad.EvalOptions{ForceReschedule: true}, nil)
				missing, nudged = append(missing, err), time.Now()
			}
		}
		return errors.Join(missing...)
	})
	container, err := r.Docker.API.InspectContainerWithOptions(docker.InspectContainerOptions{ID: r.unlabelled})
	r.Must(err)
	if !container.State.Running {
		r.Must(r.Docker.API.StartContainer(r.unlabelled, nil))
	}
	return ids
}

func (r *rig) runs(alloc *nomad.Allocation) bool {
	events := r.Events().Alloc(alloc.ID)
	return alloc.ClientStatus == nomad.AllocClientStatusRunning &&
		(strings.HasPrefix(alloc.JobID, "csi-") || len(events) > 0 && events[len(events)-1].Kind == lab.Started)
}

// touched lists what has happened to the bystanders since a moment.
func (r *rig) touched(since time.Time, containersDied bool) (found []string) {
	r.Helper()
	for _, event := range r.Events().Node(r.neighbour.Name) {
		if event.Time.After(since) {
			found = append(found, fmt.Sprintf("%s %s", event.Job, event.Kind))
		}
	}
	for _, alloc := range r.neighbour.Allocs() {
		if alloc.ServerTerminalStatus() || alloc.DesiredTransition.ShouldMigrate() {
			found = append(found, alloc.Name+" was told to stop")
		}
	}
	if container, err := r.Docker.API.InspectContainerWithOptions(docker.InspectContainerOptions{ID: r.unlabelled}); err != nil || (!container.State.Running && !containersDied) {
		found = append(found, "the unlabelled container was stopped")
	}
	services, err := r.node.Consul.API.Agent().Services()
	r.Must(err)
	if services[foreignService] == nil {
		found = append(found, "the foreign service was deregistered")
	}
	entries, _, err := r.Leader().API.Services().Get("bystander-native", nil)
	r.Must(err)
	if len(entries) != 1 {
		found = append(found, "the neighbour's native service was deregistered")
	}
	listed, _, err := r.Consul.Catalog().Service("bystander-consul", "", nil)
	r.Must(err)
	if len(listed) != 1 {
		found = append(found, "the neighbour's Consul service was deregistered")
	}
	return found
}
