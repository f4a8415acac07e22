package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestATokenIsReadHoweverItWasSaved(t *testing.T) {
	for _, content := range []string{"abc", "abc\n", "abc\r\n\r\n", "\ufeffabc\r\n", " abc \t", "\xff\xfea\x00b\x00c\x00\r\x00\n\x00", "\xfe\xff\x00a\x00b\x00c", "\xff\xfea\x00b\x00c\x00\n"} {
		if token, err := Token(file(t, content)); token != "abc" || err != nil {
			t.Errorf("%q gave %q, %v; want abc", content, token, err)
		}
	}
}

func TestAFileWithMoreThanATokenIsRefusedWithoutQuotingIt(t *testing.T) {
	_, err := Token(file(t, "Secret ID = hunter2\n"))
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "only the secret ID") {
		t.Errorf("got %v", err)
	}
}

func TestAHugeOrEndlessFileIsRefusedAtOnce(t *testing.T) {
	for _, path := range []string{file(t, strings.Repeat("#", MaxSize+1)), "/dev/zero"} {
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), "larger than 1 MiB") {
			t.Errorf("%s gave %v", path, err)
		}
	}
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := Read(pipe); len(data) != 0 || err != nil {
		t.Errorf("a pipe with no writer gave %q, %v; want nothing", data, err)
	}
}

func TestStampChangesWhenAFileIsReplaced(t *testing.T) {
	path := file(t, "old")
	before := Stamp(path)
	if err := Write(path, []byte("new")); err != nil {
		t.Fatal(err)
	}
	if data, _ := os.ReadFile(path); Stamp(path) == before || string(data) != "new" {
		t.Errorf("the stamp is still %q, with content %q", before, data)
	}
}
