// Package health holds the scenarios of the health checks, the metrics and doctor.
package health

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/provision"
	"github.com/drainhold/drainhold/internal/api"
)

// promtool must first be called outside the sandbox, which has no network.
func promtool(t *testing.T) string {
	t.Helper()
	path, err := provision.Promtool(context.Background())
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

// host runs drainhold on a plain client or in a guest.
type host struct {
	*lab.Lab
	run func(args ...string) lab.Result
}

func onClient(l *lab.Lab, c *lab.Client) host { return host{l, c.Drainhold} }

func inGuest(l *lab.Lab, g *lab.Guest) host {
	// With no token in its environment, the command can only tell of the agent's.
	return host{l, func(args ...string) lab.Result {
		return g.Exec(append([]string{"env", "-u", "NOMAD_TOKEN", "drainhold"}, args...)...)
	}}
}

func (h host) wantCheck(name string, code int, words string) lab.Result {
	h.Helper()
	const silent = "does not answer"
	var result lab.Result
	h.Eventually("check "+name+" to get an answer in time", func() bool {
		result = h.run("check", name)
		return strings.Contains(words, silent) || !strings.Contains(result.Stdout, silent)
	})
	if result.WantExit(code); strings.Count(result.Stdout, "\n") != 1 || !strings.Contains(result.Stdout, words) {
		h.Fatalf("check %s printed %q, want one line with %q", name, result.Stdout, words)
	}
	return result
}

func (h host) awaitCheck(name string, code int, words string) {
	h.Helper()
	h.Retry("check "+name+" to exit "+strconv.Itoa(code)+" with "+words, func() error {
		if result := h.run("check", name); result.ExitCode != code || !strings.Contains(result.Stdout, words) {
			return errors.New(result.Stdout)
		}
		return nil
	})
}

func (h host) doctor(args ...string) (report api.DoctorReport) {
	h.Helper()
	result := h.run(append([]string{"doctor", "-json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		h.Fatalf("doctor printed %q and %q: %v", result.Stdout, result.Stderr, err)
	}
	result.WantExit(map[string]int{"ok": 0, "warning": 1, "critical": 2}[report.Status])
	// The machine that runs the tests may be in a cloud.
	report.Findings = slices.DeleteFunc(report.Findings, func(f api.Finding) bool { return f.Code == api.CloudNotWatched })
	return report
}

// wantFindings checks all that doctor finds. Each is written as "SEVERITY CODE
// WORDS", where the words are part of its message or cure.
func (h host) wantFindings(wanted ...string) api.DoctorReport {
	h.Helper()
	report := h.doctor()
	rest := slices.Clone(report.Findings)
	for _, want := range wanted {
		parts := append(strings.SplitN(want, " ", 3), "")
		i := slices.IndexFunc(rest, func(f api.Finding) bool {
			return string(f.Severity) == parts[0] && string(f.Code) == parts[1] && f.Cure != "" && strings.Contains(f.Message+" "+f.Cure, parts[2])
		})
		if i < 0 {
			h.Errorf("doctor did not find %q", want)
			continue
		}
		rest = slices.Delete(rest, i, i+1)
	}
	for _, f := range rest {
		h.Errorf("doctor also found %+v", f)
	}
	return report
}

// noSystemd is what doctor finds on each of the lab's plain clients.
const noSystemd = "critical systemd_unreachable"

// fetch returns status 0 if nothing answers.
func fetch(method, url string) (status int, body string) {
	request, err := http.NewRequestWithContext(context.Background(), method, url, nil)
	if err != nil {
		return 0, err.Error()
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// sample returns the value of a series in a scrape, or -1.
func sample(scrape, series string) float64 {
	for line := range strings.Lines(scrape) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
			return value
		}
	}
	return -1
}

func startAgent(l *lab.Lab, c *lab.Client) *lab.Process {
	l.Helper()
	agent := c.StartDrainhold("agent")
	onClient(l, c).awaitCheck("live", 0, "")
	return agent
}
