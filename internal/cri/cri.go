// Package cri makes the few calls of the Container Runtime Interface that stopping a node and trying its runtime
// take, and reads containerd's bundles for when it does not answer.
//
// It speaks gRPC itself, because grpc-go and k8s.io/cri-api would add 4 MB to a program that every host
// downloads. The field numbers are those of runtime.v1, where they never change.
package cri

import (
	"context"
	"math"
	"strconv"
	"time"
)

// Pod is a sandbox.
type Pod struct {
	ID string
	// Name is NAMESPACE/NAME.
	Name  string
	Ready bool
	// OfNode says that it is a static pod or a DaemonSet's, as those are that give a node its network and storage.
	OfNode bool
}

// Container is a container that may be running.
type Container struct {
	ID, PodID, Name string
	// Grace is its pod's terminationGracePeriodSeconds.
	Grace time.Duration
}

// DefaultGrace is the grace period of a pod that names none.
const DefaultGrace = 30 * time.Second

// What the kubelet and the DaemonSet controller leave on sandboxes and containers. A pod's priority is not among it.
const (
	graceAnnotation  = "io.kubernetes.pod.terminationGracePeriod"
	sourceAnnotation = "kubernetes.io/config.source"
	daemonSetLabel   = "pod-template-generation"
)

// Pods lists the sandboxes.
func (c *Client) Pods(ctx context.Context) ([]Pod, error) {
	const (
		id, metadata, state, labels, annotations = 1, 2, 3, 5, 6
		name, namespace                          = 1, 3
		ready                                    = 0
	)
	items, err := c.list(ctx, "ListPodSandbox")
	var pods []Pod
	for _, item := range items {
		meta := item.child(metadata)
		pods = append(pods, Pod{
			ID:     item.text(id),
			Name:   meta.text(namespace) + "/" + meta.text(name),
			Ready:  item.number(state) == ready,
			OfNode: item.entry(labels, daemonSetLabel) != "" || item.entry(annotations, sourceAnnotation) == "file",
		})
	}
	return pods, err
}

// Containers lists the containers that run, or whose state the runtime does not know.
func (c *Client) Containers(ctx context.Context) ([]Container, error) {
	const (
		id, podID, metadata, state, annotations = 1, 2, 3, 6, 9
		name                                    = 1
		running, unknown                        = 1, 3
	)
	items, err := c.list(ctx, "ListContainers")
	var containers []Container
	for _, item := range items {
		if s := item.number(state); s == running || s == unknown {
			containers = append(containers, Container{
				ID:    item.text(id),
				PodID: item.text(podID),
				Name:  item.child(metadata).text(name),
				Grace: parseGrace(item.entry(annotations, graceAnnotation)),
			})
		}
	}
	return containers, err
}

func parseGrace(text string) time.Duration {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil || seconds < 0 {
		return DefaultGrace
	}
	// The API accepts more seconds than a Duration holds.
	return time.Duration(min(seconds, math.MaxInt32)) * time.Second
}

// StopContainer sends a container its stop signal, kills it once grace has passed, and returns when it has ended.
func (c *Client) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	const timeout = 2
	_, err := c.call(ctx, "StopContainer", append(withID(id), numberField(timeout, uint64(math.Ceil(grace.Seconds())))...))
	return err
}

// StopPod kills what is left in a sandbox, and has the CNI take its network down.
func (c *Client) StopPod(ctx context.Context, id string) error {
	_, err := c.call(ctx, "StopPodSandbox", withID(id))
	return err
}

func withID(id string) []byte { return textField(1, id) }

func (c *Client) list(ctx context.Context, method string) ([]message, error) {
	response, err := c.call(ctx, method, nil)
	return response.children(1), err
}
