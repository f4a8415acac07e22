package allocwatch

import (
	"encoding/json"
	"path"
	"strings"
)

// blocks reads HCL blocks, which are a list, though JSON may give one as an object.
type blocks[Block any] []Block

func (b *blocks[Block]) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*[]Block)(b)) != nil {
		*b = make([]Block, 1)
		_ = json.Unmarshal(data, &(*b)[0])
	}
	return nil
}

// readPodmanConfig takes the settings of nomad-driver-podman.
func readPodmanConfig(h *Host, raw json.RawMessage) {
	type socket struct {
		Path string `json:"socket_path"`
	}
	var config struct {
		socket
		Socket blocks[socket]
		GC     blocks[struct{ Container json.RawMessage }]
	}
	// A setting of the wrong type spoils only itself.
	_ = json.Unmarshal(raw, &config)
	var endpoints []string
	for _, s := range append(config.Socket, config.socket) {
		// The driver takes all after "unix:" for the path, so "unix://run/podman.sock" works too.
		if file, isUnix := strings.CutPrefix(s.Path, "unix:"); isUnix {
			endpoints = append(endpoints, "unix://"+path.Join("/", file))
		} else if s.Path != "" {
			endpoints = append(endpoints, s.Path)
		}
	}
	h.PodmanEndpoints = strings.Join(endpoints, "\n")
	for _, gc := range config.GC {
		h.PodmanKeepsContainers = strings.Trim(string(gc.Container), `"`) == "false"
	}
}
