// Command berth-hollow runs a fleet of real agents on simulated hosts.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/berth-project/berth/internal/hollow"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := hollow.Command().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}
