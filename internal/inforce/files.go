package inforce

import (
	"bytes"
	"time"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/textfile"
)

const diskWait = 2 * time.Second

// setting is one line of a file in systemd's syntax.
type setting struct{ file, section, name, value string }

// readSettings passes over a file that cannot be read, as systemd does.
func readSettings(files ...string) (settings []setting) {
	for _, file := range files {
		data, _ := bounded.Get(file, diskWait, func() ([]byte, error) { return textfile.Read(file) })
		options, _ := unit.DeserializeOptions(bytes.NewReader(data))
		for _, option := range options {
			settings = append(settings, setting{file, option.Section, option.Name, option.Value})
		}
	}
	return settings
}

// settings serves only to name the file to mend. What is in force is asked of systemd.
func (m *manager) settings(name string) []setting {
	return readSettings(append([]string{m.text(name, "FragmentPath")}, property[[]string](m, name, "Unit", "DropInPaths")...)...)
}
