package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// clearEnv hides the settings of whoever runs the tests.
func clearEnv(t *testing.T) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "NOMAD" || prefix == "CONSUL" || prefix == "DOCKER" || prefix == "DRAINHOLD" {
			t.Setenv(name, "")
		}
	}
}

func TestHCLAndJSONGiveTheSameSettingsHoweverTheyWereSaved(t *testing.T) {
	want := Default()
	want.LogLevel = "debug"
	want.Nomad.Address, want.Nomad.TokenFile, want.Nomad.Unit = "localhost:4646", "/etc/drainhold/nomad.token", "nomad-client.service"
	want.Shutdown.Timeout, want.Shutdown.RerunBatch = 10*time.Minute, false
	want.Boot.Checks = []Check{{Name: "mounts", Command: []string{"/usr/bin/mountpoint", "-q", "/data"}, Timeout: 10 * time.Second}}
	want.Plugins = []Plugin{{
		Name: "haproxy", Path: "/usr/lib/drainhold/drainhold-haproxy", Advisory: true,
		Settings: map[string]string{"socket": "/run/haproxy/admin.sock", "drain": "true"},
	}}
	for _, name := range []string{"full.hcl", "full.json"} {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		plain := string(data)
		for form, content := range map[string]string{
			"plain": plain, "CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "byte-order mark": "\ufeff" + plain,
			"no final newline": strings.TrimSpace(plain),
		} {
			if got, err := Read(write(t, t.TempDir(), name, content)); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %s: got %+v, %v\nwant %+v", name, form, got, err, want)
			}
		}
	}
}

func TestADirectorysLaterFilesReplaceOnlyWhatTheySet(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "10-base.hcl", "shutdown {\n timeout = \"2m\"\n server_wait = \"9s\"\n}\n")
	write(t, dir, "20-site.json", `{"shutdown": {"timeout": "3m"}}`)
	write(t, dir, "drainhold.env", "NOMAD_TOKEN=x\n")
	write(t, dir, "10-base.hcl.dpkg-old", "broken {")
	c, err := Read(dir)
	if err != nil || c.Shutdown.Timeout != 3*time.Minute || c.Shutdown.ServerWait != 9*time.Second {
		t.Errorf("got %+v, %v", c.Shutdown, err)
	}
}

func TestAMistakeIsNamedWithItsLineAndCure(t *testing.T) {
	for content, want := range map[string]string{
		"\nshutdown {\n  timout = \"5m\"\n}":                  `:3: An argument named "timout" is not expected here. Did you mean "timeout"?`,
		"shutdwon {\n}":                                       `:1: Blocks of type "shutdwon" are not expected here. Did you mean "shutdown"?`,
		"{\n\"shutdown\": {\"timout\": \"5m\"}}":              `:2: No argument or block type is named "timout". Did you mean "timeout"?`,
		"timeout = \"5m\"":                                    "It belongs in the shutdown block.",
		"nomad {\n  token = \"hunter2\"\n}":                   "use token_file or the environment",
		"shutdown {\n  timeout = 300\n}":                      `:2: timeout is "300"; write a duration with its unit`,
		"shutdown {\n  timeout = \"26m\"\n}":                  "must be between 5s and 25m0s",
		"log_level = debug":                                   "put text in double quotes",
		"node_meta = \"yes\"":                                 "must be true or false",
		"http_addr = \"0.0.0.0:4656\"":                        "use a loopback address",
		"nomad {\n  token_file = \"token\"\n}":                "give an absolute path",
		"plugin \"docker\" {\n  path = \"/x\"\n}":             "name of a built-in witness",
		"plugin \"lb\" {\n}":                                  `:1: plugin "lb" needs a path`,
		"boot {\n  check \"up\" {\n  }\n}":                    `:2: check "up" needs either http or command`,
		"webhook {\n  url = \"hunter2.test/x\"\n}":            "must be a URL",
		"fleet {\n  max_concurrent = 0\n}":                    "from 1 to 50",
		"fleet {\n window {\n  start = \"2am\"\n }\n}":        `:3: start is "2am"; write a time on the 24-hour clock`,
		"fleet {\n window {\n  time_zone = \"Berlin\"\n }\n}": `name a zone such as "Europe/Berlin"`,
		"fleet {\n window {\n  days = [\"sat\"]\n }\n}":       ":2: window needs start, end and time_zone",
		"shutdown {\n":                                        ":1: There is no closing brace",
	} {
		_, err := Read(write(t, t.TempDir(), "c.hcl", content))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
	}
}

func TestFlagsWinOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	clearEnv(t)
	paths := Paths{Config: write(t, t.TempDir(), "c.hcl", "nomad {\n address = \"127.0.0.1:1\"\n region = \"file\"\n tls_server_name = \"file\"\n}\n")}
	t.Setenv("NOMAD_ADDR", "127.0.0.1:2")
	t.Setenv("NOMAD_REGION", "env")
	c, err := Load(paths, Overrides{"NOMAD_ADDR": "127.0.0.1:3"})
	if n := c.Nomad; err != nil || n.Address != "http://127.0.0.1:3" || n.Region != "env" || n.TLSServerName != "file" {
		t.Errorf("got %+v, %v", n, err)
	}
}

func TestAnAddressIsCompletedAsPeopleTypeIt(t *testing.T) {
	for typed, want := range map[string]string{
		"": "http://127.0.0.1:4646", "localhost": "http://localhost:4646", "127.0.0.1:5646/": "http://127.0.0.1:5646",
		"::1": "http://[::1]:4646", "[::1]:1": "http://[::1]:1", "HTTPS://localhost:4646/ui": "https://localhost:4646",
		"/run/nomad.sock": "unix:///run/nomad.sock",
	} {
		if got, err := NomadAddress(typed, false); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", typed, got, err, want)
		}
	}
	if got, _ := NomadAddress("localhost:4646", true); got != "https://localhost:4646" {
		t.Errorf("with TLS files set, got %q", got)
	}
	if !SameNomad("localhost:4646", "http://127.0.0.1:4646/") || SameNomad("127.0.0.1:4646", "127.0.0.1:5646") {
		t.Error("addresses are compared wrongly")
	}
}

func TestAPasswordInTheAddressIsKeptOutOfIt(t *testing.T) {
	clearEnv(t)
	c, err := Overrides{"NOMAD_ADDR": "http://ops:hunter2@localhost:4646"}.Apply(Default())
	if err != nil || c.Nomad.Address != "http://localhost:4646" || c.Nomad.HTTPAuth != "ops:hunter2" {
		t.Errorf("got %+v, %v", c.Nomad, err)
	}
}

func TestABrokenFileFallsBackToTheLastGoodSettings(t *testing.T) {
	clearEnv(t)
	t.Setenv("NOMAD_TOKEN", "hunter2")
	dir := t.TempDir()
	paths := Paths{Config: write(t, dir, "c.hcl", "broken {"), StateDir: filepath.Join(dir, "state")}
	c, err := LoadOrLastGood(paths, nil)
	if err == nil || !strings.Contains(err.Error(), "default settings") || c.Shutdown.Timeout != 5*time.Minute {
		t.Errorf("with nothing saved, got %v and %v", c.Shutdown.Timeout, err)
	}

	write(t, dir, "c.hcl", "shutdown {\n timeout = \"7m\"\n}\n")
	if _, err := LoadOrLastGood(paths, nil); err != nil {
		t.Fatal(err)
	}
	write(t, dir, "c.hcl", "shutdown {\n timeout = \"9m\"\n bogus = 1\n}\n")
	c, err = LoadOrLastGood(paths, nil)
	if err == nil || !strings.Contains(err.Error(), "last good settings") || c.Shutdown.Timeout != 7*time.Minute || c.Nomad.Token != "hunter2" {
		t.Errorf("got %v, token %q and %v; want 7m with the environment's token", c.Shutdown.Timeout, c.Nomad.Token, err)
	}
	if saved, err := os.ReadFile(lastGoodPath(paths)); err != nil || strings.Contains(string(saved), "hunter2") {
		t.Errorf("the saved settings are %s, %v; want them without the token", saved, err)
	}
}
