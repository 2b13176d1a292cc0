package agent

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
)

// unsyncedDirs hold files that are written without a sync. A power cut leaves the latest ones empty, and their owners
// do without a missing file but stop for good at an empty one: no pod gets its network, or the kubelet does not start.
var unsyncedDirs = []string{"/var/lib/cni", node.KubeletPKI}

// removeTornFiles runs while the machine is down.
func removeTornFiles(state hostpath.State) {
	for _, dir := range unsyncedDirs {
		// A folder that is missing or unreadable is no reason not to start.
		_ = filepath.Walk(onHost(state, dir), func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() && info.Size() == 0 && info.Name() != "lock" && os.Remove(path) == nil {
				slog.Warn("removed a file that a power cut left empty", "path", path)
			}
			return nil
		})
	}
}
