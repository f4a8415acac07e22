package journal

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/drainhold/drainhold/drain"
)

const colourKey Key[string] = "colour"

func open(t *testing.T, dir string) *Journal {
	t.Helper()
	j, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = j.Close() })
	return j
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func say(j *Journal, id string, messages ...string) {
	events := make([]drain.Event, len(messages))
	for i, message := range messages {
		events[i] = drain.Event{Drain: id, Message: message}
	}
	j.Commit(Change{Events: events})
}

func messages(events []drain.Event) string {
	var all []string
	for _, event := range events {
		all = append(all, event.Message)
	}
	return strings.Join(all, " ")
}

func TestEverythingSurvivesARestartAndNumbersGoOn(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	record := Record{State: drain.State{ID: "d", ForceAt: drain.Never, EndsAt: 42}, Boot: "b", First: 2}
	say(j, "", "before")
	j.Commit(Change{
		Events: []drain.Event{{Drain: "d", Message: "one"}}, Drains: []Record{record},
		Remember: []drain.Alloc{{ID: "a"}, {ID: "b"}}, Notes: []Note{colourKey.Set("red")},
	})
	j.Commit(Change{Forget: []string{"a"}})
	must(t, j.Close())

	j = open(t, dir)
	say(j, "", "aside")
	say(j, "d", "two")
	if events := j.Events(1, 10); messages(events) != "one aside two" || events[2].Seq != 4 {
		t.Errorf("got %+v", events)
	}
	if got := messages(j.EventsOf(record)); got != "one two" {
		t.Errorf("the drain's events are %q", got)
	}
	colour, _ := colourKey.Get(j)
	if !reflect.DeepEqual(j.Drains(), []Record{record}) || !reflect.DeepEqual(j.Allocs(), []drain.Alloc{{ID: "b"}}) || colour != "red" {
		t.Errorf("got %+v, %+v and %q", j.Drains(), j.Allocs(), colour)
	}
}

func TestTheLockAdmitsOneAndAPeekKeepsNothing(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	say(j, "", "real")
	if _, err := Open(dir); !errors.Is(err, ErrLocked) {
		t.Fatalf("a second Open gave %v", err)
	}
	peek, err := Peek(dir)
	must(t, err)
	say(peek, "", "scratch")
	if got := messages(peek.Events(0, 10)); got != "real scratch" {
		t.Errorf("the copy has %q", got)
	}
	must(t, peek.Close())
	must(t, j.Close())
	if got := messages(open(t, dir).Events(0, 10)); got != "real" {
		t.Errorf("the journal has %q", got)
	}
}

func TestSizeStaysBoundedAndTheNewestStays(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	bulk := strings.Repeat("x", 20_000)
	for range 150 {
		record := Record{State: drain.State{ID: "d", Verdict: &drain.Verdict{}}, First: j.Last() + 1}
		j.Commit(Change{Drains: []Record{record}, Events: []drain.Event{{Message: bulk}, {Message: bulk}, {Message: bulk}, {Message: bulk}}})
	}
	events, drains := j.Events(0, -1), j.Drains()
	if size := len(messages(events)); size > MaxEventBytes || size < MaxEventBytes/2 || events[len(events)-1].Seq != 600 {
		t.Errorf("%d bytes of events are kept, up to number %d", size, events[len(events)-1].Seq)
	}
	if drains[0].First < events[0].Seq || drains[len(drains)-1].First != 597 {
		t.Errorf("drains %d to %d are kept, with events from %d", drains[0].First, drains[len(drains)-1].First, events[0].Seq)
	}
	if info, err := os.Stat(filepath.Join(dir, fileName)); err != nil || info.Size() > 2*MaxEventBytes {
		t.Errorf("the file has %d bytes, %v", info.Size(), err)
	}
}

func TestADrainUnderWayKeepsItsEventsPastTheBound(t *testing.T) {
	j := open(t, t.TempDir())
	j.Commit(Change{Drains: []Record{{State: drain.State{ID: "d"}, First: 1}}})
	for range 6 {
		say(j, "d", strings.Repeat("x", MaxEventBytes/4))
	}
	if events := j.Events(0, -1); len(events) != 6 {
		t.Errorf("%d of 6 events are kept", len(events))
	}
}

