// Package textfile reads and writes small files as people and editors save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"

	"github.com/drainhold/drainhold/internal/api"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is far above any real configuration or token file.
const MaxSize = 1 << 20

// Read returns a file's text as UTF-8, with Unix line ends and no byte-order mark.
func Read(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, api.Problemf("%s is larger than 1 MiB", path).WithCure("check that it is the right file")
	}
	if data, _, err = transform.Bytes(encodings.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// A newline appended to UTF-16 is half a character.
	data = bytes.TrimSuffix(data, []byte("\ufffd"))
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(data, []byte("\r"), []byte("\n")), nil
}

// Token returns the token in a file, or "" for an empty file. Its error never
// quotes the file's content.
func Token(path string) (string, error) {
	data, err := Read(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the token file: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if odd := api.FirstOdd(token); odd != "" {
		return "", fmt.Errorf("the token file %s holds more than a token: %s; keep only the secret ID in it", path, odd)
	} else if strings.ContainsFunc(token, func(r rune) bool { return r > unicode.MaxASCII || unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return "", fmt.Errorf("the token file %s holds more than a token; keep only the secret ID in it", path)
	}
	return token, nil
}

// Stamp changes whenever one of the files is replaced or rewritten.
func Stamp(paths ...string) string {
	var stamp strings.Builder
	for _, path := range paths {
		if info, err := os.Stat(path); path != "" && err == nil {
			fmt.Fprint(&stamp, info.ModTime().UnixNano(), info.Size())
			if stat, ok := info.Sys().(*syscall.Stat_t); ok {
				fmt.Fprint(&stamp, " ", stat.Ino)
			}
		}
		stamp.WriteByte(';')
	}
	return stamp.String()
}

// Write replaces a private file, so that a power cut leaves the old or the new one.
func Write(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
