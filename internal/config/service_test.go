package config

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheEnvironmentFileIsReadAsSystemdReadsIt(t *testing.T) {
	got := parseEnv(`#NO=1
; NO=2
no assignment
  BARE = a $b # "c"  
EMPTY=
TWICE=1
TWICE=2
SINGLE='a\"
NO=4'
DOUBLE="a\"\$\n\
b" 'c'd
JOINED=a\
b\\\ 
`)
	want := map[string]string{"BARE": `a $b # "c"`, "EMPTY": "", "TWICE": "2", "SINGLE": "a\\\"\nNO=4", "DOUBLE": `a"$\nbcd`, "JOINED": `ab\ `}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestACommandTakesFromTheServiceOnlyWhatItLacks(t *testing.T) {
	file := filepath.Join(t.TempDir(), "env")
	if err := os.WriteFile(file, []byte("NOMAD_TOKEN=service\nDRAINHOLD_STATE_DIR=/srv/state\nCONSUL_HTTP_TOKEN_FILE=/token\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, value, token, tokenFile string
		shared                        bool
	}{
		{"NOMAD_TOKEN", "", "service", "/token", true},
		{"NOMAD_TOKEN", "own", "own", "/token", true},
		{"CONSUL_HTTP_TOKEN", "own", "service", "", true},
		{"DRAINHOLD_STATE_DIR", "/srv/state/", "service", "/token", true},
		{"DRAINHOLD_STATE_DIR", "/elsewhere", "", "", false},
		{"DRAINHOLD_CONFIG", "/elsewhere", "", "", false},
	} {
		for _, name := range []string{"NOMAD_TOKEN", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "DRAINHOLD_STATE_DIR", "DRAINHOLD_CONFIG", "DRAINHOLD_SOCKET"} {
			t.Setenv(name, "")
		}
		t.Setenv(c.name, c.value)
		_, shared := adopt(file, "", nil)
		if token, tokenFile := os.Getenv("NOMAD_TOKEN"), os.Getenv("CONSUL_HTTP_TOKEN_FILE"); token != c.token || tokenFile != c.tokenFile || shared != c.shared {
			t.Errorf("%+v: got %q, %q and %t", c, token, tokenFile, shared)
		}
	}
}

func TestTheServicesSecretsAndTrustGoOnlyToItsOwnServers(t *testing.T) {
	dir := t.TempDir()
	file, settings := filepath.Join(dir, "env"), filepath.Join(dir, "drainhold.hcl")
	names := []string{"NOMAD_TOKEN", "NOMAD_CACERT", "CONSUL_HTTP_TOKEN", "CONSUL_CACERT"}
	if err := errors.Join(os.WriteFile(settings, []byte(`nomad { address = "own:4646" }`), 0o600),
		os.WriteFile(file, []byte(strings.Join(names, "=x\n")+"=x\nDRAINHOLD_CONFIG="+settings), 0o600)); err != nil {
		t.Fatal(err)
	}
	// want has an x for each of the names that is adopted.
	for _, c := range []struct{ name, value, want string }{
		{"NOMAD_ADDR", "https://own:4646", "xxxx"},
		{"NOMAD_ADDR", "other:4646", "--xx"},
		{"CONSUL_HTTP_ADDR", "localhost:8500", "xxxx"},
		{"CONSUL_HTTP_ADDR", "other:8500", "xx--"},
		{"NOMAD_CAPATH", "/ca", "x-xx"},
		{"CONSUL_CAPATH", "/ca", "xxx-"},
	} {
		for _, flags := range []Overrides{nil, {c.name: c.value}} {
			for _, name := range append(names, "NOMAD_ADDR", "NOMAD_CAPATH", "CONSUL_HTTP_ADDR", "CONSUL_CAPATH", "DRAINHOLD_CONFIG", "DRAINHOLD_STATE_DIR", "DRAINHOLD_SOCKET") {
				t.Setenv(name, "")
			}
			if flags == nil {
				t.Setenv(c.name, c.value)
			}
			adopt(file, "", flags)
			got := ""
			for _, name := range names {
				got += cmp.Or(os.Getenv(name), "-")
			}
			if got != c.want {
				t.Errorf("%+v with flags %v: got %s", c, flags, got)
			}
		}
	}
}
