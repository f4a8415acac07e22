package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhatWouldNotBeHonouredIsRefused(t *testing.T) {
	if err := os.WriteFile(filepath.Join(isolate(t), "a.hcl"), []byte("drain { wait_replacements = true }"), 0o600); err != nil {
		t.Fatal(err)
	}
	// Only a command that is accepted gets as far as Nomad.
	const accepted = "nothing is listening"
	for args, want := range map[string]string{
		"drain -enable=false":                  "use -disable",
		"drain --enable=0 -dry-run":            "use -disable",
		"drain -self=false":                    "this host's node alone",
		"drain -yes=false":                     "never asks",
		"drain -wait-replacements=false":       "drain.wait_replacements is set",
		"drain -monitor -m why":                "leave out -m",
		"drain -timeout=2562047h47m16s":        "at most 876000h",
		"drain -deadline=2562047h":             "at most 876000h",
		"reboot -slot-wait=2562047h":           "at most 876000h",
		"drain 4":                              "two or more characters",
		"drain 4d2b 5e3c":                      `unexpected argument "5e3c"`,
		"drain -force false":                   `unexpected argument "false"`,
		"drain \u2013force":                    "U+2013, a typographic dash",
		"drain -force\u00a0-yes":               "U+00A0, a non-breaking space",
		"drain\u00a0-force":                    `drain\u00a0-force`,
		"config validate -config /one /two":    "give one file",
		"drain -token secret\u200b":            "the Nomad token has U+200B",
		"drain -enable=false -disable":         accepted,
		"drain -enable=true -force=false":      accepted,
		"drain -self=false 4d2b":               accepted,
		"drain -timeout 876000h -m false -yes": accepted,
	} {
		if err := dispatch(t.Context(), strings.Split(args, " ")); exitOf(err) != exitNotStarted || !strings.Contains(err.Error(), want) {
			t.Errorf("drainhold %s: got exit %d and %v, want exit 2 with %q", args, exitOf(err), err, want)
		}
	}
}
