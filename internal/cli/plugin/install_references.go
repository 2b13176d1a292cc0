package plugin

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// checkReferences looks at the user's objects that the settings name.
func (c *cluster) checkReferences(cmd *cobra.Command, given givenSettings, config clusterconfig.Config, ms *mistakes) {
	exist := func(flag string, namespaces []string) {
		for _, name := range namespaces {
			if name != clusterconfig.MetalNamespace {
				_, err := c.core.Namespaces().Get(cmd.Context(), name, metav1.GetOptions{})
				ms.check(flag, err)
			}
		}
	}
	if installer := config.Controller.SSHInstaller; installer.Enabled {
		exist(keyNamespaceFlag, installer.KeyNamespaces)
	}
	if config.Metal.Enabled {
		exist(metalNamespaceFlag, config.Metal.SecretNamespaces)
	}
	name := config.Controller.TLSSecret
	if name == "" {
		return
	}
	secret, err := c.core.Secrets(clusterconfig.Namespace).Get(cmd.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// Its namespace exists only after the first install, and cert-manager may be about to make it.
		say(cmd, "The TLS Secret does not exist yet, and the controller takes it up once it does:\n"+
			"  kubectl -n %s create secret tls %s --cert FILE --key FILE", clusterconfig.Namespace, name)
		return
	}
	if err == nil {
		err = checkOwnCertificate(secret.Data, config.Endpoint)
	}
	// Hosts do not depend on that certificate, so a stored setting never stands in the way of another change.
	if err != nil && given[tlsFlag] != nil {
		ms.check(tlsFlag, fmt.Errorf("the Secret %s/%s: %w", clusterconfig.Namespace, name, err))
	} else if err != nil {
		say(cmd, "The TLS Secret %s/%s needs a new certificate: %v.", clusterconfig.Namespace, name, err)
	}
}

func checkOwnCertificate(data map[string][]byte, endpoint string) error {
	own, err := ca.LoadOwn(data)
	if err != nil {
		return err
	}
	leaf := own.Certificate.Leaf
	if time.Now().After(leaf.NotAfter) {
		return fmt.Errorf("the certificate expired at %s", leaf.NotAfter.Format(time.RFC3339))
	}
	if host := hostOf(endpoint); host != "" && leaf.VerifyHostname(host) != nil {
		return fmt.Errorf("the certificate does not name the endpoint's host %s", host)
	}
	return nil
}