func TestADamagedJournalIsSetAsideWhole(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	for range 50 {
		say(j, "", strings.Repeat("x", 500))
	}
	must(t, j.Close())
	good, err := os.ReadFile(filepath.Join(dir, fileName))
	must(t, err)
	noise := make([]byte, len(good))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	metaPages := 2 * os.Getpagesize()

	for name, damaged := range map[string][]byte{
		"text": []byte("not a database\n"), "noise": noise, "cut short": good[:metaPages+100],
		"noisy pages":  append(bytes.Clone(good[:metaPages]), noise[metaPages:]...),
		"zeroed pages": append(bytes.Clone(good[:metaPages]), make([]byte, len(good)-metaPages)...),
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, fileName), damaged, 0o600))
		j := open(t, dir)
		say(j, "", "fresh")
		if kept, err := os.ReadFile(j.SetAside()); err != nil || !bytes.Equal(kept, damaged) {
			t.Errorf("%s: the damaged file was not kept as it was: %v", name, err)
		}
		if got := messages(j.Events(0, 10)); got != "fresh" || j.Trouble() != nil {
			t.Errorf("%s: the new journal has %q, and trouble %v", name, got, j.Trouble())
		}
	}
}

func TestANewerFormatIsLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	j.update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, number(Format+1)) })
	must(t, j.Close())
	before, _ := os.ReadFile(filepath.Join(dir, fileName))

	j = open(t, dir)
	say(j, "", "in memory")
	if !errors.Is(j.Trouble(), errNewer) || messages(j.Events(0, 10)) != "in memory" {
		t.Errorf("got trouble %v and events %v", j.Trouble(), j.Events(0, 10))
	}
	must(t, j.Close())
	if after, _ := os.ReadFile(filepath.Join(dir, fileName)); !bytes.Equal(before, after) {
		t.Error("the newer journal was changed")
	}
}

func TestEventsOutliveADiskThatFailsForAWhile(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir)
	say(j, "", "before")
	must(t, j.disk.file.Close())
	say(j, "", strings.Repeat("x", 1<<20))
	say(j, "", "during")
	if j.trouble == nil || len(j.Events(0, 10)) != 3 {
		t.Fatalf("got trouble %v and %d events", j.trouble, len(j.Events(0, 10)))
	}
	j.triedAt = time.Time{}
	must(t, j.Trouble())
	say(j, "", "after")
	must(t, j.Close())
	if events := open(t, dir).Events(0, 10); len(events) != 4 || messages(events[2:]) != "during after" {
		t.Errorf("%d events reached the disk", len(events))
	}
}

func TestAnUnusableDirectoryStillGivesAJournal(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	j := open(t, filepath.Join(file, "state"))
	say(j, "", "kept")
	if j.Trouble() == nil || messages(j.Events(0, 10)) != "kept" {
		t.Errorf("got trouble %v and events %v", j.Trouble(), j.Events(0, 10))
	}
}

// The file was written by the first release. It must never be regenerated.
func TestFormat1StillOpensWhole(t *testing.T) {
	packed, err := os.Open("testdata/format1.db.gz")
	must(t, err)
	defer packed.Close()
	reader, err := gzip.NewReader(packed)
	must(t, err)
	data, err := io.ReadAll(reader)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))

	j := open(t, dir)
	if j.Trouble() != nil || j.SetAside() != "" || len(j.Drains()) != 1 || len(j.Allocs()) != 1 {
		t.Fatalf("got trouble %v, set aside %q, %d drains and %d allocations", j.Trouble(), j.SetAside(), len(j.Drains()), len(j.Allocs()))
	}
	record, alloc := j.Drains()[0], j.Allocs()[0]
	if s := record.State; !s.Returns() || !s.Request.Shutdown || s.Request.Timeout != 5*time.Minute || s.ForceAt != 200e9 || !s.Verdict.Clear || record.Boot != "boot-1" {
		t.Errorf("the drain reads %+v", record)
	}
	if alloc.Job != "web" || alloc.Type != drain.Service || alloc.Tasks[0].KillTimeout != 20*time.Second || alloc.Tasks[0].KillSignal != "SIGQUIT" {
		t.Errorf("the allocation reads %+v", alloc)
	}
	if events := j.EventsOf(record); len(events) != 2 || events[0].Alloc.Job != "web" || !events[1].Verdict.Clear {
		t.Errorf("the events read %+v", events)
	}
	if colour, _ := colourKey.Get(j); colour != "red" {
		t.Errorf("the note reads %q", colour)
	}
}
