package proofs

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// dispatch runs a job on the node whose ID, and so the name of its service, has a slash.
func dispatch(l *lab.Lab, node *lab.Client) (service string) {
	l.Helper()
	spec := l.Spec(lab.Job{Name: "render", Type: lab.Batch, Register: lab.InNomad, Tasks: brisk})
	spec.ParameterizedJob = &nomad.ParameterizedJobConfig{}
	spec.TaskGroups[0].Services[0].Name = "${NOMAD_JOB_NAME}"
	register(l, spec.Constrain(nomad.NewConstraint("${node.unique.name}", "=", node.Name)))
	child, _, err := l.Nomad.Jobs().Dispatch("render", nil, nil, "", nil)
	l.Must(err)
	service = child.DispatchedJobID
	l.Eventually("the service "+service, func() bool { return isRegistered(l, service) && len(l.Events().Job(service)) > 0 })
	return service
}

func isRegistered(l *lab.Lab, name string) bool {
	l.Helper()
	namespaces, _, err := l.Nomad.Services().List(nil)
	l.Must(err)
	for _, namespace := range namespaces {
		for _, service := range namespace.Services {
			if service.ServiceName == name {
				return true
			}
		}
	}
	return false
}

func TestServiceNameWithASlashHoldsNoNode(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		node.Place(lab.Job{Name: "web", Register: lab.InNomad, Tasks: brisk})
		service := dispatch(l, other)

		awaitClear(l, startDrain(node, ample, "-force"))
		node.WantVacated()
		if !isRegistered(l, service) {
			l.Errorf("the other node's service is gone")
		}

		awaitClear(l, startDrain(other, ample, "-force"))
		other.WantVacated()
		if isRegistered(l, service) {
			l.Errorf("the service is still registered after its own node's drain")
		}
	})
}

// leaveEnded gives the node ended allocations that each had a service. They are stopped before the
// client sees them, since running so many would be slow.
func leaveEnded(l *lab.Lab, node *lab.Client, count int) {
	l.Helper()
	node.Freeze()
	register(l, l.Spec(lab.Job{Name: "past", Type: lab.Batch, Count: count, Register: lab.InNomad, Tasks: brisk}))
	l.Eventually("the placements", func() bool { return len(node.Allocs()) == count })
	_, _, err := l.Nomad.Jobs().Deregister("past", false, nil)
	l.Must(err)
	l.Eventually("the stops", func() bool { return node.Allocs()[count-1].ServerTerminalStatus() })
	node.Thaw()
	l.Eventually("the client to report them ended", func() bool { return len(node.LiveAllocs()) == 0 })
}

// takeConnections keeps connections to the client open, as other programs on its host may.
func takeConnections(l *lab.Lab, node *lab.Client, count int) (conns []net.Conn) {
	l.Helper()
	for range count {
		conn, err := net.Dial("tcp", strings.TrimPrefix(node.Addr, "http://"))
		l.Must(err)
		_, err = io.WriteString(conn, "GET /v1/agent/health HTTP/1.1\r\nHost: nomad\r\n\r\n")
		l.Must(err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		l.Must(err)
		l.Must(response.Body.Close())
		if response.StatusCode != http.StatusOK {
			l.Fatalf("connection %d got %s", len(conns)+1, response.Status)
		}
		conns = append(conns, conn)
	}
	return conns
}

func TestDrainEndsClearWithFewOfNomadsConnectionsFree(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ServerHCL: patientServers}, func(l *lab.Lab) {
		node := l.Clients[0]
		leaveEnded(l, node, 60)
		node.Place(lab.Job{Name: "web", Register: lab.InNomad, Tasks: brisk})
		// Nomad allows 100 from one address.
		defer runtime.KeepAlive(takeConnections(l, node, 95))

		awaitClear(l, startDrain(node, ample, "-force"))

		node.WantVacated()
	})
}

func TestDrainStartsAndEndsClearWhenTheAllocationListIsSlow(t *testing.T) {
	lab.Run(t, oneNode, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: brisk})
		node.Proxy().On("GET /v1/node/.*/allocations", lab.Delay(10500*time.Millisecond))

		running := startDrain(node, "3m", "-force")
		l.Within(45*time.Second, "the node to be ineligible", func() bool { return !node.Eligible() || !running.Running() })

		awaitClear(l, running)
		node.WantVacated()
	})
}

func TestOrphanedDirectoryDoesNotHoldANodeWhoseAnonymousPolicyReadsEverything(t *testing.T) {
	t.Parallel()
	for _, version := range lab.Matrix([]string{"1.6.3"}, "1.3.14", "1.11.3") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, Clients: 1, NoDocker: true, ACL: true}, func(l *lab.Lab) {
				node := l.Clients[0]
				_, err := l.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "anonymous", Rules: l.ShippedPolicy("nomad-drainhold.hcl")}, nil)
				l.Must(err)
				node.Setenv("NOMAD_TOKEN", "")
				node.Place(lab.Job{Name: "web", Tasks: brisk})
				l.Must(os.Mkdir(allocDir(node, "0f0f0f0f-0000-4000-8000-000000000000"), 0o755))

				awaitClear(l, startDrain(node, ample, "-force"))

				node.WantVacated()
			})
		})
	}
}
