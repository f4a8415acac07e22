package allocwatch

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestOnlyVolumesThatTwoInstancesCanShareAllowASurge(t *testing.T) {
	for volume, want := range map[string]string{
		`"Type": "csi", "AccessMode": "single-node-writer"`:                         "only one node",
		`"Type": "csi", "AccessMode": "single-node-reader-only", "ReadOnly": true`:  "only one node",
		`"Type": "csi", "AccessMode": "multi-node-single-writer"`:                   "only one writer",
		`"Type": "csi", "AccessMode": "multi-node-single-writer", "ReadOnly": true`: "",
		`"Type": "csi", "AccessMode": "multi-node-multi-writer"`:                    "",
		`"Type": "csi", "AccessMode": "multi-node-multi-writer", "PerAlloc": true`:  "of its own",
		`"Type": "host", "AccessMode": "single-node-single-writer"`:                 "only one writer",
		`"Type": "host"`: "",
	} {
		var spec wireScalableGroup
		if err := json.Unmarshal([]byte(`{"Volumes": {"v": {"Source": "data", `+volume+`}}}`), &spec); err != nil {
			t.Fatal(err)
		}
		got := spec.reduce(wireMeta{Surge: "true"}).Unfit
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("a volume with %s gives %q, want %q", volume, got, want)
		}
	}
}

func TestScalingsAreCheckedFromNomad182(t *testing.T) {
	for build, want := range map[string]bool{"1.8.1": false, "1.7.17+ent": false, "": false, "1.8.2": true, "1.10.0-rc.1": true, "2.0.0": true} {
		if checksScalings(build) != want {
			t.Errorf("want %v for %q", want, build)
		}
	}
}
