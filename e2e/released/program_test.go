package released

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	docker "github.com/fsouza/go-dockerclient"
	bolt "go.etcd.io/bbolt"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+(?: [a-z]+)?)  `)
	flagLine    = regexp.MustCompile(`(?m)^  (-[\w-]+)( \S+)?$`)
	versionLine = regexp.MustCompile(`^drainhold \S+ \(go\S+, \w+/\w+\)\n$`)
)

func TestCommandsKeepTheirFlags(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		var facts []string
		for _, command := range commandLine.FindAllStringSubmatch(node.Drainhold("help").WantExit(0).Stdout, -1) {
			facts = append(facts, command[1])
			help := node.Drainhold(append(strings.Fields(command[1]), "-help")...).WantExit(0).Stdout
			_, flags, _ := strings.Cut(help, "\nFlags:\n")
			for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
				if flag[2] != "" {
					flag[1] += " VALUE"
				}
				facts = append(facts, command[1]+" "+flag[1])
			}
		}
		if versionLine.MatchString(node.Drainhold("version").WantExit(0).Stdout) {
			facts = append(facts, "version prints: drainhold VERSION (GO, OS/ARCH)")
		}
		wantStillOffered(l, "commands.txt", facts)
	})
}

func TestCommandsKeepTheirExitCodes(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		var facts []string
		run := func(situation string, commands ...string) {
			for _, command := range commands {
				result := node.Drainhold(strings.Fields(command)...)
				facts = append(facts, fmt.Sprintf("%s: `%s` exits %d", situation, command, result.ExitCode))
				if strings.HasSuffix(command, "-json") {
					facts = append(facts, topFields(l, fmt.Sprintf("%s: `%s` ends with", situation, command), result.LastLine())...)
				}
			}
		}
		run("bad usage", "", "nonsense", "drain -nonsense", "drain word", "drain -deadline 0", "fleet", "fleet release",
			"check", "check nonsense", "check -nonsense", "completion nonsense", "config validate /nonsense")
		run("no agent", "-version", "-help", "manual", "completion bash", "completion zsh", "completion fish",
			"config validate", "check live", "doctor", "reboot", "drain -detach",
			"drain -monitor", "status", "report", "report nonsense", "hook stop", "hook sweep")

		agent := node.StartDrainhold("agent")
		agent.WaitLine("in service")
		run("in service", "check live", "check drained", "drain -dry-run -json", "fleet release nobody", "doctor -json")
		run("an empty node", "drain -fleet -json")
		run("drained", "check ready", "status -json", "report -json", "fleet status -json", "fleet release "+node.Name,
			"drain -disable -keep-ineligible", "resume -json")
		node.Place(lab.Job{Name: "stubborn", Tasks: []lab.Task{{IgnoreSignals: true, KillTimeout: 30 * time.Second}}})
		run("a task that will not stop", "drain -detach", "drain -force -timeout 1s -json")
		facts = append(facts, fmt.Sprint("stopped: `agent` exits ", agent.Stop().ExitCode))
		node.Kill()
		run("no Nomad", "drain", "resume", "status", "report", "fleet status")
		wantStillOffered(l, "exits.txt", facts)
	})
}

// topFields shows which document this is. The fields below are pinned from the types.
func topFields(l *lab.Lab, prefix, document string) (facts []string) {
	l.Helper()
	var fields map[string]json.RawMessage
	l.Must(json.Unmarshal([]byte(document), &fields))
	for name, value := range fields {
		kind, known := map[byte]string{'"': "string", '{': "object", '[': "array", 't': "bool", 'f': "bool", 'n': "null"}[value[0]]
		if !known {
			kind = "number"
		}
		facts = append(facts, fmt.Sprintf("%s .%s: %s", prefix, name, kind))
	}
	return facts
}

// A counter shows only once it has counted, so the scenario gives each one cause. It needs a
// guest for the metrics of the delay lock.
func TestTheAgentKeepsItsRoutesMetricsAndWhatItPublishes(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		g := l.AddGuest(lab.GuestOptions{})
		hook := listen(l, g)
		g.WriteFile("/etc/drainhold/token", "secret")
		g.WriteFile("/etc/drainhold/drainhold.hcl", fmt.Sprintf(
			"webhook {\n url = %q\n token_file = \"/etc/drainhold/token\"\n}\ndrain {\n capacity_wait = \"1s\"\n}\n", hook.url))
		g.InstallDrainhold()
		var facts []string
		routes := func(situation string, paths ...string) {
			for _, path := range paths {
				status, _, _ := strings.Cut(get(g, path), "\r")
				facts = append(facts, fmt.Sprintf("http %s: GET %s answers %s", situation, path, strings.Fields(status)[1]))
			}
		}
		awaitCheck := func(name string) {
			l.Eventually("check "+name+" to pass", func() bool { return g.Exec("drainhold", "check", name).ExitCode == 0 })
		}

		allocs := g.Place(lab.Job{Name: "web", Count: 2}, lab.Job{Name: "report", Type: lab.Batch})
		awaitCheck("ready")
		routes("in service", "/metrics", "/v1/health/live", "/v1/health/ready", "/v1/health/drained", "/v1/health/nonsense")
		facts = append(facts, fmt.Sprint("http: /v1/health/armed is served: ", !strings.Contains(get(g, "/v1/health/armed"), " 404 ")))
		_, err := g.Docker.CreateContainer(docker.CreateContainerOptions{
			Name:   "nomad_init_" + allocs[0].ID,
			Config: &docker.Config{Image: lab.PauseImage, Labels: map[string]string{lab.AllocLabel: allocs[0].ID}},
		})
		l.Must(err)
		following := g.Start("drainhold", "drain", "-fleet", "-json")
		following.WaitLine(`"kind":"cure"`)
		g.Sh("drainhold drain -force")
		following.Wait().WantExit(0)
		awaitCheck("drained")
		routes("drained", "/v1/health/ready", "/v1/health/drained")

		g.Sh("echo broken >>/etc/drainhold/drainhold.hcl; systemctl reload drainhold")
		var page string
		l.Eventually("the broken settings to show", func() bool {
			page = get(g, "/metrics")
			return strings.Contains(page, `warnings_total{code="config"`) && strings.Contains(page, "doctor_findings{")
		})
		facts = append(facts, metrics(page)...)

		l.Eventually("the verdict to be published", func() bool { return g.Info().Meta["unique.drainhold.verdict"] != "" && hook.verdict() != nil })
		facts = append(facts, hook.verdict()...)
		for key := range g.Info().Meta {
			if strings.Contains(key, "drainhold") {
				facts = append(facts, "node meta "+key)
			}
		}
		for key := range g.Info().LastDrain.Meta {
			facts = append(facts, "drain meta "+key)
		}
		slots, _, err := l.Nomad.Variables().Read("drainhold/fleet/default", nil)
		l.Must(err)
		facts = append(facts, topFields(l, "variable drainhold/fleet/default node_ID", slots.Items["node_"+g.ID])...)
		g.Sh("systemctl stop drainhold")
		wantStillOffered(l, "agent.txt", append(facts, journalLayout(l, g.Path("/var/lib/drainhold/journal.db"))...))
	})
}

// get returns a whole reply from the default address. The guest has no HTTP client.
func get(g *lab.Guest, path string) string {
	return g.Exec("bash", "-ec", `exec 3<>/dev/tcp/127.0.0.1/4656; printf 'GET %s HTTP/1.0\r\n\r\n' "$0" >&3; cat <&3`, path).WantExit(0).Stdout
}

var (
	typeLine   = regexp.MustCompile(`(?m)^# TYPE (drainhold_\w+) (\w+)$`)
	labelPairs = regexp.MustCompile(`="(\\.|[^"\\])*"`)
)

