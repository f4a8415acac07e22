package inforce

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/drainhold/drainhold/internal/sdbus"
)

const (
	ownDropIn = "zz-drainhold.conf"
	dropIns   = "systemd/logind.conf.d"
	// hider has no setting, so that the administrator's own stays the one in force.
	hider = "# Written by drainhold. It hides the package's file of this name, which would\n# lower the InhibitDelayMaxSec that an earlier file sets.\n"
)

// searched has logind's directories, strongest first.
var searched = []string{"etc", "run", "usr/local/lib", "usr/lib", "lib"}

// logindFiles is the root under which logind's settings are.
type logindFiles string

func (root logindFiles) path(elem ...string) string {
	return filepath.Join(string(root), filepath.Join(elem...))
}

// inOrder lists the files as logind reads them: the main one, and then the drop-ins by name.
// Only the drop-ins whose names sort before the given one are listed, or all if it is empty.
func (root logindFiles) inOrder(before string) []string {
	var main string
	byName := map[string]string{}
	for _, dir := range slices.Backward(searched) {
		if _, err := os.Stat(root.path(dir, "systemd/logind.conf")); err == nil {
			main = root.path(dir, "systemd/logind.conf")
		}
		files, _ := filepath.Glob(root.path(dir, dropIns, "*.conf"))
		for _, file := range files {
			byName[filepath.Base(file)] = file
		}
	}
	files := []string{main}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if before == "" || name < before {
			files = append(files, byName[name])
		}
	}
	return files
}

// delayCap returns the last valid InhibitDelayMaxSec, and its file.
func delayCap(files ...string) (limit time.Duration, file string) {
	for _, s := range readSettings(files...) {
		if span, valid := timeSpan(s.value); valid && s.section == "Login" && s.name == "InhibitDelayMaxSec" {
			limit, file = span, s.file
		}
	}
	return limit, file
}

func (root logindFiles) cureFile() string {
	_, file := delayCap(root.inOrder("")...)
	name := filepath.Base(file)
	switch {
	case strings.HasPrefix(file, root.path("etc")+"/"):
		return file
	case name > ownDropIn:
		// This sorts just after that file, and leaves its other settings alone.
		return root.path("etc", dropIns, strings.TrimSuffix(name, ".conf")+"_drainhold.conf")
	}
	return root.path("etc", dropIns, ownDropIn)
}

// yield hides the package's drop-in while it would lower the limit, and reports whether that changed.
func (root logindFiles) yield() (changed bool, err error) {
	own, _ := delayCap(root.path("usr/lib", dropIns, ownDropIn))
	theirs, _ := delayCap(root.inOrder(ownDropIn)...)
	file := root.path("run", dropIns, ownDropIn)
	content, err := os.ReadFile(file)
	switch hide := own > 0 && theirs > own; {
	case hide && errors.Is(err, fs.ErrNotExist):
		return true, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(hider), 0o644))
	case !hide && string(content) == hider:
		return true, os.Remove(file)
	}
	return false, nil
}

// KeepHigherDelayCap keeps the package from lowering an InhibitDelayMaxSec that another file
// sets. logind takes the last value that it reads, and no file can say "at least".
func KeepHigherDelayCap(ctx context.Context) error {
	if changed, err := logindFiles("/").yield(); err != nil || !changed {
		return err
	}
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		if err := conn.KillUnitWithTarget(ctx, "systemd-logind.service", dbus.Main, int32(syscall.SIGHUP)); err != nil {
			return fmt.Errorf("cannot have logind read its settings again: %w", err)
		}
		return nil
	})
}
