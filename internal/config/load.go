package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/textfile"
)

// Read reads a configuration file, or a directory's .hcl and .json files in the
// order of their names. A later setting replaces an earlier one.
func Read(path string) (Config, error) {
	c := Default()
	files, err := filesAt(path)
	if errors.Is(err, fs.ErrNotExist) && path == defaultFile {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("cannot read the configuration: %w; check -config or DRAINHOLD_CONFIG", err)
	}
	var errs []error
	for _, file := range files {
		errs = append(errs, readFile(&c, file))
	}
	return c, errors.Join(errs...)
}

func filesAt(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if kind := strings.ToLower(filepath.Ext(name)); (kind == ".hcl" || kind == ".json") && name[0] != '.' && !entry.IsDir() {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, err
}

func readFile(c *Config, path string) error {
	data, err := textfile.Read(path)
	if err != nil {
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	body, problems := parse(path, data)
	if !problems.HasErrors() {
		problems = rootSection(c).decode(body)
		vetSettings(c.Steps, path, func(step Step) bool { return step.Distrust == unvetted })
	}
	return describe(path, problems)
}

// Load returns the settings in force.
func Load(paths Paths, overrides Overrides) (Config, error) {
	c, err := Read(paths.Config)
	if err != nil {
		return c, err
	}
	return overrides.Apply(c)
}

// lastGoodWait bounds each use of the copy, whose disk may hang.
const lastGoodWait = 2 * time.Second

func lastGoodPath(paths Paths) string { return filepath.Join(paths.StateDir, "last-good-config.json") }

// LoadOrLastGood is for what must run whatever the configuration's state. It
// keeps a copy of good settings, and with a broken file returns that copy or the
// defaults, along with an error that says so.
func LoadOrLastGood(paths Paths, overrides Overrides) (Config, error) {
	c, fileErr := Read(paths.Config)
	if fileErr == nil {
		// The journal, in the same directory, reports a bad disk.
		good := c
		_ = bounded.Do(lastGoodPath(paths), lastGoodWait, func() error { return keep(paths, good) })
	} else {
		c = Default()
		using := "the last good settings"
		path := lastGoodPath(paths)
		saved, err := bounded.Get(path, lastGoodWait, func() ([]byte, error) { return os.ReadFile(path) })
		if err != nil || json.Unmarshal(saved, &c) != nil {
			c, using = Default(), "the default settings"
		}
		vetSettings(c.Steps, path, func(step Step) bool { return step.Distrust == "" })
		fileErr = fmt.Errorf("the configuration is broken, so %s are in use: %w", using, fileErr)
	}
	c, envErr := overrides.Apply(c)
	return c, errors.Join(fileErr, envErr)
}

func keep(paths Paths, c Config) error {
	data, err := json.Marshal(c)
	if saved, _ := os.ReadFile(lastGoodPath(paths)); err != nil || bytes.Equal(saved, data) {
		return err
	}
	if err := os.MkdirAll(paths.StateDir, 0o700); err != nil {
		return err
	}
	return textfile.Write(lastGoodPath(paths), data)
}
