package provision

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const hashicorpReleases = "https://releases.hashicorp.com"

// download unpacks a program from its release archive to dest, if the archive matches the
// release's SHA256SUMS.
func download(ctx context.Context, r request, dest string) error {
	base := fmt.Sprintf("%s/%s/%s/", r.releaseURL, r.name, r.version)
	archiveName := fmt.Sprintf("%s_%s_%s_%s.zip", r.name, r.version, runtime.GOOS, runtime.GOARCH)

	sums, err := get(ctx, fmt.Sprintf("%s%s_%s_SHA256SUMS", base, r.name, r.version))
	if err != nil {
		return err
	}
	want, ok := checksumOf(archiveName, string(sums))
	if !ok {
		return fmt.Errorf("SHA256SUMS does not list %s; put %s on PATH instead", archiveName, r.name)
	}
	archive, err := get(ctx, base+archiveName)
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(archive)); got != want {
		return fmt.Errorf("%s has checksum %s, but SHA256SUMS says %s; try again, or put %s on PATH", archiveName, got, want, r.name)
	}

	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return fmt.Errorf("open %s: %w", archiveName, err)
	}
	program, err := fs.ReadFile(files, r.name)
	if err != nil {
		return fmt.Errorf("unpack %s: %w", archiveName, err)
	}
	if err := os.MkdirAll(filepath.Dir(dest), 0o755); err != nil {
		return err
	}
	return os.WriteFile(dest, program, 0o755)
}

func checksumOf(file, sums string) (string, bool) {
	for line := range strings.Lines(sums) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[1] == file {
			return fields[0], true
		}
	}
	return "", false
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
