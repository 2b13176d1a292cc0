// Command kubectl-berth is `kubectl berth`, the operator's side of Berth.
//
// The certificates of old BMCs may have negative serial numbers.
//
//go:debug x509negativeserial=1
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	// Kubeconfigs with an OIDC auth-provider work as they do in kubectl.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/berth-project/berth/internal/cli/plugin"
)

func main() {
	root := plugin.Command()
	// kubectl asks a program of this name to complete the plugin's command lines, and a link to this one will do.
	if strings.HasPrefix(filepath.Base(os.Args[0]), plugin.CompleterName) {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	if err := root.ExecuteContext(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
