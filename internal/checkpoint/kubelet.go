package checkpoint

import (
	"os"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
)

const (
	kubeletDir   = "var/lib/kubelet"
	savedKubelet = "kubelet"
)

// kubeletFiles is how the kubelet's managers name their checkpoints. Its certificates are not among them, since they
// may have been renewed. Nor are its records of who may use which image: without its record, an image that was pulled
// meanwhile would be open to every pod.
var kubeletFiles = []string{"*_state", "*_checkpoint", "device-plugins/kubelet_*checkpoint"}

// ofContainers say only what running containers were given. The other files hold claims that outlast a container.
var ofContainers = []string{"cpu_manager_state", "memory_manager_state", "actuated_pods_state"}

func saveKubelet(root, dir string) ([]string, error) {
	kubelet, err := locate(root, kubeletDir)
	if err != nil {
		return nil, err
	}
	names := kubelet.files(kubeletFiles...)
	for _, name := range names {
		if err := copySmall(kubelet.join(name), filepath.Join(dir, savedKubelet, name)); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// ClearKubelet deletes the files that would stop a kubelet of another version or policy from starting, and that mean
// nothing once all containers have stopped.
func ClearKubelet(root string) (err error) {
	defer explain(&err, "clearing the kubelet's records")
	kubelet, err := locate(root, kubeletDir)
	if err != nil {
		return err
	}
	return kubelet.removeAllBut(nil, ofContainers...)
}

// RestoreKubelet gives a stopped kubelet the files that were saved, and no others. Without a finished checkpoint it does
// nothing, since no new version has run then.
func RestoreKubelet(root, dir string) (err error) {
	defer explain(&err, "restoring the kubelet's records")
	saved, err := contentsFile(dir).Load()
	if err != nil || saved == nil {
		return err
	}
	kubelet, err := locate(root, kubeletDir)
	if err != nil {
		return err
	}
	if err := kubelet.removeAllBut(saved.Kubelet, kubeletFiles...); err != nil {
		return err
	}
	for _, name := range saved.Kubelet {
		if !filepath.IsLocal(name) || !kubelet.owns(name) {
			continue
		}
		durable.Sweep(kubelet.join(name))
		if err := copySmall(filepath.Join(dir, savedKubelet, name), kubelet.join(name)); err != nil {
			return err
		}
	}
	return nil
}

func copySmall(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return durable.WriteFile(to, data, info.Mode().Perm())
}
