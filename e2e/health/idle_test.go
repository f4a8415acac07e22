//go:build slow

package health

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestStayingArmedCostsNomadAtMostSixRequestsAMinute(t *testing.T) {
	const period = 2 * time.Minute
	lab.Run(t, lab.Options{Clients: 1, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Setenv("NOMAD_TOKEN", l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID)
		// Publishing would change the node, and so wake the blocking queries.
		node.Configure("node_meta = false")
		proxy := node.Proxy()
		startAgent(l, node)
		l.Eventually("the token to be read", func() bool { return len(proxy.Requests("/v1/acl/policy/")) > 0 })
		l.Eventually("the first news to be sent", func() bool { return len(proxy.Requests("PUT /v1/var/drainhold/nodes/")) > 0 })
		before := len(proxy.Requests(""))
		l.Consistently(period, "few requests", func() bool { return len(proxy.Requests(""))-before <= 6*int(period.Minutes()) })
		l.Logf("%d requests in %s", len(proxy.Requests(""))-before, period)
	})
}
