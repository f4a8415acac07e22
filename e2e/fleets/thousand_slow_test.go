//go:build slow

package fleets

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/fleet"
)

// standIn is what a server needs to list a node. No client runs for it.
type standIn struct {
	ID, SecretID, Name, Datacenter, NodeClass, Status string
	Attributes                                        map[string]string
}

// register speaks the clients' protocol, since the HTTP API cannot add a node.
func register(l *lab.Lab, nodes []standIn) {
	leader, err := l.Nomad.Status().Leader()
	l.Must(err)
	conn, err := net.Dial("tcp", leader)
	l.Must(err)
	defer conn.Close()
	const plainRPC = 1
	_, err = conn.Write([]byte{plainRPC})
	l.Must(err)
	out, in := msgpack.NewEncoder(conn), msgpack.NewDecoder(conn)
	for i, node := range nodes {
		l.Must(out.EncodeMulti(struct {
			ServiceMethod string
			Seq           int
		}{"Node.Register", i}, struct {
			Region string
			Node   standIn
		}{"global", node}))
		var reply struct{ Error string }
		if l.Must(in.Decode(&reply)); reply.Error != "" {
			l.Fatalf("cannot register %s: %s", node.Name, reply.Error)
		}
		l.Must(in.Skip())
	}
}

func TestAThousandNodesAreReadOnceAndThenOnlyTheirChanges(t *testing.T) {
	const count = 1000
	lab.Run(t, lab.Options{NoDocker: true, Clients: lab.None, ServerHCL: `server { heartbeat_grace = "1h" }`}, func(l *lab.Lab) {
		nodes := make([]standIn, count)
		for i := range nodes {
			id := fmt.Sprintf("%08x-0000-4000-8000-000000000000", i)
			nodes[i] = standIn{id, id[:35] + "1", fmt.Sprintf("web-%04d", i), fmt.Sprint("dc", i%10), "web", "ready", map[string]string{"nomad.version": l.NomadVersion}}
		}
		register(l, nodes)
		store, err := allocwatch.New(allocwatch.Config{Address: l.Servers[0].Addr}).On(allocwatch.Host{}).Variables("default")
		l.Must(err)
		publish := func(id, state string) error {
			_, err := new(fleet.Publisher).Offer(context.Background(), store, id, api.News{Version: "1.1.0", Armed: api.CheckPassing, State: state})
			return err
		}
		l.Retry("the keyring", func() error { return publish(nodes[0].ID, api.InService) })
		var writes errgroup.Group
		writes.SetLimit(16)
		for _, node := range nodes[1:] {
			writes.Go(func() error { return publish(node.ID, api.InService) })
		}
		l.Must(writes.Wait())

		near := laptop{l: l, address: l.Servers[0].Addr}
		result := near.run("fleet", "nodes").WantExit(0)
		lab.WantText(l, result.Stdout, "1000 node(s): 1000 in service", "web-0999")
		l.Logf("beside the server: %s", result.Took())

		proxy := l.NewProxy(l.Servers[0].Addr)
		proxy.On("", lab.Delay(50*time.Millisecond))
		far, traffic := laptop{l: l, address: proxy.Addr}, proxy.Meter("")
		l.Logf("50 ms away: %s, with %+v", far.run("fleet", "nodes").WantExit(0).Took(), traffic())
		reads := func() int { return len(proxy.Requests("GET /v1/var/" + api.NodesPrefix)) }
		before, began := reads(), time.Now()
		if shown := far.nodes("-datacenter", "dc3", "-class", "web").Nodes; len(shown) != count/10 || reads()-before != count/10 {
			l.Errorf("a tenth of the fleet took %d reads, and gave %d nodes", reads()-before, len(shown))
		}
		l.Logf("a tenth, 50 ms away: %s", time.Since(began))

		watching := far.start("fleet", "nodes", "-watch")
		watching.WaitLine("web-0999")
		before, began = reads(), time.Now()
		l.Must(publish(nodes[500].ID, "draining"))
		watching.WaitLine(": draining")
		if l.Logf("a change was shown after %s", time.Since(began)); reads()-before != 1 {
			l.Errorf("one change took %d reads", reads()-before)
		}
		mend := proxy.On("", lab.Reply(500, "no leader"))
		watching.WaitLine("NOT CURRENT")
		mend()
		watching.WaitLine("over: NOT CURRENT")
	})
}
