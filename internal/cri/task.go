package cri

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// taskDir is where containerd keeps a bundle for each container that it has started.
const taskDir = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"

// Task is what can be known of a container while containerd is down.
type Task struct {
	ID string
	// PID is its first process, which may have ended since.
	PID     int
	sandbox bool
}

// Tasks reads the containers of the system whose root folder is given. It leaves out the sandboxes, since the end of
// one may kill its pod, and returns those that it could read even with an error.
func Tasks(root string) ([]Task, error) {
	bundles, err := os.ReadDir(filepath.Join(root, taskDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var tasks []Task
	for _, bundle := range bundles {
		if task, readErr := ReadTask(root, bundle.Name()); readErr != nil {
			err = errors.Join(err, readErr)
		} else if !task.sandbox {
			tasks = append(tasks, task)
		}
	}
	return tasks, err
}

// ReadTask reads one container of the system whose root folder is given.
func ReadTask(root, id string) (Task, error) {
	bundle := filepath.Join(root, taskDir, id)
	pidText, pidErr := os.ReadFile(filepath.Join(bundle, "init.pid"))
	config, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err := errors.Join(pidErr, err); err != nil {
		return Task{}, err
	}
	var spec struct{ Annotations map[string]string }
	pid, err := strconv.Atoi(strings.TrimSpace(string(pidText)))
	if err := errors.Join(err, json.Unmarshal(config, &spec)); err != nil {
		return Task{}, fmt.Errorf("reading %s: %w", bundle, err)
	}
	return Task{ID: id, PID: pid, sandbox: spec.Annotations["io.kubernetes.cri.container-type"] == "sandbox"}, nil
}
