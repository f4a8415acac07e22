package config

import (
	"maps"
	"slices"
	"testing"
)

func TestExportLinesAreReadAndOtherShellLinesAreNamed(t *testing.T) {
	const text = "# a comment\nPLAIN='a\nb'\nexport PLAIN=lost\n  export TOKEN=\"x y\"\nsource /etc/profile\n\nexport TOKEN\nexported=1\n"
	// systemd has set the plain one before drainhold runs.
	if got, want := parseEnv(text), map[string]string{"PLAIN": "a\nb", "TOKEN": "x y", "exported": "1"}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := checkEnvironment("env", text); !slices.Equal(got.Exported, []int{4, 5}) || !slices.Equal(got.Ignored, []int{6, 8}) {
		t.Errorf("got %+v", got)
	}
}
