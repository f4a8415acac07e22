package pluginhost

import "github.com/drainhold/drainhold/internal/trusted"

// CheckPath reports whether path is a program that nobody but root and this
// process's user can change or replace.
func CheckPath(path string) error { return trusted.Program(path, "plugin") }
