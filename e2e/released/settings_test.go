package released

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/internal/config"
)

// environments has every variable. Those on one line act only together.
var environments = []string{
	"DRAINHOLD_CONFIG=/value", "DRAINHOLD_STATE_DIR=/value", "DRAINHOLD_SOCKET=/value", "DRAINHOLD_HTTP_ADDR=off",
	"NOMAD_ADDR=localhost:1", "NOMAD_TOKEN=value", "NOMAD_REGION=value", "NOMAD_HTTP_AUTH=user:password",
	"NOMAD_CACERT=/value", "NOMAD_CAPATH=/value", "NOMAD_CLIENT_CERT=/value", "NOMAD_CLIENT_KEY=/value",
	"NOMAD_TLS_SERVER_NAME=value", "NOMAD_SKIP_VERIFY=true",
	"CONSUL_HTTP_ADDR=localhost:1", "CONSUL_HTTP_TOKEN=value", "CONSUL_HTTP_TOKEN_FILE=/value",
	"CONSUL_CACERT=/value", "CONSUL_CAPATH=/value", "CONSUL_CLIENT_CERT=/value", "CONSUL_CLIENT_KEY=/value",
	"CONSUL_TLS_SERVER_NAME=value", "CONSUL_HTTP_SSL=true", "CONSUL_HTTP_SSL_VERIFY=false",
	"DOCKER_HOST=unix:///value", "DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH=/value",
}

var hostVariable = regexp.MustCompile(`^(DRAINHOLD_(CONFIG|STATE_DIR|SOCKET|HTTP_ADDR)|(NOMAD|CONSUL|DOCKER)_\w+)=`)

func TestSettingsAndVariablesKeepTheirMeaningsAndDefaults(t *testing.T) {
	for _, variable := range os.Environ() {
		if match := hostVariable.FindStringSubmatch(variable); match != nil {
			t.Setenv(match[1], "")
		}
	}
	// Its default depends on the user.
	t.Setenv("DRAINHOLD_STATE_DIR", "/var/lib/drainhold")
	inForce := func(t *testing.T, file string) []string {
		c, err := config.Load(config.Paths{Config: file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return slices.Concat(values("", reflect.ValueOf(c)), values("Paths", reflect.ValueOf(config.FindPaths(""))))
	}
	var facts []string
	noFiles := t.TempDir()
	defaults := inForce(t, noFiles)
	noteChanges := func(cause string, from, to []string) {
		for _, value := range to {
			if !slices.Contains(from, value) {
				facts = append(facts, cause+": "+value)
			}
		}
	}
	noteChanges("default", nil, defaults)
	noteChanges("every-setting.hcl", defaults, inForce(t, filepath.Join("testdata", "every-setting.hcl")))
	for _, environment := range environments {
		t.Run(environment, func(t *testing.T) {
			for variable := range strings.FieldsSeq(environment) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			noteChanges(environment, defaults, inForce(t, noFiles))
		})
	}
	wantStillOffered(t, "settings.txt", facts)
}

// values gives a line such as "Shutdown.Timeout = 5m0s" for each field.
func values(path string, v reflect.Value) (lines []string) {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Anonymous {
				lines = append(lines, values(path, value)...)
			} else if field.IsExported() {
				lines = append(lines, values(strings.TrimPrefix(path+"."+field.Name, "."), value)...)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			lines = append(lines, values(fmt.Sprintf("%s[%d]", path, i), v.Index(i))...)
		}
	case reflect.String:
		lines = append(lines, fmt.Sprintf("%s = %q", path, v))
	default:
		lines = append(lines, fmt.Sprintf("%s = %v", path, v))
	}
	return lines
}
