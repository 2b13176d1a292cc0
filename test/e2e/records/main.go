// Records runs single steps of a repave on a test host, so that a test can do damage between them that no real version
// does on demand.
//
//	records save|clear|restore|sandbox…
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/berth-project/berth/internal/checkpoint"
	"github.com/berth-project/berth/internal/cri"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/nspawn"
)

func main() {
	root, dir := hostpath.DefaultState.Root(), hostpath.DefaultState.Checkpoint()
	steps := map[string]func() error{
		"save":  func() error { return checkpoint.Save(root, dir) },
		"clear": func() error { return checkpoint.ClearKubelet(root) },
		"restore": func() error {
			return errors.Join(checkpoint.RestoreKubelet(root, dir), checkpoint.RestoreRuntime(root, dir))
		},
		"sandbox": func() error { return trySandbox(context.Background()) },
	}
	log.SetFlags(log.Lmicroseconds)
	for _, name := range os.Args[1:] {
		log.Print(name)
		if err := steps[name](); err != nil {
			log.Fatal(err)
		}
	}
	log.Print("done")
}

func trySandbox(ctx context.Context) error {
	machine, err := nspawn.Find(ctx, hostpath.MachineUnit)
	if err != nil {
		return err
	}
	return cri.New(machine.Path(node.ContainerdSocket)).TrySandbox(ctx)
}
