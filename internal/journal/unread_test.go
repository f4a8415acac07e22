package journal

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestAJournalThatWasSlowAtTheStartIsSeenToAnswerAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "journal.db")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	j, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	if !errors.Is(j.Trouble(), ErrUnread) || Answers(dir) {
		t.Errorf("the trouble is %v, and the disk answers: %t", j.Trouble(), Answers(dir))
	}
	if err := errors.Join(os.WriteFile(path, nil, 0), os.Remove(path)); err != nil {
		t.Fatal(err)
	}
	for end := time.Now().Add(5 * time.Second); !Answers(dir); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("the disk is not seen to answer")
		}
	}
}
