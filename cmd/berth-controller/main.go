// Command berth-controller vouches for hosts and keeps the books on Machines.
//
// The certificates of old BMCs may have negative serial numbers.
//
//go:debug x509negativeserial=1
package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/berth-project/berth/internal/cli/controller"
)

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // Most of the heap is a cache that stays, and need not be held twice over.
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	klog.SetLogger(ctrl.Log)
	if err := controller.Command().ExecuteContext(ctrl.SetupSignalHandler()); err != nil {
		os.Exit(1)
	}
}
