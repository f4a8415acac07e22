package addrtemplate

import (
	"os/exec"
	"strings"
	"testing"

	library "github.com/hashicorp/go-sockaddr/template"
)

func TestTemplatesComeOutAsTheLibrarysDo(t *testing.T) {
	const loopback = `GetAllInterfaces | include "flags" "loopback" | include "type" "IPv4"`
	for _, text := range []string{
		`{{ GetPrivateIP }}:8500`, `https://{{GetInterfaceIP "lo"}}:8501`, `{{ . | include "name" "^lo" | join "address" " " }}`,
		`{{ ` + loopback + ` | sort "-size" | offset 0 | limit 1 | math "address" "+1" | attr "address" }}`,
		`{{ attr "address" (` + loopback + `) | printf "%s:%d" | print }}`, `{{- $lo := ` + loopback + ` -}} {{ $lo | attr "name" }}`,
		`{{ with ` + loopback + ` }}{{ . | attr "address" }}{{ end }}`, `{{ range $one := ` + loopback + ` }}{{ attr "address" $one }}{{ attr "name" . }}{{ end }}`,
		`{{ if GetAllInterfaces | include "name" "^none$" }}a{{ else if "b" }}b{{ end }}`,
		`{{ Nothing }}`, `{{ GetPrivateIP 1 }}`, `{{ "a" | attr "address" }}`, `{{ . | include "nothing" "a" }}`, `{{ "a" "b" }}`, `{{ GetPrivateIP`,
	} {
		want, wantErr := library.Parse(text)
		if got, err := Fill(text); (err == nil) != (wantErr == nil) || (err == nil && got != want) {
			t.Errorf("%s: got %q, %v; want %q, %v", text, got, err, want, wantErr)
		}
	}
}

func TestNothingMakesTheLinkerKeepEveryMethod(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "env", "CGO_ENABLED=0", "go", "build", "-tags", "grpcnotrace", "-gcflags=all=-l", "-ldflags=-dumpdep",
		"-o", t.TempDir(), "../../cmd/drainhold").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %.2000s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, "<ReflectMethod>") {
			t.Fatalf("this makes the program a sixth larger: %s", line)
		}
	}
}
