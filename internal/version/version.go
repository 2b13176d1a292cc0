// Package version tells which build of Berth is running, and how builds are ordered.
package version

import "runtime"

// Devel is the version of a build that was given none.
const Devel = "devel"

// Version is set by the linker in the Makefile.
var Version = Devel

// Info is what the version commands print.
type Info struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Get describes this build.
func Get() Info {
	return Info{Version: Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
}

func (i Info) String() string { return i.Version + " (" + i.Go + ", " + i.Platform + ")" }
