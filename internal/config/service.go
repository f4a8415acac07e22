package config

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drainhold/drainhold/internal/textfile"
)

const serviceEnvFile = "/etc/drainhold/drainhold.env"

// FindServicePaths is FindPaths for a command. Root's commands first take the
// variables that they lack from the units' environment file, unless they name files of
// their own. shared reports whether the journal is the service's.
func FindServicePaths(configFlag string) (paths Paths, shared bool) {
	if os.Geteuid() != 0 {
		return FindPaths(configFlag), false
	}
	return adopt(serviceEnvFile, configFlag)
}

func adopt(file, configFlag string) (Paths, bool) {
	data, _ := textfile.Read(file)
	env := parseEnv(string(data))
	same := func(own, name, standard string) bool {
		own = cmp.Or(own, os.Getenv(name))
		return own == "" || filepath.Clean(own) == filepath.Clean(cmp.Or(env[name], standard))
	}
	if same(configFlag, "DRAINHOLD_CONFIG", defaultFile) && same("", "DRAINHOLD_STATE_DIR", defaultStateDir) && same("", "DRAINHOLD_SOCKET", defaultSocket) {
		// A token file would win over the caller's token.
		if os.Getenv("CONSUL_HTTP_TOKEN") != "" {
			delete(env, "CONSUL_HTTP_TOKEN_FILE")
		}
		for name, value := range env {
			if strings.TrimSpace(os.Getenv(name)) == "" {
				_ = os.Setenv(name, value)
			}
		}
	}
	paths := FindPaths(configFlag)
	return paths, same(paths.StateDir, "DRAINHOLD_STATE_DIR", defaultStateDir)
}

// systemd's EnvironmentFile is not a dotenv file: it expands nothing, a comment is a
// whole line, and a quote counts only before the value's bare text.
const quoted = `'[^']*'|"(?:[^"\\]|\\.)*"`

var (
	assignment   = regexp.MustCompile(`(?ms)^[ \t]*([A-Za-z_]\w*)[ \t]*=((?:[ \t]*(?:` + quoted + `))*)[ \t]*((?:[^\\\n]|\\.)*?)[ \t]*$`)
	quotedPart   = regexp.MustCompile(`(?s)` + quoted)
	quotedEscape = regexp.MustCompile("\\\\(?:\n|([\"\\\\`$]))")
	bareEscape   = regexp.MustCompile(`\\(?:\n|(.))`)
)

func parseEnv(text string) map[string]string {
	env := map[string]string{}
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		var value strings.Builder
		for _, part := range quotedPart.FindAllString(match[2], -1) {
			if inner := part[1 : len(part)-1]; part[0] == '"' {
				value.WriteString(quotedEscape.ReplaceAllString(inner, "$1"))
			} else {
				value.WriteString(inner)
			}
		}
		env[match[1]] = value.String() + bareEscape.ReplaceAllString(match[3], "$1")
	}
	return env
}
