package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/test/lab/rig"
)

// StartHollow runs berth-hollow with no delays until the test ends. Its Machines have the label fleet=hollow.
func (c *ControlPlane) StartHollow(t testing.TB, count int, extraFlags ...string) *Process {
	t.Helper()
	token := c.Token(t, "--uses", strconv.Itoa(count), "--allow-key-file", "--label", "fleet=hollow")
	// On a disk, thousands of journals would wait for each other's syncs.
	dir, err := os.MkdirTemp("/dev/shm", "berth-hollow-")
	must(t, err)
	atEnd(t, func() error { return os.RemoveAll(dir) })
	args := []string{
		token.Endpoint, "--ca-hash", token.CAHash, "--count", strconv.Itoa(count), "--state-dir", dir, "--pull-delay=0", "--start-delay=0", "--reboot-delay=0",
	}
	cmd := exec.Command(Program(t, "berth-hollow"), append(args, extraFlags...)...)
	cmd.Env = []string{"BERTH_TOKEN=" + token.Token, "GOGC=300", "GOMEMLIMIT=6GiB"}
	p, err := run.Start(cmd)
	must(t, err)
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			show(t, "berth-hollow", rig.Tail(p.Log(), 30))
		}
	})
	return p
}

// Census is what a watch has seen of a fleet.
type Census struct {
	// Machines counts those that were ever made, Ready those that are Ready now, and Peers those in the slices of a Site.
	Machines, Ready, Peers int
	// Running counts the Machines by the version that they run.
	Running map[string]int
	// Boots counts, for each hollow Node, the starts of its machine.
	Boots map[string]int
	// Open counts the operations on one Machine that are not over, MostOpen the most that there were at once,
	// and Ended those that are over.
	Open, MostOpen int
	Ended          map[v1alpha3.OperationPhase]int
	// Failures holds the messages of those that have failed, apart from a rollout's that were not started in time.
	Failures []string
	// Largest is the size of the largest object in JSON.
	Largest int
}

// WatchFleet returns a function that lets look see the Census.
func (c *ControlPlane) WatchFleet(t testing.TB) func(look func(*Census)) {
	t.Helper()
	var mu sync.Mutex
	census := &Census{Running: map[string]int{}, Boots: map[string]int{}, Ended: map[v1alpha3.OperationPhase]int{}}
	informers, err := cache.New(c.Config, cache.Options{Scheme: c.Client.Scheme()})
	must(t, err)
	see := func(before, after any) {
		mu.Lock()
		defer mu.Unlock()
		census.see(before, after)
	}
	for _, kind := range []client.Object{
		&v1alpha3.Machine{}, &v1alpha3.MachineOperation{}, &v1alpha3.MachineConfiguration{}, &v1alpha3.SiteNodeSlice{},
		&corev1.Node{}, &corev1.ConfigMap{}, &corev1.Secret{},
	} {
		informer, err := informers.GetInformer(t.Context(), kind)
		must(t, err)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(o any) { see(nil, o) }, UpdateFunc: see, DeleteFunc: func(o any) { see(o, nil) },
		})
		must(t, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	go informers.Start(ctx) //nolint:errcheck // It ends only with ctx.
	if !informers.WaitForCacheSync(t.Context()) {
		must(t, fmt.Errorf("the fleet cannot be watched: %w", context.Cause(t.Context())))
	}
	return func(look func(*Census)) {
		mu.Lock()
		defer mu.Unlock()
		look(census)
	}
}

func (c *Census) see(before, after any) {
	if gone, ok := before.(toolscache.DeletedFinalStateUnknown); ok {
		before = gone.Obj
	}
	was, _ := before.(client.Object)
	is, _ := after.(client.Object)
	if was != nil && is != nil && was.GetResourceVersion() == is.GetResourceVersion() {
		return
	}
	c.count(before, -1)
	c.count(after, 1)
	c.MostOpen = max(c.MostOpen, c.Open)
	switch o := after.(type) {
	case *v1alpha3.Machine:
		if was == nil || was.GetUID() != o.UID {
			c.Machines++
		}
		return
	case *corev1.Node:
		starts, _, _ := strings.Cut(o.Status.NodeInfo.BootID, "-")
		c.Boots[o.Name], _ = strconv.Atoi(starts)
		return
	case *v1alpha3.MachineOperation:
		if o.Spec.MachineRef != "" {
			if o.Status.IsTerminal() && (was == nil || !was.(*v1alpha3.MachineOperation).Status.IsTerminal()) {
				c.end(o)
			}
			return
		}
	}
	// Only what speaks of many Machines can grow with them.
	text, _ := json.Marshal(after)
	c.Largest = max(c.Largest, len(text))
}

func (c *Census) end(op *v1alpha3.MachineOperation) {
	c.Ended[op.Status.Phase]++
	late := func(c metav1.Condition) bool { return c.Reason == operation.ReasonNotStarted }
	orderedAgain := op.Labels[rollout.Label] != "" && slices.ContainsFunc(op.Status.Conditions, late)
	if op.Status.Phase == v1alpha3.OperationPhaseFailed && !orderedAgain {
		c.Failures = append(c.Failures, op.Name+": "+op.Status.Message)
	}
}

func (c *Census) count(object any, by int) {
	switch o := object.(type) {
	case *v1alpha3.Machine:
		if o.Status.Phase == v1alpha3.MachinePhaseReady {
			c.Ready += by
		}
		if o.Status.Configuration != nil {
			c.Running[o.Status.Configuration.VersionName] += by
		}
	case *v1alpha3.MachineOperation:
		if o.Spec.MachineRef != "" && !o.Status.IsTerminal() {
			c.Open += by
		}
	case *v1alpha3.SiteNodeSlice:
		c.Peers += by * len(o.Spec.Nodes)
	}
}

// PutInSite gives all Machines a pod network.
func (c *ControlPlane) PutInSite(t testing.TB) {
	t.Helper()
	must(t, c.Plugin(t, "site", "create", "hollow", "--node-cidr=198.18.0.0/15", "--pod-cidr=10.128.0.0/9").Err())
	c.Kubectl(t, "label", "machines", "--all", v1alpha3.MachineSiteLabelKey+"=hollow")
}

// HollowConfiguration is for the Machines of StartHollow. Its image has a digest made of a number, so no registry is asked.
func HollowConfiguration(image int, maxUnavailable string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: MachineConfiguration, metadata: {name: hollow}, spec: {machineSelector: {matchLabels: {fleet: hollow}},
		updateStrategy: {type: RollingUpdate, maxUnavailable: %s, settleSeconds: 1},
		template: {kubernetes: {version: v%s}, agent: {image: "registry.lab.test/node@sha256:%064d"}}}}`, v1alpha3.GroupVersion, maxUnavailable, Kubernetes, image)
}

// HollowOperation is for the Machines of StartHollow.
func HollowOperation(name string, kind v1alpha3.OperationKind, maxUnavailable string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: MachineOperation, metadata: {name: %s}, spec: {machineSelector: {matchLabels: {fleet: hollow}},
		operationKind: %s, maxUnavailable: %s}}`, v1alpha3.GroupVersion, name, kind, maxUnavailable)
}
