package allocwatch

import (
	"encoding/json"
	"testing"
)

// The driver that the lab can run is older than socket blocks.
func TestPodmanSettingsAreReadAsTheDriverReadsThem(t *testing.T) {
	for config, want := range map[string]Host{
		`null`: {},
		`{"socket_path": "unix://run/podman/podman.sock"}`:                         {PodmanEndpoints: "unix:///run/podman/podman.sock"},
		`{"socket_path": "http://127.0.0.1:8888", "gc": {"container": "false"}}`:   {PodmanEndpoints: "http://127.0.0.1:8888", PodmanKeepsContainers: true},
		`{"socket": {"socket_path": "unix:/a"}, "gc": [{"container": false}]}`:     {PodmanEndpoints: "unix:///a", PodmanKeepsContainers: true},
		`{"socket": [{"socket_path": "unix:///a"}, {"socket_path": "unix:///b"}]}`: {PodmanEndpoints: "unix:///a\nunix:///b"},
	} {
		var got Host
		if readPodmanConfig(&got, json.RawMessage(config)); got != want {
			t.Errorf("%s gave %+v", config, got)
		}
	}
}
