package allocwatch

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bounded"
)

// volumeMount is where a CSI plugin has published a volume for an allocation, or staged it for the node.
type volumeMount struct {
	point string
	// allocID is set for a published volume, and staging, the plugin's directory for them, for a staged one.
	allocID, staging string
	// ours is set if it is under this client's directory.
	ours bool
}

var (
	publishedAt = regexp.MustCompile(`/csi/(?:node|monolith)/.+?/per-alloc/([0-9a-f-]{36})/.`)
	// ownMount matches what follows this client's csi directory.
	ownMount = regexp.MustCompile(`^(/(?:node|monolith)/.+?/)(?:per-alloc/([0-9a-f-]{36})|staging)/.`)
	// usage is the directory that Nomad puts under a staged volume's.
	usage       = regexp.MustCompile(`^r[ow]-(file-system|block-device)?-[a-z-]*(/|$)`)
	octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)
)

// readMounts goes by the table alone, because a look at a dead volume can hang.
func (n *Node) readMounts() ([]volumeMount, error) {
	table, err := procfs.GetMounts()
	if err != nil {
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	}
	dir, err := bounded.Get(n.host.StateDir, diskWait, func() (string, error) { return csiDir(n.host.StateDir), nil })
	if err != nil {
		return nil, fmt.Errorf("cannot tell which mounts are the client's: %w", err)
	}
	return volumeMounts(table, dir), nil
}

// csiDir resolves symbolic links, as the mount table does.
func csiDir(stateDir string) string {
	if stateDir == "" {
		return ""
	}
	dir := filepath.Join(stateDir, "csi")
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	if resolved, err := filepath.EvalSymlinks(stateDir); err == nil {
		return filepath.Join(resolved, "csi")
	}
	return dir
}

func volumeMounts(table []*procfs.MountInfo, dir string) []volumeMount {
	var mounts []volumeMount
	for _, entry := range table {
		mount := volumeMount{point: octalEscape.ReplaceAllStringFunc(entry.MountPoint, func(escape string) string {
			code, _ := strconv.ParseUint(escape[1:], 8, 8)
			return string([]byte{byte(code)})
		})}
		rest, under := strings.CutPrefix(mount.point, dir)
		if match := ownMount.FindStringSubmatch(rest); dir != "" && under && match != nil {
			mount.ours, mount.allocID = true, match[2]
			if mount.allocID == "" {
				mount.staging = dir + match[1] + "staging"
			}
		} else if match := publishedAt.FindStringSubmatch(mount.point); match != nil {
			// An allocation's ID tells whose it is even where the client's directory is not known.
			mount.allocID = match[1]
		} else {
			continue
		}
		if !slices.Contains(mounts, mount) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// stages reports whether it is the staging mount of one of an allocation's volumes.
func (m volumeMount) stages(alloc drain.Alloc) bool {
	for _, id := range alloc.Volumes {
		// Older versions of Nomad leave the namespace out.
		for _, namespace := range []string{alloc.Namespace, ""} {
			if rest, ok := strings.CutPrefix(m.point, path.Join(m.staging, namespace, id)+"/"); m.staging != "" && ok && usage.MatchString(rest) {
				return true
			}
		}
	}
	return false
}

func (m volumeMount) leftover(allocID string) drain.Leftover {
	state := "mounted"
	if m.staging != "" {
		state = "staged"
	}
	return drain.Leftover{
		ID: m.point, AllocID: allocID, Blocks: drain.Released,
		What: "a volume is still " + state + " at " + m.point + "; if it stays, see the CSI node plugin's log, and unmount it yourself",
	}
}
