package pluginhost_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/drainhold/drainhold/internal/pluginhost"
)

func TestOnlyRootAndTheAgentMayWriteToAPlugin(t *testing.T) {
	type layout struct{ commands, path, want string }
	layouts := map[string]layout{
		"private":                  {"", "a/b/p", ""},
		"sticky directory":         {"chmod 1777 a", "a/b/p", ""},
		"links":                    {"ln -s ../a/b c/l; ln -s $PWD/c/l/p q", "q", ""},
		"group may write":          {"chmod g+w a/b/p", "a/b/p", "chmod go-w"},
		"sticky file":              {"chmod 1777 a/b/p", "a/b/p", "chmod go-w"},
		"open directory above":     {"chmod o+w a", "a/b/p", `/a" has mode 0757`},
		"link to an open place":    {"chmod o+w a; ln -s a/b/p q", "q", `/a" has mode`},
		"link through an open one": {"chmod o+w c; ln -s ../a/b/p c/l; ln -s c/l q", "q", `/c" has mode`},
		"dots after a link":        {"ln -s ../a/b c/l; cp a/b/p c/p; cp a/b/p a/p; chmod o+w a/p", "c/l/../p", `/a/p" has mode`},
		"loop":                     {"ln -s q q", "q", "too many symbolic links"},
		"missing":                  {"", "a/q", "install the plugin"},
		"directory":                {"", "a", "not a file"},
		"not executable":           {"chmod -x a/b/p", "a/b/p", "chmod +x"},
	}
	// Only root can give a file away.
	if os.Geteuid() == 0 {
		layouts["another's file"] = layout{"chown 4242 a/b/p", "a/b/p", "user 4242"}
		layouts["another's sticky directory"] = layout{"chmod 1777 a; chown 4242 a", "a/b/p", "user 4242"}
		layouts["another's link"] = layout{"chmod 1777 c; ln -s ../a/b/p c/l; chown -h 4242 c/l", "c/l", "user 4242"}
	}
	for name, l := range layouts {
		t.Run(name, func(t *testing.T) {
			setup := exec.Command("sh", "-ec", "umask 022; mkdir -p a/b c; touch a/b/p; chmod +x a/b/p; "+l.commands)
			setup.Dir = privateDir(t)
			must(t, setup.Run())
			if err := pluginhost.CheckPath(setup.Dir + "/" + l.path); l.want == "" {
				must(t, err)
			} else {
				wantError(t, err, l.want)
			}
		})
	}
	wantError(t, pluginhost.CheckPath(filepath.Base(program)), "not absolute")
}
