package config

import (
	"os"
	"strings"

	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/internal/textfile"
)

// FindUnitPaths is FindPaths for what the units run. It first takes the "export" lines
// of their environment file, which systemd has left out.
func FindUnitPaths(configFlag string) Paths {
	if configFlag == "" && RunBySystemd() {
		data, _ := textfile.Read(serviceEnvFile)
		_, exported := parseAssignments(string(data))
		for name, value := range exported {
			if _, set := os.LookupEnv(name); !set {
				_ = os.Setenv(name, value)
			}
		}
	}
	return FindPaths(configFlag)
}

// RunBySystemd reports whether this process belongs to a unit of the system's manager.
func RunBySystemd() bool { return os.Geteuid() == 0 && os.Getenv("INVOCATION_ID") != "" }

// CheckEnvironmentFile finds the lines of the units' environment file that systemd does not take.
func CheckEnvironmentFile() port.Environment {
	data, _ := textfile.Read(serviceEnvFile)
	return checkEnvironment(serviceEnvFile, string(data))
}

func checkEnvironment(file, text string) port.Environment {
	// Each assignment leaves its line ends behind, so that the other lines keep their numbers.
	const exportMark = "\x00"
	rest := assignment.ReplaceAllStringFunc(text, func(match string) string {
		ends := strings.Repeat("\n", strings.Count(match, "\n"))
		if assignment.FindStringSubmatch(match)[1] != "" {
			return exportMark + ends
		}
		return ends
	})
	found := port.Environment{File: file}
	for i, line := range strings.Split(rest, "\n") {
		if line = strings.TrimSpace(line); line == exportMark {
			found.Exported = append(found.Exported, i+1)
		} else if line != "" && line[0] != '#' && line[0] != ';' {
			found.Ignored = append(found.Ignored, i+1)
		}
	}
	return found
}
