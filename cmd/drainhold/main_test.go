package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// isolate points every path and address at something that the test owns.
func isolate(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("NOMAD_ADDR", "unix://"+filepath.Join(dir, "nomad.sock"))
	t.Setenv("DRAINHOLD_STATE_DIR", filepath.Join(dir, "state"))
	t.Setenv("DRAINHOLD_SOCKET", filepath.Join(dir, "agent.sock"))
	t.Setenv("DRAINHOLD_CONFIG", dir)
	return dir
}

func exitOf(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	} else if err != nil {
		return exitNotStarted
	}
	return exitDone
}

func TestBadUsageGetsOneLineWithTheCure(t *testing.T) {
	dir := isolate(t)
	for args, want := range map[string]string{
		"drian":                             "did you mean drain?",
		"hook":                              "`hook stop`",
		"drain -dedline 5m":                 "did you mean -deadline?",
		"drain --deadline 5":                "with its unit",
		"drain -timeout -5s":                "positive duration",
		"drain -force -deadline 5s":         "exclude each other",
		"drain -force -no-deadline":         "exclude each other",
		"drain -enable -disable":            "exclude each other",
		"drain -disable -force":             "leave out the flags",
		"drain -monitor -deadline 1m":       "on its own terms",
		"drain -keep-ineligible":            "goes with -disable",
		"fleet pause web-1":                 "takes only flags; see",
		"drain -meta nothing":               "KEY=VALUE",
		"drain -meta drainhold=mine":        "choose another",
		"drain -self client-1":              "acts on this host's node",
		"drain -address ftp://127.0.0.1":    "write it like http://127.0.0.1:4646",
		"drain -config " + dir + "/missing": "check -config",
		"drain":                             "nothing is listening",
		"resume":                            "nothing is listening",
		"status":                            "nothing is listening",
	} {
		err := dispatch(context.Background(), strings.Fields(args))
		if exitOf(err) != exitNotStarted || len(errorLines(err)) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("drainhold %s: got exit %d and %v, want exit 2 and one line with %q", args, exitOf(err), err, want)
		}
	}
}

func TestEveryCommandsHelpHasAnExampleThatParses(t *testing.T) {
	for _, c := range commands {
		flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		c.define(flags)
		var help strings.Builder
		c.printHelp(&help, flags)
		_, example, found := strings.Cut(help.String(), "Example:\n")
		first, _, _ := strings.Cut(example, "\n")
		_, args, named := strings.Cut(first, "drainhold "+c.name)
		if !found || !named {
			t.Errorf("%s has no example of itself:\n%s", c.name, &help)
		}
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Errorf("the example of %s does not parse: %v", c.name, err)
		}
	}
}

func TestConfigValidateListsEachMistakeOnItsOwnLine(t *testing.T) {
	path := filepath.Join(isolate(t), "a.hcl")
	if err := os.WriteFile(path, []byte("log_levl = \"info\"\nshutdown {\n  timeout = \"2h\"\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := dispatch(context.Background(), []string{"config", "validate", path})
	if exitOf(err) != exitNotStarted {
		t.Fatalf("got %v, want exit 2", err)
	}
	lines := errorLines(err)
	if len(lines) != 2 || !strings.HasPrefix(lines[0], path+":1: ") || !strings.HasPrefix(lines[1], path+":3: ") {
		t.Errorf("got %q, want lines 1 and 3", lines)
	}
}
