// Package manual runs the manual's commands as a reader would.
package manual

import (
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

func TestGettingStartedWorksWordForWord(t *testing.T) {
	for name, secured := range map[string]bool{"on a default client": false, "with ACLs and TLS": true} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, lab.Options{Clients: lab.None, ACL: secured, TLS: secured}, func(l *lab.Lab) { followThePage(l, secured) })
		})
	}
}

func followThePage(l *lab.Lab, secured bool) {
	page, err := os.ReadFile(l.Checkout("docs", "getting-started.md"))
	l.Must(err)
	g := l.AddGuest(lab.GuestOptions{})
	g.CopyIn(l.Package("deb", lab.PackageVersion), "/root/drainhold_"+lab.PackageVersion+"-1_"+runtime.GOARCH+".deb")
	if secured {
		for name, source := range map[string]string{"ca.pem": l.Cert.CA, "cli.pem": l.Cert.Cert, "cli-key.pem": l.Cert.Key} {
			g.CopyIn(source, "/etc/nomad.d/tls/"+name)
		}
	}
	// A system job comes back by itself after the drain by hand, in time for the reboot's.
	l.Submit(lab.Job{Name: "logs", Type: lab.System, Tasks: []lab.Task{{StopTakes: 3 * time.Second}}})

	var blocks []string
	for section := range strings.SplitSeq(string(page), "\n## ") {
		if !strings.HasPrefix(section, "If Nomad uses") || secured {
			for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
				blocks = append(blocks, block[1])
			}
		}
	}
	last := len(blocks) - 1
	output := g.Exec("sh", "-exc", "cd /root\n"+strings.Join(blocks[:last], "")).WantExit(0).Stdout
	if !strings.Contains(output, "\nclear: 1 allocation") || len(l.Events().Kind(lab.Exited)) != 1 || !g.Eligible() {
		l.Fatalf("the node was not drained and resumed:\n%s", output)
	}

	l.Eventually("the system job to be back", func() bool { return len(l.Events().Kind(lab.Started)) == 2 })
	boot := g.BootID()
	g.Start("sh", "-c", blocks[last])
	g.WaitRebooted(boot)
	l.Eventually("the node to return", g.Eligible)
	drained := g.Info().LastDrain
	if !strings.Contains(drained.Meta["message"], "shutting down") || len(l.Events().Kind(lab.Exited)) != 2 {
		l.Errorf("the reboot did not drain the node: its last drain is %+v", drained)
	}
	if report := g.Exec("drainhold", "report").WantExit(0).Stdout; !strings.Contains(report, drained.Meta["drainhold"]) {
		l.Errorf("the report lacks the reboot's drain:\n%s", report)
	}
}
