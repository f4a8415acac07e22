package witnesses

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/dockerstop"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
	"github.com/drainhold/drainhold/witness"
	"github.com/drainhold/drainhold/witness/witnesstest"
)

func TestDockerWitnessKeepsTheContract(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NeedDocker: true}, func(l *lab.Lab) {
		run := func(name, allocID string) string {
			return l.Docker.RunContainer(name+allocID, map[string]string{lab.AllocLabel: allocID})
		}
		witnesstest.Run(l, witnesstest.Subject{
			Witness: dockerstop.New(dockerstop.Config{Endpoint: l.Docker.Host, AllocDir: l.Path("alloc")}),
			Leave: func() witness.Alloc {
				alloc := witness.Alloc{ID: inventAllocID(), Type: drain.Service, Tasks: []drain.Task{{Name: "web", Driver: "docker", KillTimeout: 5 * time.Second}}}
				run("web-", alloc.ID)
				run("nomad_init_", alloc.ID)
				return alloc
			},
			Bystander: func(alloc witness.Alloc) func() error {
				ids := []string{run("web-", inventAllocID()), l.Docker.RunContainer("unlabelled-"+alloc.ID, nil)}
				return func() error {
					for _, id := range ids {
						if c, err := l.Docker.API.InspectContainerWithOptions(docker.InspectContainerOptions{ID: id}); err != nil || !c.State.Running {
							return errors.Join(err, fmt.Errorf("container %s does not run", id))
						}
					}
					return nil
				}
			},
			Gone: func(alloc witness.Alloc) error {
				left, err := l.Docker.API.ListContainers(docker.ListContainersOptions{
					All: true, Filters: map[string][]string{"label": {lab.AllocLabel + "=" + alloc.ID}},
				})
				if len(left) > 0 {
					return fmt.Errorf("%d containers are left", len(left))
				}
				return err
			},
			Break: func() func() {
				socket := l.Docker.Host[len("unix://"):]
				l.Must(syscall.Rename(socket, socket+".away"))
				return func() { l.Must(syscall.Rename(socket+".away", socket)) }
			},
			Hang: func() func() { l.Docker.Freeze(); return l.Docker.Thaw },
		})
	})
}

// nomadBench has the witnesses that ask the first client's Nomad, through a proxy.
type nomadBench struct {
	*lab.Lab
	here, other *lab.Client
	proxy       *lab.Proxy
	node        *allocwatch.Node
}

func runNomadBench(t *testing.T, opts lab.Options, scenario func(nomadBench)) {
	lab.Run(t, opts, func(l *lab.Lab) {
		b := nomadBench{Lab: l, here: l.Clients[0], other: l.Clients[1], proxy: l.Clients[0].Proxy()}
		client := allocwatch.New(allocwatch.Config{Address: b.proxy.Addr})
		host, err := client.Identify(context.Background())
		l.Must(err)
		b.node = client.On(host)
		scenario(b)
	})
}

// subject has the hooks that these witnesses share, and leaves the two given allocations.
func (b nomadBench) subject(name string, left []*nomad.Allocation) witnesstest.Subject {
	all := b.node.Witnesses()
	return witnesstest.Subject{
		Witness: all[slices.IndexFunc(all, func(w witness.Witness) bool { return w.Source().Name == name })],
		Leave: func() witness.Alloc {
			view, err := b.node.Read(context.Background(), 0, false)
			b.Must(err)
			id := left[0].ID
			left = left[1:]
			return view.List.Allocs[slices.IndexFunc(view.List.Allocs, func(a drain.Alloc) bool { return a.ID == id })]
		},
		Break: func() func() { return b.proxy.On("", lab.Drop) },
		Hang:  func() func() { return b.proxy.On("", lab.Delay(time.Hour)) },
	}
}

func TestRegistryWitnessKeepsTheContract(t *testing.T) {
	runNomadBench(t, lab.Options{NoDocker: true}, func(b nomadBench) {
		web := func(name, namespace string) lab.Job {
			return lab.Job{Name: name, Namespace: namespace, Register: lab.InNomad, Edit: func(job *nomad.Job) { job.TaskGroups[0].Services[0].Name = "web" }}
		}
		subject := b.subject("registry", b.here.Place(web("first", ""), web("second", "team")))
		subject.Bystander = func(witness.Alloc) func() error {
			b.other.Place(web("third", ""))
			return func() error {
				if !slices.Contains(registeredNodes(b.Lab, "web"), b.other.ID) {
					return errors.New("another node's registration is gone")
				}
				return nil
			}
		}
		subject.Gone = func(witness.Alloc) error {
			if slices.Contains(registeredNodes(b.Lab, "web"), b.here.ID) {
				return errors.New("it is still registered")
			}
			return nil
		}
		witnesstest.Run(b, subject)
	})
}

