package witnesses

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
	"github.com/drainhold/drainhold/witness"
)

// awkwardNames gives the names that are known to be misrouted, and then seeded ones.
func awkwardNames(seed uint64, more int, names ...string) []string {
	parts := []string{"/", "/", "//", ".", "..", "%", "%2F", "?", "#", `"`, "`", `\`, "&", "+", ";", "é", "*", "[0]", "x", "/summary", "/versions", "/detach"}
	random := rand.New(rand.NewPCG(seed, seed))
	for want := len(names) + more; len(names) < want; {
		name := ""
		for range 1 + random.IntN(4) {
			name += parts[random.IntN(len(parts))]
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// nodeBench is the adapter for a client, without the rules above it.
type nodeBench struct {
	*lab.Lab
	node *allocwatch.Node
	host allocwatch.Host
}

func newNodeBench(l *lab.Lab, token string) nodeBench {
	l.Helper()
	client := allocwatch.New(allocwatch.Config{Address: l.Clients[0].Addr, Token: token})
	host, err := client.Identify(context.Background())
	l.Must(err)
	return nodeBench{l, client.On(host), host}
}

func (b nodeBench) witness(name string) witness.Witness {
	all := b.node.Witnesses()
	return all[slices.IndexFunc(all, func(w witness.Witness) bool { return w.Source().Name == name })]
}

// running waits for each job to have a running allocation.
func (b nodeBench) running(jobs []string) (allocs []drain.Alloc) {
	b.Helper()
	b.Eventually("the jobs to run", func() bool {
		view, err := b.node.Read(context.Background(), 1, false)
		b.Must(err)
		allocs = slices.DeleteFunc(view.List.Allocs, func(a drain.Alloc) bool {
			return a.Status != nomad.AllocClientStatusRunning || !slices.Contains(jobs, a.Job)
		})
		return len(allocs) == len(jobs)
	})
	return allocs
}

func (b nodeBench) leftovers(w witness.Witness, alloc drain.Alloc) []drain.Leftover {
	b.Helper()
	found, err := askWitness(w, alloc)
	if err != nil || len(found.Doubts) > 0 {
		b.Errorf("%s on job %q with volumes %q gave %v, %v", w.Source().Name, alloc.Job, alloc.Volumes, found.Doubts, err)
	}
	return found.Leftovers
}

func onEachNomad(t *testing.T, opts lab.Options, scenario func(*lab.Lab)) {
	for _, version := range lab.Matrix([]string{"1.11.3"}, "1.3.14") {
		t.Run(version, func(t *testing.T) {
			opts := opts
			opts.Nomad, opts.Clients = version, 1
			lab.Run(t, opts, scenario)
		})
	}
}

func TestAnyNameOfAJobGroupOrServiceWorks(t *testing.T) {
	onEachNomad(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		ctx, b := context.Background(), newNodeBench(l, "")
		names := awkwardNames(1, 8, "x", "x/allocations", "x/summary", "a//b", "..", "a/", "/a", "a%2Fb?c#d")
		for _, name := range names {
			job := l.Spec(lab.Job{Name: "named", Register: lab.InNomad, Tasks: brisk})
			job.ID, job.Name, job.TaskGroups[0].Name = &name, &name, &name
			job.TaskGroups[0].Services[0].Name = "${NOMAD_JOB_NAME}"
			_, _, err := l.Nomad.Jobs().Register(job, nil)
			l.Must(err)
		}
		allocs, registry := b.running(names), b.witness("registry")
		census, err := registry.List(ctx, drain.Query{Census: true})
		if err != nil {
			l.Errorf("the census failed: %v", err)
		}
		for _, alloc := range allocs {
			if group, err := b.node.Inquire(ctx, alloc); err != nil || group.Stopped || len(group.Members) != 1 || group.Members[0].ID != alloc.ID {
				l.Errorf("the group of %q is %+v, %v", alloc.Job, group, err)
			}
			err := b.node.Evaluate(ctx, alloc.Ref())
			if err != nil && (l.NomadAtLeast("1.11") || !strings.Contains(err.Error(), "cannot take")) {
				l.Errorf("the evaluation of %q failed: %v", alloc.Job, err)
			}

			slash := strings.Contains(alloc.Job, "/")
			if !slash && alloc.Job != ".." && alloc.Job != "." && !slices.ContainsFunc(census.Leftovers, func(left drain.Leftover) bool { return left.AllocID == alloc.ID }) {
				l.Errorf("the census lacks the service %q", alloc.Job)
			}
			switch left := b.leftovers(registry, alloc); {
			case len(left) != 1 || left[0].Clearable == slash || strings.Contains(left[0].What, "cannot delete") != slash:
				l.Errorf("the service %q shows as %+v", alloc.Job, left)
			case !slash:
				if err := registry.Clear(ctx, alloc, left[0]); err != nil || len(b.leftovers(registry, alloc)) > 0 {
					l.Errorf("the service %q was not deleted: %v", alloc.Job, err)
				}
			}
			alloc.Job += "/purged/"
			if group, err := b.node.Inquire(ctx, alloc); err != nil || !group.Stopped {
				l.Errorf("the missing job %q reads as %+v, %v", alloc.Job, group, err)
			}
		}

		store, err := b.node.Variables("default")
		if errors.Is(err, allocwatch.ErrUnsupported) {
			return
		}
		// A fleet group is named as a node pool is.
		for _, name := range []string{"-", "A_b", strings.Repeat("p", 128), strings.Repeat("p", 127) + "q"} {
			path := "drainhold/fleet/" + name
			_, before, readErr := store.Read(ctx, path, 0, 0)
			swapped, swapErr := store.Swap(ctx, path, 0, map[string]string{"name": name})
			items, _, err := store.Read(ctx, path, 0, 0)
			if err := errors.Join(readErr, swapErr, err); err != nil || before != 0 || !swapped || items["name"] != name {
				l.Errorf("the fleet group %q holds %q, %v", name, items, err)
			}
		}
	})
}

func TestAnyNameOfAVolumeWorks(t *testing.T) {
	onEachNomad(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		b, plugin := newNodeBench(l, ""), labcsi.Start(l, labcsi.Options{Controller: lab.System})
		var jobs []string
		for i, id := range awkwardNames(2, 2, "a", "a/b", "/a\"b", ".", "a b%?#") {
			plain := fmt.Sprint("v", i)
			volume := &nomad.CSIVolume{
				ID: id, Name: plain, ExternalID: plain, PluginID: labcsi.PluginID, Namespace: "default",
				RequestedCapabilities: []*nomad.CSIVolumeCapability{{AccessMode: nomad.CSIVolumeAccessModeSingleNodeWriter, AttachmentMode: nomad.CSIVolumeAttachmentModeFilesystem}},
			}
			_, err := l.Nomad.Raw().Write("/v1/volume/csi/"+plain, nomad.CSIVolumeRegisterRequest{Volumes: []*nomad.CSIVolume{volume}}, nil, nil)
			if !errors.Is(err, io.EOF) {
				l.Must(err)
			}
			job := l.Spec(labcsi.Claim(lab.Job{Name: plain, Tasks: brisk}, plain))
			job.TaskGroups[0].Volumes[plain].Source = id
			_, _, err = l.Nomad.Jobs().Register(job, nil)
			l.Must(err)
			jobs = append(jobs, plain)
		}
		allocs, csi := b.running(jobs), b.witness("csi")
		for _, alloc := range allocs {
			id := alloc.Volumes[0]
			left := b.leftovers(csi, alloc)
			if len(left) != 1 || id != "." && left[0].Clearable == strings.Contains(id, "/") || !left[0].Clearable && !strings.Contains(left[0].What, "cannot detach") {
				l.Errorf("the claim on %q shows as %+v", id, left)
			}
			alloc.ID = inventAllocID()
			if left := b.leftovers(csi, alloc); len(left) > 0 {
				l.Errorf("another allocation's claim on %q shows as %+v", id, left)
			}
		}

		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: time.Hour})
		for _, alloc := range allocs {
			stopJob(l, alloc.Job)
		}
		l.Eventually("the slow unpublishes", func() bool { return len(plugin.Log().Of(labcsi.NodeUnpublish, labcsi.Began)) >= len(allocs) })
		for _, alloc := range allocs {
			if left := b.leftovers(csi, alloc); len(left) != 1 {
				l.Errorf("during its unpublish, the claim on %q shows as %+v", alloc.Volumes[0], left)
			}
		}
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{})
		for _, alloc := range allocs {
			l.Eventually("the release of "+alloc.Volumes[0], func() bool { return len(b.leftovers(csi, alloc)) == 0 })
		}
	})
}
