package drains

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestABadReloadKeepsTheSettingsInForce(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		var posts atomic.Int64
		receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { posts.Add(1) }))
		defer receiver.Close()
		agent := node.StartDrainhold("agent")
		agent.WaitLine("in service")

		node.Configure("\ufeffwebhook {\r\n  url = \"" + receiver.URL + "\"\r\n}\r\n")
		agent.Signal(syscall.SIGHUP)
		l.Eventually("the new webhook to hear of the reload", func() bool { return posts.Load() > 0 })

		node.Configure("webhook {\n  ulr = \"\"\n}\n")
		agent.Signal(syscall.SIGHUP)
		lab.WantText(l, agent.WaitLine("settings in force are kept"), node.ConfigFile+":2:", `Did you mean "url"?`)
		lab.WantText(l, node.Drainhold("status").WantExit(0).Stdout, "the configuration is broken")
		before := posts.Load()
		node.Drainhold("drain").WantExit(0)
		node.WantVacated()
		l.Eventually("the webhook to hear of the drain", func() bool { return posts.Load() > before+1 })
	})
}
