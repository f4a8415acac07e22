package fleets

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/api"
)

const settingsFile = "/etc/drainhold/drainhold.hcl"

// step is a block of the settings. HCL would read the templates' signs itself.
func step(name, when, timeout string, command ...string) string {
	argv, _ := json.Marshal(command)
	literal := strings.NewReplacer("${", "$${", "%{", "%%{").Replace(string(argv))
	return fmt.Sprintf("step %q {\n when = %q\n timeout = %q\n command = %s\n env = { OWN = \"%%h $HOME\" }\n}\n", name, when, timeout, literal)
}

// logged is a step that notes its name and the cause in a file, and then runs a script.
func logged(name, when, script string) string {
	return step(name, when, "5m", "/bin/sh", "-ec", `echo "$DRAINHOLD_STEP $DRAINHOLD_CAUSE $DRAINHOLD_REBOOTED" >>/var/log/steps; `+script)
}

// readFile gives nothing for a file that the guest does not have.
func readFile(g *lab.Guest, path string) string {
	content, _ := os.ReadFile(g.Path(path))
	return string(content)
}

func awaitLog(l *lab.Lab, g *lab.Guest, lines ...string) {
	l.Helper()
	l.Retry("the steps", func() error {
		if got, want := readFile(g, "/var/log/steps"), strings.Join(lines, "\n")+"\n"; got != want {
			return fmt.Errorf("they wrote %q, not %q", got, want)
		}
		return nil
	})
}

func decode[Document any](l *lab.Lab, result lab.Result) (document Document) {
	l.Helper()
	l.Must(json.Unmarshal([]byte(result.Stdout), &document))
	return document
}

func outcomes(d api.ReportedDrain) string {
	var all []string
	for _, s := range d.Steps {
		all = append(all, s.Name+"="+s.Outcome)
	}
	return strings.Join(all, " ")
}

func wantNoStepUnits(l *lab.Lab, g *lab.Guest) {
	l.Helper()
	l.Eventually("the steps' units to be gone", func() bool { return g.Sh("systemctl list-units --all --no-legend 'drainhold-step-*'") == "" })
}

func TestStepsRunOnceAroundARebootThroughRestartsOfNomadAndTheAgent(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true}, func(l *lab.Lab) {
		args := []string{"$HOME", "${HOME}", "$$", "%n", "%%", "*", ";", "", "a 'b' \"c\" \\n", "two\nlines", "é"}
		g := l.AddGuest(lab.GuestOptions{Files: map[string]string{
			"/etc/systemd/system.conf.d/token.conf": "[Manager]\nDefaultEnvironment=NOMAD_TOKEN=" + l.Token + "\n",
			settingsFile: `metrics_addr = "0.0.0.0:4657"` + "\n" + logged("veto", "before_drain", "test -e /run/allowed") +
				step("args", "before_drain", "5m", append([]string{"/bin/sh", "-c", `printf '[%s]' "$@" >/var/log/args; env >/var/log/env`, "sh"}, args...)...) +
				// The agent itself may not write to /usr.
				logged("upgrade", "before_reboot", "systemctl daemon-reload; systemctl restart nomad drainhold; touch /usr/upgraded") +
				logged("back", "after_return", ""),
		}})
		g.InstallDrainhold()
		boot := g.BootID()
		l.Submit(lab.Job{Name: "logs", Type: lab.System, Driver: lab.RawExec})

		plan := decode[api.RebootPreview](l, g.Exec("drainhold", "reboot", "-dry-run", "-json").WantExit(0))
		if len(plan.Steps) != 4 || len(plan.Obstacles) > 0 || len(plan.Stages) != 1 {
			l.Errorf("the dry run is %+v", plan)
		}
		lab.WantText(l, g.Exec("drainhold", "reboot").WantExit(1).Stderr, `step "veto" failed with exit status 1`)
		if awaitFree(l); g.Info().LastDrain != nil {
			l.Fatalf("the node was drained")
		}

		g.Sh("touch /run/allowed")
		lab.WantText(l, g.Exec("drainhold", "reboot").WantExit(0).Stdout, "carrying on with the reboot", `step "upgrade" succeeded`, "checking the node again", "rebooting")
		g.WaitRebooted(boot)
		awaitFree(l)
		awaitLog(l, g, "veto reboot false", "veto reboot false", "upgrade reboot false", "back reboot true")
		wantNoStepUnits(l, g)
		g.Sh("test -e /usr/upgraded")

		report := decode[api.Report](l, g.Exec("drainhold", "report", "-json").WantExit(0))
		if len(report.Drains) != 1 || outcomes(report.Drains[0]) != "veto=ok args=ok upgrade=ok back=ok" || report.Drains[0].Verdict.Allocations != 1 {
			l.Fatalf("the report is %+v", report)
		}
		if got := readFile(g, "/var/log/args"); got != "["+strings.Join(args, "][")+"]" {
			l.Errorf("the step got the arguments %q", got)
		}
		env := readFile(g, "/var/log/env")
		lab.WantText(l, env, "DRAINHOLD_NODE_ID="+g.ID, "DRAINHOLD_NODE_NAME="+g.Name, "DRAINHOLD_DRAIN_ID="+report.Drains[0].ID, "OWN=%h $HOME\n")
		if strings.Contains(env, l.Token) {
			l.Errorf("the step had the token")
		}
		wantOnlyMetricsAt(l, "http://"+g.IP+":4657")
	})
}

func wantOnlyMetricsAt(l *lab.Lab, address string) {
	l.Helper()
	for path, want := range map[string]string{"/metrics": "drainhold_", "/v1/health/live": "404 page not found"} {
		response, err := http.Get(address + path)
		l.Must(err)
		body, err := io.ReadAll(response.Body)
		l.Must(err)
		l.Must(response.Body.Close())
		lab.WantText(l, string(body), want)
	}
}
