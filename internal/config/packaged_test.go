package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const packagedFile = "../../packaging/etc/drainhold.hcl"

// uncommentedPackagedFile switches on every line of code, and leaves the "##" prose.
func uncommentedPackagedFile(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile(packagedFile)
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?m)^( *)#([^#])`).ReplaceAll(text, []byte("$1$2"))
}

func TestPackagedFileChangesNothing(t *testing.T) {
	if got, err := Read(packagedFile); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPackagedFileShowsTheDefaults(t *testing.T) {
	file := filepath.Join(t.TempDir(), "drainhold.hcl")
	if err := os.WriteFile(file, uncommentedPackagedFile(t), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := Read(file)
	if err != nil {
		t.Fatal(err)
	}
	if len(got.Plugins) == 0 || len(got.Fleet.Window.Days) == 0 || len(got.Boot.Checks) == 0 || got.Boot.Checks[0].Timeout != defaultCheckTimeout {
		t.Errorf("the examples came out as %+v and %+v", got.Plugins, got.Boot.Checks)
	}
	if len(got.Steps) != 1 || got.Steps[0].Timeout != defaultStepTimeout {
		t.Errorf("the example came out as %+v", got.Steps)
	}
	got.Steps = nil
	got.Plugins, got.Boot.Checks, got.Fleet.Window = nil, nil, Default().Fleet.Window
	if !reflect.DeepEqual(got, Default()) {
		t.Errorf("the file shows\n%+v\nbut the defaults are\n%+v", got, Default())
	}
}

func TestPackagedFileShowsEverySetting(t *testing.T) {
	file, problems := hclsyntax.ParseConfig(uncommentedPackagedFile(t), packagedFile, hcl.InitialPos)
	if problems.HasErrors() {
		t.Fatal(problems)
	}
	shown := map[string]bool{}
	var collect func(prefix string, body *hclsyntax.Body)
	collect = func(prefix string, body *hclsyntax.Body) {
		for name := range body.Attributes {
			shown[prefix+name] = true
		}
		for _, block := range body.Blocks {
			collect(prefix+block.Type+".", block.Body)
		}
	}
	collect("", file.Body.(*hclsyntax.Body))

	var check func(prefix string, s section)
	check = func(prefix string, s section) {
		for name := range s.settings {
			if !shown[prefix+name] {
				t.Errorf("%s lacks %s", packagedFile, prefix+name)
			}
		}
		for name, inner := range s.blocks {
			check(prefix+name+".", inner)
		}
		for name, inner := range s.named {
			check(prefix+name+".", inner("example"))
		}
	}
	check("", rootSection(&Config{}))
}
