// Command kubectl-berth is `kubectl berth`, the operator's side of Berth.
package main

import (
	"context"
	"fmt"
	"os"

	// Kubeconfigs with an OIDC auth-provider work as they do in kubectl.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/berth-project/berth/internal/cli/plugin"
)

func main() {
	if err := plugin.Command().ExecuteContext(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
