package config

import (
	"cmp"
	"os"
	"path/filepath"
)

const (
	defaultFile     = "/etc/drainhold/drainhold.hcl"
	defaultStateDir = "/var/lib/drainhold"
	defaultSocket   = "/run/drainhold/agent.sock"
)

// Paths are where drainhold's own files are. None is a setting of the
// configuration file, so that they are known even when that is broken.
type Paths struct {
	// Config is a file or a directory. Only the default may be missing.
	Config   string
	StateDir string
	Socket   string
}

// FindPaths reads the environment. configFlag wins over DRAINHOLD_CONFIG.
func FindPaths(configFlag string) Paths {
	return Paths{
		Config:   cmp.Or(configFlag, os.Getenv("DRAINHOLD_CONFIG"), defaultFile),
		StateDir: cmp.Or(os.Getenv("DRAINHOLD_STATE_DIR"), ownStateDir()),
		Socket:   cmp.Or(os.Getenv("DRAINHOLD_SOCKET"), defaultSocket),
	}
}

func ownStateDir() string {
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return defaultStateDir
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "drainhold")
}

// Sockets lists where an agent may be listening, best first. The second is for
// one that may not create the first.
func (p Paths) Sockets() []string {
	return []string{p.Socket, filepath.Join(p.StateDir, "agent.sock")}
}
