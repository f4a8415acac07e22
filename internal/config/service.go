package config

import (
	"cmp"
	"maps"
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
func FindServicePaths(configFlag string, flags Overrides) (paths Paths, shared bool) {
	if os.Geteuid() != 0 {
		return FindPaths(configFlag), false
	}
	return adopt(serviceEnvFile, configFlag, flags)
}

func adopt(file, configFlag string, flags Overrides) (Paths, bool) {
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
		withhold(env, flags)
		for name, value := range env {
			if strings.TrimSpace(os.Getenv(name)) == "" {
				_ = os.Setenv(name, value)
			}
		}
	}
	paths := FindPaths(configFlag)
	return paths, same(paths.StateDir, "DRAINHOLD_STATE_DIR", defaultStateDir)
}

// withhold drops the service's variables for a Nomad or Consul that the caller does
// not mean, and a CA file that would win over the caller's directory.
func withhold(env map[string]string, flags Overrides) {
	for prefix, variable := range map[string]string{"NOMAD_": "NOMAD_ADDR", "CONSUL_": "CONSUL_HTTP_ADDR"} {
		if flags.Get(prefix+"CAPATH") != "" {
			delete(env, prefix+"CACERT")
		}
		if own := flags.Get(variable); own != "" {
			c, _ := Read(cmp.Or(env["DRAINHOLD_CONFIG"], defaultFile))
			configured := c.Nomad.Address
			if prefix == "CONSUL_" {
				configured = cmp.Or(c.Consul.Address, "127.0.0.1:8500")
			}
			if !SameNomad(own, cmp.Or(strings.TrimSpace(env[variable]), configured)) {
				maps.DeleteFunc(env, func(name, _ string) bool { return strings.HasPrefix(name, prefix) })
			}
		}
	}
}

// systemd's EnvironmentFile is not a dotenv file: it expands nothing, a comment is a
// whole line, and a quote counts only before the value's bare text.
const quoted = `'[^']*'|"(?:[^"\\]|\\.)*"`

var (
	assignment   = regexp.MustCompile(`(?ms)^[ \t]*(export[ \t]+)?([A-Za-z_]\w*)[ \t]*=((?:[ \t]*(?:` + quoted + `))*)[ \t]*((?:[^\\\n]|\\.)*?)[ \t]*$`)
	quotedPart   = regexp.MustCompile(`(?s)` + quoted)
	quotedEscape = regexp.MustCompile("\\\\(?:\n|([\"\\\\`$]))")
	bareEscape   = regexp.MustCompile(`\\(?:\n|(.))`)
)

// parseEnv lets a plain line win over one with "export", as it does in the units.
func parseEnv(text string) map[string]string {
	plain, env := parseAssignments(text)
	maps.Copy(env, plain)
	return env
}

func parseAssignments(text string) (plain, exported map[string]string) {
	plain, exported = map[string]string{}, map[string]string{}
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		var value strings.Builder
		for _, part := range quotedPart.FindAllString(match[3], -1) {
			if inner := part[1 : len(part)-1]; part[0] == '"' {
				value.WriteString(quotedEscape.ReplaceAllString(inner, "$1"))
			} else {
				value.WriteString(inner)
			}
		}
		env := plain
		if match[1] != "" {
			env = exported
		}
		env[match[2]] = value.String() + bareEscape.ReplaceAllString(match[4], "$1")
	}
	return plain, exported
}
