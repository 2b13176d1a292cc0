package plugin

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func userDataCommand(*genericclioptions.ConfigFlags) *cobra.Command {
	return &cobra.Command{Use: "user-data"}
}