func metrics(page string) (facts []string) {
	for _, metric := range typeLine.FindAllStringSubmatch(page, -1) {
		for _, series := range regexp.MustCompile(`(?m)^(`+metric[1]+`(?:\{.*\})?) `).FindAllStringSubmatch(page, -1) {
			facts = append(facts, "metric "+labelPairs.ReplaceAllString(series[1], "")+": "+metric[2])
		}
	}
	return facts
}

// journalLayout names the buckets, and the notes whose names are put together as the agent runs.
func journalLayout(l *lab.Lab, path string) (facts []string) {
	db, err := bolt.Open(path, os.ModePerm, &bolt.Options{ReadOnly: true})
	l.Must(err)
	defer db.Close()
	l.Must(db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			facts = append(facts, fmt.Sprintf("journal bucket %s", name))
			return bucket.ForEach(func(key, value []byte) error {
				if string(name) == "meta" && string(key) == "format" {
					facts = append(facts, fmt.Sprintf("journal format %x", value))
				} else if strings.HasPrefix(string(key), "outbox/") && json.Unmarshal(value, new(uint64)) == nil {
					facts = append(facts, fmt.Sprintf("journal %s/%s: integer", name, key))
				}
				return nil
			})
		})
	}))
	return facts
}

// webhook keeps the delivery of a verdict as it came.
type webhook struct {
	l      *lab.Lab
	url    string
	mu     sync.Mutex
	header http.Header
	body   string
}

func listen(l *lab.Lab, g *lab.Guest) *webhook {
	// The lab's address on the guest's network is the one from which it would reach the guest.
	probe, err := net.Dial("udp", net.JoinHostPort(g.IP, "9"))
	l.Must(err)
	defer probe.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: probe.LocalAddr().(*net.UDPAddr).IP})
	l.Must(err)
	hook := &webhook{l: l, url: "http://" + listener.Addr().String()}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPost && strings.Contains(string(body), `"kind":"verdict"`) {
				hook.mu.Lock()
				defer hook.mu.Unlock()
				hook.header, hook.body = r.Header, string(body)
			}
		}))
	}()
	return hook
}

func (w *webhook) verdict() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.body == "" {
		return nil
	}
	facts := topFields(w.l, "webhook verdict", w.body)
	for name := range w.header {
		if !slices.Contains([]string{"Accept-Encoding", "Content-Length"}, name) {
			facts = append(facts, "webhook header "+name)
		}
	}
	return facts
}
