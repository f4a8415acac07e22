package witnesses

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// giveOrders replaces the file at once, since an empty one would mean gone.
func giveOrders(l *lab.Lab, plugin, orders string) {
	l.Helper()
	l.Must(os.Rename(l.WriteFile("orders/draft", orders), l.Path("orders", plugin)))
}

// labWitness gives the configuration of a plugin that starts out with these orders.
func labWitness(l *lab.Lab, name, orders string, advisory bool) string {
	l.Helper()
	giveOrders(l, name, orders)
	return fmt.Sprintf("plugin %q {\n path = %q\n advisory = %t\n settings = { orders = %q }\n}\n",
		name, l.Build("e2e/witnesses/internal/labwitness"), advisory, l.Path("orders", name))
}

func TestPluginHoldsTheNodeUnlessItIsAdvisory(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		web := node.Place(lab.Job{Name: "web"})[0]
		target := l.WriteFile("targets/"+web.ID+".json", "")
		node.Configure(labWitness(l, "balancer", "hold", false) +
			labWitness(l, "grumbler", "hold", true) + labWitness(l, "sleeper", "hang", true) +
			fmt.Sprintf("plugin \"targets\" {\n path = %q\n settings = { dir = %q }\n}\n", l.Build("witness/example"), l.Path("targets")))

		drain := node.StartDrainhold("drain", "-deadline", "1m")
		l.Eventually("the example plugin to clear its leftover", func() bool { _, err := os.Stat(target); return os.IsNotExist(err) })
		wantHeld(l, drain, web.ID, 2*time.Second)
		giveOrders(l, "balancer", "crash")
		l.Consistently(time.Second, "a crash is not gone", drain.Running)
		giveOrders(l, "balancer", "let go")

		wantSaid(l, wantClear(l, drain.Wait()).Stdout, "grumbler (advisory): the lab holds web", "sleeper (advisory): unknown")
	})
}

func TestFailingPluginsAreNamedAtTheTimeout(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		node.Place(lab.Job{Name: "web", Tasks: brisk})
		ran := l.Path("ran")
		unsafe := l.WriteFile("unsafe", "#!/bin/sh\ntouch "+ran+"\n")
		l.Must(os.Chmod(unsafe, 0o777))
		node.Configure(labWitness(l, "sleeper", "hang", false) + labWitness(l, "crasher", "crash", false) + labWitness(l, "sound", "let go", false) +
			fmt.Sprintf("plugin \"unsafe\" {\n path = %q\n}\n", unsafe))

		result := wantUnknown(l, node.Drainhold("drain", "-force", "-timeout", "10s"), "sleeper, crasher, unsafe")
		wantSaid(l, result.Stdout, "others could replace the plugin", "exit status 3")
		if _, err := os.Stat(ran); !os.IsNotExist(err) {
			l.Errorf("the refused plugin ran: %v", err)
		}
		if live := node.LiveAllocs(); len(live) > 0 {
			l.Errorf("%d allocations are live", len(live))
		}
	})
}
