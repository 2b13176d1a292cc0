package installer

import (
	"fmt"

	"github.com/berth-project/berth/internal/version"
)

// Main is the netboot image's /init.
func Main() { fmt.Println("berth-installer", version.Version) }
