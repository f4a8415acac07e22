package config

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestSettingsPastALimitAreRefusedCheaply(t *testing.T) {
	repeat := strings.Repeat
	for name, c := range map[string]struct{ content, want string }{
		"a huge number":          {"\nlog_level = 1e99999999", ":2: the number"},
		"a tiny number":          {"log_level = 1e-99999999", ":1: the number"},
		"a long number":          {"log_level = " + repeat("7", 20_000), ":1: the number"},
		"a number in text":       {`log_level = "${1e99999999}"`, ":1: the number"},
		"a number in JSON":       {"{\n\"log_level\": 1e99999999}", ":2: the number"},
		"text used as a number":  {`log_level = "1e99999999" * 1`, ":1: the number"},
		"text made a number":     {`log_level = -"1e${99999999}"`, ":1: the number"},
		"text used as an index":  {`log_level = ["a"][("1e99999999")]`, ":1: the number"},
		"a growing product":      {"log_level = 1e99" + repeat(" * 1e99", 50), ":1: the number"},
		"text for a number":      {`fleet { max_concurrent = "1e99999999" }`, "from 1 to 50"},
		"lists":                  {"log_level = " + repeat("[", 20_000), "nested more than 32 deep"},
		"parentheses":            {"log_level = " + repeat("(", 20_000), "nested more than 32 deep"},
		"blocks":                 {repeat("a {\n", 5_000), ":33: the settings are nested"},
		"text in text":           {"log_level = " + repeat(`"${`, 5_000), "nested more than 32 deep"},
		"lists in JSON":          {`{"a": ` + repeat("[", 1_000_000), "nested more than 32 deep"},
		"lists in broken JSON":   {"{\"a\": \"\t" + repeat("[", 1_000_000) + `"}`, "nested more than 32 deep"},
		"a chain of signs":       {"node_meta = " + repeat("!", 20_000) + "true", "more than 100 operators"},
		"a chain of conditions":  {"log_level = " + repeat("true ? 1 : ", 2_000) + "1", "more than 100 operators"},
		"a loop":                 {"log_level = " + repeat("[for a in [1,2,3,4,5,6,7,8,9] : ", 12) + "a" + repeat("]", 12), "a loop"},
		"a loop that calculates": {`log_level = [for a in ["1e99999999"] : "x${a + 1}"]`, "a loop"},
		"a loop in text":         {`log_level = "` + repeat("%{for a in [1,2,3,4,5,6,7,8,9]}", 12) + repeat("%{endfor}", 12) + `"`, "a loop"},
		"a long list":            {"plugin \"p\" {\nargs = [" + repeat("1,", 20_000) + "]\n}", "more than 10000 words"},
		"a long list in JSON":    {`{"plugin": {"p": {"args": [` + repeat("1,", 400_000) + "1]}}}", "more than 10000 words"},
		"a mistake on each line": {repeat("a {}\n", 3_000), "and 2980 more mistakes"},
	} {
		path := write(t, t.TempDir(), "c.hcl", c.content)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		done := make(chan error, 1)
		go func() { _, err := Read(path); done <- err }()
		select {
		case err := <-done:
			if err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 8<<10 {
				t.Errorf("%s gave %.300v, want %q", name, err, c.want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%s is still being read", name)
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 128<<20 {
			t.Errorf("%s took %d MiB", name, (after.TotalAlloc-before.TotalAlloc)>>20)
		}
	}
}

func TestSettingsWithinTheLimitsAreRead(t *testing.T) {
	brackets := strings.Repeat("[{(", 100)
	for _, content := range []string{
		strings.Repeat("# "+brackets+" 1e99999999\n\n", 2_000) + "fleet { max_concurrent = 1 + 1 }\nnomad { region = \"" + brackets + "\" }",
		"fleet { max_concurrent = [for n in [2] : n][0] }\nnomad { region = \"%{for b in [1]}" + brackets + "%{endfor}\" }",
		`{"fleet": {"max_concurrent": 2e0}, "nomad": {"region": "` + brackets + `"}, "//": "\" 1e99999999 ` + brackets + `"}`,
	} {
		if c, err := Read(write(t, t.TempDir(), "c.hcl", content)); err != nil || c.Fleet.MaxConcurrent != 2 || c.Nomad.Region != brackets {
			t.Errorf("%.40q gave %d, %v", content, c.Fleet.MaxConcurrent, err)
		}
	}
}

func TestACharacterThatCannotBeSeenIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"\nlog_level\u00a0= \"info\"":          ":2: U+00A0, a non-breaking space",
		"shutdown {\n\u00a0\u00a0timeout=1\n}": ":2: U+00A0, a non-breaking space",
		"{\"log_level\":\u00a0\"info\"}":       ":1: U+00A0, a non-breaking space",
		"{\"log_level\u00a0\": \"info\"}":      `log_level\u00a0`,
		"log_level = \"info\"\u200b":           ":1: U+200B, an invisible character",
		"log_level = \u201cinfo\u201d":         ":1: U+201C, a curly quote",
		"log_level = \"info\"\n\ufeffa = 1":    ":2: U+FEFF, an invisible character",
		"log_level = \"info\" \u2705":          ":1: U+2705, '\u2705'",
		"log_level = \"info\"\x00":             ":1: U+0000, a control character",
		"nomad { region = \"a\u00a0b\" }}":     "must end with a newline",
	} {
		_, err := Read(write(t, t.TempDir(), "c.hcl", content))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
	}
}