// A replacement fetches the disk, and then starts, only once the old task has ended.
func TestHandOverWitnessesKeepTheContract(t *testing.T) {
	runNomadBench(t, lab.Options{NoDocker: true, ClientHCL: patientClients}, func(b nomadBench) {
		var jobs []lab.Job
		for i := range 5 {
			jobs = append(jobs, lab.Job{Name: fmt.Sprint("cache", i), Tasks: stubborn, Edit: migrateDisk})
		}
		ours, theirs := b.here.Place(jobs[:4]...), b.other.Place(jobs[4])[0]
		replace := func(alloc *nomad.Allocation) {
			_, err := b.Nomad.Allocations().Stop(alloc, nil)
			b.Must(err)
			replacementOf(b.Lab, alloc.ID)
			b.Eventually("the stop to begin", func() bool { return len(b.Events().Alloc(alloc.ID).Kind(lab.Signalled)) > 0 })
		}
		setEligible(b.Lab, b.here, false)
		for _, alloc := range ours {
			replace(alloc)
		}
		for i, name := range []string{"disk", "replacements"} {
			subject := b.subject(name, ours[2*i:])
			subject.Empty = func() witness.Alloc { return witness.Alloc{ID: inventAllocID()} }
			subject.Bystander = func(witness.Alloc) func() error {
				if i == 0 {
					replace(theirs)
				}
				return func() error {
					if len(taskPIDs(theirs.ID)) != 1 {
						return errors.New("another node's task has ended")
					}
					return nil
				}
			}
			subject.End = func(alloc witness.Alloc) { signalTask(b.Lab, alloc.ID, syscall.SIGKILL) }
			subject.Gone = func(alloc witness.Alloc) error {
				next := b.Alloc(alloc.Next)
				if task := next.TaskStates["task"]; task == nil || !slices.ContainsFunc(task.Events, func(e *nomad.TaskEvent) bool { return e.Type == nomad.TaskSetup }) {
					return errors.New("the replacement still waits for the disk")
				}
				if status := next.DeploymentStatus; name == "replacements" && (status == nil || status.Healthy == nil || !*status.Healthy) {
					return errors.New("the replacement is not healthy")
				}
				return nil
			}
			witnesstest.Run(b, subject)
		}
	})
}

// mendedOnClear keeps Nomad from releasing a claim before the witness asks it to.
type mendedOnClear struct {
	witness.Witness
	mend func()
}

func (m mendedOnClear) Clear(ctx context.Context, alloc witness.Alloc, leftover witness.Leftover) error {
	m.mend()
	return m.Witness.Clear(ctx, alloc, leftover)
}

func TestCSIWitnessKeepsTheContract(t *testing.T) {
	runNomadBench(t, lab.Options{NeedDocker: true}, func(b nomadBench) {
		plugin := labcsi.Start(b.Lab, labcsi.Options{})
		plugin.Register("first", "second", "third")
		ours := b.here.Place(labcsi.Claim(lab.Job{Name: "first"}, "first"), labcsi.Claim(lab.Job{Name: "second"}, "second"))
		plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{Fail: true})
		stopJob(b.Lab, "first")
		stopJob(b.Lab, "second")
		b.Eventually("both claims to stick", func() bool {
			failed := plugin.Log().Of(labcsi.ControllerUnpublish, labcsi.Failed)
			return len(failed.Volume("first")) > 0 && len(failed.Volume("second")) > 0
		})

		subject := b.subject("csi", ours)
		subject.Witness = mendedOnClear{subject.Witness, func() {
			plugin.SetFault(labcsi.ControllerUnpublish, labcsi.Fault{Fail: true, Spare: "first"})
		}}
		subject.Bystander = func(witness.Alloc) func() error {
			theirs := b.other.Place(labcsi.Claim(lab.Job{Name: "third"}, "third"))[0]
			return func() error {
				if len(plugin.Claims("third")) != 1 || len(plugin.Targets(theirs.ID)) == 0 {
					return errors.New("another node's volume is released")
				}
				return nil
			}
		}
		subject.Gone = func(witness.Alloc) error {
			if claims := plugin.Claims("first"); len(claims) > 0 {
				return fmt.Errorf("the volume is claimed by %q", claims)
			}
			return nil
		}
		witnesstest.Run(b, subject)

		// A detached volume is of use again.
		b.other.Place(labcsi.Claim(lab.Job{Name: "heir"}, "first"))
	})
}
