package lab

import (
	"fmt"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// historyWave is how many allocations a client is given at once.
const historyWave = 100

// EndedSpec is a batch job for this node, with a native service, whose tasks fail before they start.
// That costs no process, and leaves the same records as other batch work. Padding is added to its size.
func (n *Node) EndedSpec(name string, count, padding int) *nomad.Job {
	spec := n.lab.Spec(Job{Name: name, Type: Batch, Count: count, Driver: RawExec, Register: InNomad})
	spec.Constrain(nomad.NewConstraint("${node.unique.name}", "=", n.Name))
	group := spec.TaskGroups[0]
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	group.Services[0].Name = "history"
	task := group.Tasks[0]
	task.Config = map[string]any{"no_such_setting": strings.Repeat("x", padding)}
	if !strings.HasPrefix(n.lab.NomadVersion, "1.3.") {
		task.LogConfig.Disabled = new(true)
	}
	return spec
}

// GrowHistory gives the node so many more ended allocations.
func (n *Node) GrowHistory(name string, count, padding int) {
	l := n.lab
	l.Helper()
	for done := 0; done < count; done += historyWave {
		wave := min(count-done, historyWave)
		spec := n.EndedSpec(fmt.Sprint(name, "-", done/historyWave), wave, padding)
		_, _, err := l.anyServer().Jobs().Register(spec, nil)
		l.Must(err)
		l.Eventually("the allocations of "+*spec.ID+" to end", func() bool {
			summary, _, err := l.anyServer().Jobs().Summary(*spec.ID, nil)
			return err == nil && summary.Summary["group"].Failed >= wave
		})
	}
}

// RegisterNames runs so many native services, each with a name of its own, on this node.
func (n *Node) RegisterNames(job string, count int) {
	l := n.lab
	l.Helper()
	n.Place(Job{Name: job, Driver: RawExec, Register: InNomad, Edit: func(spec *nomad.Job) {
		group := spec.TaskGroups[0]
		for i := 1; i < count; i++ {
			group.Services = append(group.Services, &nomad.Service{Name: fmt.Sprint(job, "-", i), PortLabel: "http", Provider: string(InNomad)})
		}
	}})
}
