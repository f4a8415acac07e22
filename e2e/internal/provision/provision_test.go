package provision

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const fakeNomad = "#!/bin/sh\necho Nomad v1.2.3\n"

// release serves version 1.2.3 on loopback, to a host with an empty cache and an empty PATH.
type release struct {
	request
	archive   []byte
	sums      string
	downloads atomic.Int32
}

func newRelease(t *testing.T) *release {
	t.Setenv("DRAINHOLD_LAB_CACHE", t.TempDir())
	t.Setenv("PATH", t.TempDir())

	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	file, err := writer.Create("nomad")
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.Write([]byte(fakeNomad))
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprintf("nomad_1.2.3_%s_%s.zip", runtime.GOOS, runtime.GOARCH)
	r := &release{archive: archive.Bytes()}
	r.sums = fmt.Sprintf("%064d  nomad_1.2.3_plan9_386.zip\n%x  %s\n", 0, sha256.Sum256(r.archive), name)

	mux := http.NewServeMux()
	mux.HandleFunc("/nomad/1.2.3/nomad_1.2.3_SHA256SUMS", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, r.sums) })
	mux.HandleFunc("/nomad/1.2.3/"+name, func(w http.ResponseWriter, _ *http.Request) {
		r.downloads.Add(1)
		_, _ = w.Write(r.archive)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	r.request = request{name: "nomad", version: "1.2.3", releaseURL: server.URL}
	return r
}

func TestReleaseIsDownloadedOnceForConcurrentCallers(t *testing.T) {
	r := newRelease(t)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			program, err := provide(t.Context(), r.request)
			if content, _ := os.ReadFile(program.Path); err != nil || string(content) != fakeNomad {
				t.Errorf("got %q, %v", content, err)
			}
		})
	}
	callers.Wait()
	if got := r.downloads.Load(); got != 1 {
		t.Errorf("%d downloads, want 1", got)
	}
}

func TestBadReleaseIsRefusedAndNotCached(t *testing.T) {
	for want, spoil := range map[string]func(*release){
		"has checksum":     func(r *release) { r.archive = append(r.archive, 0) },
		"does not list":    func(r *release) { r.sums = "" },
		"404":              func(r *release) { r.version = "9.9.9" },
		"is not a version": func(r *release) { r.version = "../latest" },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRelease(t)
			spoil(r)
			if _, err := provide(t.Context(), r.request); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
			if kept, _ := filepath.Glob(os.Getenv("DRAINHOLD_LAB_CACHE") + "/*/bin"); len(kept) > 0 {
				t.Errorf("the cache kept %v", kept)
			}
		})
	}
}

func TestPathIsUsedUnlessAnotherVersionWasAskedFor(t *testing.T) {
	r := newRelease(t)
	installed := filepath.Join(os.Getenv("PATH"), "nomad")
	if err := os.WriteFile(installed, []byte("#!/bin/sh\necho Nomad v1.9.0\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if program, err := provide(t.Context(), r.request); err != nil || program.Path == installed || program.Version != "1.2.3" {
		t.Errorf("asked for 1.2.3, got %+v, %v", program, err)
	}
	r.anyOnPath = true
	if program, err := provide(t.Context(), r.request); err != nil || program != (Program{installed, "1.9.0"}) {
		t.Errorf("asked for any version, got %+v, %v", program, err)
	}
}
