package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/textfile"
)

const managedByLabel = "app.kubernetes.io/managed-by"

// account is the ServiceAccount of a program that may run beside the cluster.
type account struct {
	namespace, name, program string
	// tokenSecret holds a token that lasts until the Secret is deleted: outside a pod, nothing would renew one.
	tokenSecret string
}

var (
	controllerAccount = account{clusterconfig.Namespace, clusterconfig.ControllerAccount, "the controller", "berth-controller-token"}
	// No site's Secret can have this one's name.
	metalAccount = account{clusterconfig.MetalNamespace, clusterconfig.MetalAccount, "the metal controller", "kubeconfig-token"}
)

// checkKubeconfigPath makes sure that the file can be written, and that a slip such as ~/.kube/config loses nothing.
func (a account) checkKubeconfigPath(path string) error {
	if path == "" {
		return nil
	}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() > 0 && !a.ownsKubeconfig(path):
		return fmt.Errorf("%s exists and is not %s's kubeconfig; choose another file", path, a.program)
	}
	probe, err := createBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func (a account) ownsKubeconfig(path string) bool {
	text, err := textfile.Read(path)
	if err != nil {
		return false
	}
	config, err := clientcmd.Load(text)
	return err == nil && len(config.AuthInfos) == 1 && config.AuthInfos[a.name] != nil
}

func (c *cluster) writeKubeconfig(ctx context.Context, a account, path string, timeout time.Duration) error {
	if path == "" {
		return nil
	}
	token, err := c.tokenOf(ctx, a, timeout)
	if err != nil {
		return err
	}
	// The controller gets this command's way to the API server, which is the one known to work from here.
	server := rest.AnonymousClientConfig(c.config)
	if err := rest.LoadTLSFiles(server); err != nil {
		return err
	}
	name := a.name
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: server.Host, TLSServerName: server.ServerName,
			CertificateAuthorityData: server.CAData, InsecureSkipTLSVerify: server.Insecure,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: a.namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return writePrivate(path, text)
}

func (c *cluster) tokenOf(ctx context.Context, a account, timeout time.Duration) (token string, err error) {
	secrets := c.core.Secrets(a.namespace)
	// The metal controller sends no Secret with its own label to a BMC, whatever a Machine names.
	want := corev1apply.Secret(a.tokenSecret, a.namespace).
		WithLabels(map[string]string{managedByLabel: a.name}).
		WithType(corev1.SecretTypeServiceAccountToken).
		WithAnnotations(map[string]string{corev1.ServiceAccountNameKey: a.name})
	if _, err := secrets.Apply(ctx, want, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return "", fmt.Errorf("apply Secret %s/%s: %w", a.namespace, a.tokenSecret, err)
	}
	err = await(ctx, timeout, func() error {
		secret, err := secrets.Get(ctx, a.tokenSecret, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if token = string(secret.Data[corev1.ServiceAccountTokenKey]); token == "" {
			return fmt.Errorf("kube-controller-manager has put no token into Secret %s/%s", secret.Namespace, secret.Name)
		}
		return nil
	})
	return token, err
}

// writePrivate replaces a file whole, and never lets others read it. (Package durable does not build for Windows.)
func writePrivate(path string, data []byte) error {
	f, err := createBeside(path)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return os.Rename(f.Name(), path)
}

// createBeside makes a temporary file, with mode 0600, that can be renamed to path.
func createBeside(path string) (*os.File, error) {
	f, err := os.CreateTemp(filepath.Dir(path), ".kubectl-berth-")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), cause.Err)
	}
	return f, err
}
