package witnesses

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func (b nodeBench) wantWholeList(as string) {
	b.Helper()
	view, err := b.node.Read(context.Background(), 1, true)
	if err != nil || !view.List.Whole {
		b.Errorf("%s, the list is %+v, %v", as, view.List, err)
	}
}

func TestTheAnonymousPolicyOrADeletedRoleStillProvesTheList(t *testing.T) {
	for _, version := range lab.Matrix([]string{"1.6.3"}, "1.3.14", "1.11.3") {
		t.Run(version, func(t *testing.T) {
			lab.Run(t, lab.Options{Nomad: version, Clients: 1, NoDocker: true, ACL: true}, func(l *lab.Lab) {
				l.Submit(lab.Job{Name: "web", Tasks: brisk})
				rules := `agent { policy = "read" }` + "\n" + `node { policy = "write" }` + "\n" + `namespace "*" { capabilities = ["read-job"] }`
				_, err := l.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "anonymous", Rules: rules}, nil)
				l.Must(err)
				b := newNodeBench(l, "")
				l.Must(os.Mkdir(filepath.Join(b.host.AllocDir, inventAllocID()), 0o700))
				b.wantWholeList("with no token")
				if !l.NomadAtLeast("1.4") {
					return
				}

				role, _, err := l.Nomad.ACLRoles().Create(&nomad.ACLRole{Name: "gone", Policies: []*nomad.ACLRolePolicyLink{{Name: "anonymous"}}}, nil)
				l.Must(err)
				token, _, err := l.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"anonymous"}, Roles: []*nomad.ACLTokenRoleLink{{ID: role.ID}}}, nil)
				l.Must(err)
				_, err = l.Nomad.ACLRoles().Delete(role.ID, nil)
				l.Must(err)
				newNodeBench(l, token.SecretID).wantWholeList("with a deleted role")
			})
		})
	}
}

func TestARequestWaitsOutNomadsConnectionLimit(t *testing.T) {
	const limit = 20
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true, ClientHCL: `limits { http_max_conns_per_client = 20 }`}, func(l *lab.Lab) {
		b := newNodeBench(l, "")
		node := allocwatch.New(allocwatch.Config{Address: l.Clients[0].Addr}).On(b.host)
		var taken []net.Conn
		for range limit {
			conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", strings.TrimPrefix(l.Clients[0].Addr, "http://"))
			l.Must(err)
			taken = append(taken, conn)
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if _, err := node.ReadNode(ctx); err == nil || !strings.Contains(err.Error(), "http_max_conns_per_client") {
			l.Errorf("with every connection taken, a read gave %v", err)
		}

		time.AfterFunc(time.Second, func() { _ = taken[0].Close() })
		ctx, cancel = context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if _, err := node.ReadNode(ctx); err != nil {
			l.Errorf("with a connection coming free, a read gave %v", err)
		}
		for _, conn := range taken {
			_ = conn.Close()
		}
	})
}
