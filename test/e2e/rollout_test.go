package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// shop serves its pods' names. Like any server that must lose no request, it outlasts its removal from the Service.
const shop = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: FLEET}
spec:
  replicas: 3
  selector: {matchLabels: {app: FLEET}}
  template:
    metadata: {labels: {app: FLEET}}
    spec:
      nodeSelector: {fleet: FLEET}
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: FLEET}}}
      containers:
      - name: web
        image: BUSYBOX
        command: [sh, -c, 'hostname >/tmp/index.html; trap exit TERM; httpd -f -p 80 -h /tmp & wait']
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 10}
        lifecycle: {preStop: {sleep: {seconds: 6}}}
---
{apiVersion: v1, kind: Service, metadata: {name: FLEET}, spec: {selector: {app: FLEET}, ports: [{port: 80}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: FLEET}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: FLEET}}}}
`

// customer waits for the Service to exist, and from then on logs the answer to each request. It repeats none.
const customer = `ask() { wget -q -T 10 -O - "http://$0/"; }
until ask 2>/dev/null; do sleep 0.2; done
while sleep 0.2; do ask 2>&1 || echo "FAILED at $(date +%T)"; done`

func TestRollingUpgrade(t *testing.T) {
	f := newFleet(t, "shop", 3)
	older := f.PushNodeImageFor(t, lab.OlderKubernetes)
	outside := lab.Host(t, lab.Pulled())
	outside.Join("--no-wait")
	f.join(func(s *spec) {
		s.Template.Agent.Image, s.Template.Kubernetes.Version = older.Ref, "v"+lab.OlderKubernetes
	})
	awaitWell(t, outside)
	var before []*corev1.Node
	for _, h := range f.hosts {
		before = append(before, h.Node())
		wantText(t, "the kubelet's version", h.Node().Status.NodeInfo.KubeletVersion, lab.OlderKubernetes)
		h.WriteFile("/srv/prices:eu/list", "the prices of "+h.Name(), 0o644)
	}

	closeShop := f.apply(shop)
	f.Kubectl(t, "rollout", "status", "deployment", f.name, "--timeout", lab.Patience.String())
	client := f.RunPod(t, outside.Name(), "sh", "-c", customer, f.Kubectl(t, "get", "service", f.name, "-o", "jsonpath={.spec.clusterIP}"))
	f.awaitAnswersFromAll(client)
	wantWithinBudget := f.watchBudget()

	upgraded := f.edit(wholeTemplate(f.Cluster))
	wantText(t, "rollout status", wantSuccess(t, f.Plugin(t, "rollout", "status", f.name, "--timeout=280s")).Stdout, f.name)
	for i, h := range f.hosts {
		// That command has waited, so this is already so.
		if now := h.Node(); now.UID != before[i].UID || !strings.Contains(now.Status.NodeInfo.KubeletVersion, lab.Kubernetes) {
			t.Errorf("Node %s was %s, and is %s with the kubelet %s", now.Name, before[i].UID, now.UID, now.Status.NodeInfo.KubeletVersion)
		}
	}
	f.awaitRolledOut(upgraded)
	wantWithinBudget()
	if answers := f.awaitAnswersFromAll(client); strings.Contains(answers, "FAILED") {
		t.Errorf("requests failed:\n%s", strings.Join(slices.DeleteFunc(strings.Split(answers, "\n"), func(line string) bool {
			return strings.HasPrefix(line, f.name)
		}), "\n"))
	} else {
		t.Logf("all of %d requests succeeded", strings.Count(answers, "\n"))
	}
	for _, h := range f.hosts {
		wantStarts(t, h, 1, 2)
		awaitCondition(h, v1alpha3.MachineConditionNodeUpdated, metav1.ConditionTrue, v1alpha3.ReasonSucceeded)
		wantWholeTemplate(t, h)
	}

	closeShop()
	f.Kubectl(t, "delete", "pod", client.Name, "--wait=false")
	f.passOver(upgraded)
}

// awaitAnswersFromAll waits until each of the shop's pods has answered the client, and returns its log.
func (f *fleet) awaitAnswersFromAll(client *corev1.Pod) (answers string) {
	f.t.Helper()
	lab.Await(f.t, "each pod to answer through the Service", func() error {
		answers = f.TryKubectl("", "logs", client.Name).Stdout
		for pod := range strings.FieldsSeq(f.Kubectl(f.t, "get", "pods", "-l", "app="+f.name, "-o", "jsonpath={.items[*].metadata.name}")) {
			if !strings.Contains(answers, pod) {
				return fmt.Errorf("%s has not", pod)
			}
		}
		return nil
	})
	return answers
}

// watchBudget watches the fleet until the result is called, which checks that exactly one of each thing was ever down.
func (f *fleet) watchBudget() (check func()) {
	t := f.t
	var pods, nodes, updates int
	stops := []func(){
		lab.Watch(t, f.Cluster, &corev1.PodList{}, labelled{"app": f.name}, func(all []*corev1.Pod) {
			pods = max(pods, 3-count(all, func(p *corev1.Pod) bool {
				return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
					return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
				})
			}))
		}),
		lab.Watch(t, f.Cluster, &corev1.NodeList{}, f.label(), func(all []*corev1.Node) {
			nodes = max(nodes, len(f.hosts)-count(all, func(n *corev1.Node) bool {
				return !n.Spec.Unschedulable && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
					return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
				})
			}))
		}),
		lab.Watch(t, f.Cluster, &v1alpha3.MachineOperationList{}, labelled{}, func(all []*v1alpha3.MachineOperation) {
			updates = max(updates, count(all, func(op *v1alpha3.MachineOperation) bool {
				return f.host(op.Spec.MachineRef) != nil && !op.Status.IsTerminal()
			}))
		}),
	}
	return func() {
		t.Helper()
		for _, stop := range stops {
			stop()
		}
		if pods != 1 || nodes != 1 || updates != 1 {
			t.Errorf("at the worst, %d pods and %d Nodes were down, and %d operations under way", pods, nodes, updates)
		}
	}
}

func count[T any](all []T, is func(T) bool) (n int) {
	for _, one := range all {
		if is(one) {
			n++
		}
	}
	return n
}

// wholeTemplate moves to the default node image, and sets all that makes a machine.
func wholeTemplate(c *lab.Cluster) func(*spec) {
	return func(s *spec) {
		k, a := s.Template.Kubernetes, s.Template.Agent
		a.Image, k.Version = c.NodeImage, "v"+lab.Kubernetes
		k.Kubelet = &runtime.RawExtension{Raw: []byte(`{"maxPods":77}`)}
		a.Containerd = &v1alpha3.ContainerdSpec{DropIns: []v1alpha3.ContainerdDropIn{
			{Name: "metrics", Content: "[metrics]\naddress = \"127.0.0.1:1338\"\n"},
		}}
		a.Files = []v1alpha3.File{{Path: "/usr/local/bin/greet", Content: "#!/bin/sh\necho 'open 100% of $DAYS'\n", Mode: "0755"}}
		a.HostMounts = []v1alpha3.HostMount{{HostPath: "/srv/prices:eu", Path: "/mnt/prices", ReadOnly: true}}
		k.StaticPods = []v1alpha3.StaticPod{{Name: "prices", Manifest: `{apiVersion: v1, kind: Pod, metadata: {name: prices}, spec: {
  hostNetwork: true, volumes: [{name: prices, hostPath: {path: /mnt/prices}}],
  containers: [{name: web, image: "` + c.Busybox + `", volumeMounts: [{name: prices, mountPath: /prices}],
    command: [sh, -c, 'trap exit TERM; httpd -f -p 127.0.0.1:8090 -h /prices & wait']}]}}`}}
	}
}

func wantWholeTemplate(t *testing.T, h *lab.TestHost) {
	t.Helper()
	if pods := h.Node().Status.Capacity.Pods().Value(); pods != 77 {
		t.Errorf("%s has room for %d pods", h.Name(), pods)
	}
	wantText(t, "containerd's metrics", h.MustRun("curl", "-sS", "127.0.0.1:1338/v1/metrics"), "containerd_")
	wantText(t, "the file's output", inMachine(t, h, "greet"), "open 100% of $DAYS")
	awaitOutput(t, "the prices of "+h.Name(), func() lab.Result { return h.Run("curl", "-sS", "127.0.0.1:8090/list") })
	wantFailure(t, h.Berth("shell", "touch", "/mnt/prices/new"), "Read-only")
}

// passOver rolls a version out past the first Machine, which a budget blocks, and the second, which is offline.
func (f *fleet) passOver(old string) {
	t, blocked, offline, free := f.t, f.hosts[0], f.hosts[1], f.hosts[2]
	offline.PowerOff()
	guarded := f.NewPod(blocked.Name())
	guarded.Labels = map[string]string{"guard": f.name}
	f.StartPod(t, guarded)
	unblock := f.apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: FLEET-guard},
  spec: {minAvailable: 1, selector: {matchLabels: {guard: FLEET}}}}`)

	next := f.edit(func(s *spec) { s.Template.Agent.Files = nil })
	awaitVersion(free, next)
	f.awaitRollout(v1alpha3.RolloutWaiting, v1alpha3.RolloutCounts{Updated: 1, PassedOver: 2})
	wantText(t, "rollout status", f.Plugin(t, "rollout", "status", f.name, "--no-wait").String(), offline.Name(), blocked.Name(), f.name+"-guard")
	if !slices.ContainsFunc(f.operations(), func(op v1alpha3.MachineOperation) bool {
		return op.Spec.MachineRef == blocked.Name() && slices.ContainsFunc(op.Status.Conditions, func(c metav1.Condition) bool {
			return c.Reason == operation.ReasonBlocked && strings.Contains(c.Message, guarded.Name)
		})
	}) {
		t.Error("no operation has named the pod that blocks it")
	}
	awaitVersion(blocked, old)
	wantStarts(t, blocked, 1, 2)
	wantSuccess(t, f.Exec(guarded, "true"))

	unblock()
	offline.PowerCycle()
	f.awaitRolledOut(next)
}
