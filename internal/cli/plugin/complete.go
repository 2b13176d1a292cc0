package plugin

import (
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/metadata"
)

// completionTimeout is how long a shell may hang on the Tab key.
const completionTimeout = 5 * time.Second

// completeName offers the names of a resource for the first argument, and nothing if the cluster cannot be asked.
func completeName(kube *genericclioptions.ConfigFlags, r schema.GroupVersionResource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []string, directive cobra.ShellCompDirective) {
		directive = cobra.ShellCompDirectiveNoFileComp
		config, err := kube.ToRESTConfig()
		if err != nil || len(args) > 0 {
			return nil, directive
		}
		config.Timeout = completionTimeout
		client, err := metadata.NewForConfig(config)
		if err != nil {
			return nil, directive
		}
		list, err := client.Resource(r).List(cmd.Context(), metav1.ListOptions{})
		if err != nil {
			return nil, directive
		}
		for _, item := range list.Items {
			if strings.HasPrefix(item.Name, typed) {
				names = append(names, item.Name)
			}
		}
		return names, directive
	}
}
