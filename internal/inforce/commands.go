package inforce

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/drainhold/drainhold/internal/bounded"
)

// scriptSize is how much of a script is read.
const scriptSize = 128 << 10

// execution is an entry of a property such as ExecStop. D-Bus fills the fields in order.
type execution struct {
	Path                                             string
	Args                                             []string
	IgnoreErrors                                     bool
	Started, StartedMonotonic, Ended, EndedMonotonic uint64
	PID                                              uint32
	Code, Status                                     int32
}

// command is a unit's command line, or a script that the line names.
type command struct{ script, text string }

var absolutePath = regexp.MustCompile(`(?:^|[\s;&|(])(/[^\s;&|)'"]+)`)

func (m *manager) commands(unit, setting string) (found []command) {
	for _, e := range property[[]execution](m, unit, "Service", setting) {
		line := strings.Join(append([]string{e.Path}, e.Args[min(1, len(e.Args)):]...), " ")
		found = append(found, command{text: line})
		byShell := slices.Contains([]string{"sh", "bash", "dash"}, filepath.Base(e.Path))
		for _, match := range absolutePath.FindAllStringSubmatch(line, -1) {
			path := match[1]
			given := byShell && len(e.Args) > 1 && e.Args[1] == path
			if text, _ := bounded.Get(path, diskWait, func() (string, error) { return readScript(path, given) }); text != "" {
				found = append(found, command{path, text})
			}
		}
	}
	return found
}

// readScript returns "" for a file without a "#!" line, unless a shell is given it to run.
func readScript(path string, given bool) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || (!given && info.Mode()&0o111 == 0) {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var start [2]byte
	if _, err := file.ReadAt(start[:], 0); err != nil || (!given && string(start[:]) != "#!") {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, scriptSize))
	return string(text), err
}
