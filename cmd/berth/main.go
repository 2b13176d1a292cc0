// Berth is the agent that makes a host a Kubernetes worker, and its command line.
package main

import (
	"os"

	"github.com/berth-project/berth/internal/cli/host"
)

func main() { os.Exit(host.Main()) }
