package plugin

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/manifests"
)

func manifestsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manifests",
		Short: "Print what install applies, for review or GitOps",
		Long: `Print the objects that install applies. The same flags always give the same output, and it holds no secret.

No cluster is asked, so give --cluster-dns yourself, --cluster-domain unless it is ` + defaultDomain + `, and
--cluster-cidr if hosts use a proxy.`,
		Example: `  kubectl berth manifests --endpoint https://berth.example.com:8443 --api-server https://k8s.example.com:6443 \
    --node-image registry.example.com/berth/node:v1.34.3 --cluster-dns 10.96.0.10 > berth.yaml`,
		Args: cobra.NoArgs,
	}
	addSettings(cmd.Flags())
	format := cmd.Flags().StringP("output", "o", "yaml", "output `format`: yaml or json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var ms mistakes
		config := readSettings(cmd.Flags(), &ms).over(clusterconfig.Config{}, &ms, "is required")
		if config.Endpoint == "" && !ms.has(endpointFlag) && balanced(config) {
			ms.check(endpointFlag, errors.New("is required, since only install can wait for a load balancer's address"))
		}
		if *format != "yaml" && *format != "json" {
			ms.check("output", errors.New("use yaml or json"))
		}
		if err := ms.err(); err != nil {
			return err
		}
		config.ClusterDomain = cmp.Or(config.ClusterDomain, defaultDomain)
		if len(config.ClusterDNS) == 0 {
			say(cmd, "Without --cluster-dns, pods will not resolve Service names.")
		}
		objects, err := manifests.Objects(config)
		if err != nil {
			return err
		}
		if *format == "json" {
			return output.Print(cmd.OutOrStdout(), output.JSON, objectList{"v1", "List", objects}, nil)
		}
		var stream bytes.Buffer
		for _, o := range objects {
			text, err := yaml.Marshal(o)
			if err != nil {
				return err
			}
			stream.WriteString("---\n")
			stream.Write(text)
		}
		_, err = stream.WriteTo(cmd.OutOrStdout())
		return err
	}
	return cmd
}

// objectList is how kubectl takes several objects as JSON.
type objectList struct {
	APIVersion string                       `json:"apiVersion"`
	Kind       string                       `json:"kind"`
	Items      []*unstructured.Unstructured `json:"items"`
}
