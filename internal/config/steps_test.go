package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeMode(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	} else if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func stepBlock(name, body string) string { return "step \"" + name + "\" {\n" + body + "\n}\n" }

const goodStep = "when = \"before_drain\"\ncommand = [\"/bin/true\"]"

func TestMistakesInStepsAndTheMetricsAddressAreNamed(t *testing.T) {
	for settings, want := range map[string]string{
		stepBlock("a b", goodStep):                                    "needs a name",
		stepBlock("a", `command = ["/bin/true"]`):                     "needs when",
		stepBlock("a", `when = "before"`):                             "choose one of before_drain",
		stepBlock("a", `when = "after_return"`):                       "needs a command",
		stepBlock("a", `command = "/bin/true"`):                       "must be a list",
		stepBlock("a", `command = ["apt-get", "update"]`):             "absolute path",
		stepBlock("a", `command = ["/usr/bin/apt-get update"]`):       "there is no shell",
		stepBlock("a", `command = ["/bin/echo", "${HOME}"]`):          "$${",
		stepBlock("a", `command = ["/bin/echo", "\u0000"]`):           "NUL",
		stepBlock("a", goodStep+"\ntimeout = 30"):                     "with its unit",
		stepBlock("a", goodStep+"\nenv = { NOMAD_TOKEN = \"x\" }"):    "no token",
		stepBlock("a", goodStep+"\nenv = { DRAINHOLD_STEP = \"x\" }"): "drainhold sets",
		stepBlock("a", goodStep+"\nenv = { \"A=B\" = \"x\" }"):        "use letters",
		stepBlock("a", goodStep) + stepBlock("a", goodStep):           "twice",
		`metrics_addr = "4657"`:                                       "an IP address and a port",
		`metrics_addr = "0.0.0.0:0"`:                                  "an IP address and a port",
	} {
		_, err := Read(writeMode(t, filepath.Join(t.TempDir(), "a.hcl"), settings, 0o600))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", settings, err, want)
		}
	}
}

func TestAStepIsRefusedIfOthersCouldChangeIt(t *testing.T) {
	dir, programs := t.TempDir(), t.TempDir()
	loose := writeMode(t, filepath.Join(programs, "loose"), "", 0o775)
	running := func(name, command string) string {
		return stepBlock(name, "when = \"before_reboot\"\ncommand = ["+command+"]")
	}
	writeMode(t, filepath.Join(dir, "1.hcl"), stepBlock("replaced", goodStep)+stepBlock("good", goodStep)+
		running("program", `"`+loose+`"`)+running("script", `"/bin/sh", "-e", "`+loose+`"`)+running("inline", `"/bin/sh", "-ec", "/bin/true; /bin/true"`), 0o644)
	writeMode(t, filepath.Join(dir, "2.hcl"), stepBlock("replaced", goodStep), 0o666)
	paths := Paths{Config: dir, StateDir: t.TempDir()}
	check := func(c Config) {
		t.Helper()
		var refused []string
		for _, step := range c.Steps {
			if err := VetStep(step); err != nil && strings.Contains(err.Error(), "chmod go-w") {
				refused = append(refused, step.Name)
			} else if err != nil {
				t.Errorf("%s: %v", step.Name, err)
			}
		}
		if len(c.Steps) != 5 || !slices.Equal(refused, []string{"replaced", "program", "script"}) {
			t.Errorf("of %d steps, %q are refused", len(c.Steps), refused)
		}
	}
	c, err := LoadOrLastGood(paths, nil)
	if err != nil {
		t.Fatal(err)
	}
	check(c)

	// The last good settings are no way round it.
	writeMode(t, filepath.Join(dir, "2.hcl"), "{", 0o644)
	c, _ = LoadOrLastGood(paths, nil)
	check(c)
}
