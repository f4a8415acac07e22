package main

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

func page(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestTheManualNamesEveryCommandAndFlag(t *testing.T) {
	reference := page(t, "docs/reference.md")
	flagPages := reference + page(t, "docs/rolling-reboots.md") + page(t, "docs/fleet.md") + page(t, "docs/views.md") + page(t, "docs/health.md")
	for _, c := range commands {
		if !strings.Contains(reference, "`"+c.name+"`") {
			t.Errorf("the reference lacks the command %s", c.name)
		}
		flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
		c.define(flags)
		flags.VisitAll(func(f *flag.Flag) {
			if !regexp.MustCompile("[` ]-" + f.Name + `\b`).MatchString(flagPages) {
				t.Errorf("the manual lacks the flag -%s of %s", f.Name, c.name)
			}
		})
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	var source strings.Builder
	for _, dir := range []string{"agent", "allocwatch", "cmd", "dockerstop", "drain", "internal"} {
		err := filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			data, err := os.ReadFile(path)
			source.Write(data)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	cells := regexp.MustCompile("(?m)^\\| `([^|]+)` \\|").FindAllStringSubmatch(page(t, "docs/troubleshooting.md"), -1)
	if len(cells) == 0 {
		t.Fatal("found no messages")
	}
	for _, cell := range cells {
		for message := range strings.SplitSeq(cell[1], "`, `") {
			if !strings.Contains(source.String(), message) {
				t.Errorf("no message says %q", message)
			}
		}
	}
}

func TestTheDocsLinksAndTestNamesExist(t *testing.T) {
	var tests strings.Builder
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		data, err := os.ReadFile(path)
		tests.Write(data)
		return err
	})
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages, %v", len(pages), err)
	}
	for _, path := range append(pages, filepath.Join(root, "README.md")) {
		content := page(t, strings.TrimPrefix(path, root))
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(content, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(path), link[1])
			}
		}
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(content, -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s names %s, which does not exist", filepath.Base(path), name[1])
			}
		}
	}
}
