package api_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// beats writes a heartbeat that lasts for some seconds.
func (w worker) beats(t *testing.T, as string, seconds int, metadata string) error {
	lease := &unstructured.Unstructured{}
	lease.SetAPIVersion("coordination.k8s.io/v1")
	lease.SetKind("Lease")
	lease.SetNamespace(clusterconfig.MachineNamespace)
	lease.SetName(as)
	body := fmt.Sprintf("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, %s}, spec: {leaseDurationSeconds: %d, renewTime: %q}}",
		as, metadata, seconds, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
	return w.agent.Patch(t.Context(), lease, client.RawPatch(types.ApplyPatchType, []byte(body)), client.FieldOwner("berth-agent"))
}

func awaitStatus(t *testing.T, c *lab.ControlPlane, name string, phrases ...string) {
	t.Helper()
	lab.Await(t, "kubectl berth status "+name, func() error {
		got := c.Plugin(t, "status", name)
		for _, phrase := range phrases {
			if !strings.Contains(got.Stdout, phrase) {
				return fmt.Errorf("it does not say %q: %s", phrase, got)
			}
		}
		return nil
	})
}

func TestStatusTellsAnOfflineHostFromADeadAgentFromASickNode(t *testing.T) {
	t.Parallel()
	c, group := lab.API(t), freshName("ward")
	spec := jointoken.Spec{Labels: map[string]string{"ward": group}}
	w, other := newWorker(t, c, "ailing", spec), newWorker(t, c, "sound", spec)
	own := clusterconfig.HeartbeatPrefix + w.name
	wantForbidden(t, "another's heartbeat", w.beats(t, clusterconfig.HeartbeatPrefix+other.name, 1, ""), "its own heartbeat")
	wantForbidden(t, "a key's reservation", w.beats(t, strings.Replace(string(other.key), ":", "-", 1), 1, ""), "its own heartbeat")
	wantForbidden(t, "a finalizer", w.beats(t, own, 1, "finalizers: [example.com/stay]"), "no finalizer")

	succeed(t, w.beats(t, own, 600, ""))
	awaitStatus(t, c, w.name, w.name+": Healthy")
	watching := startPlugin(t, c, false, "status", "--selector=ward="+group, "--watch")
	watching.shows("2 Machines: 2 Healthy")

	succeed(t, w.beats(t, own, 1, ""))
	awaitStatus(t, c, w.name, ": AgentDown", "has not been heard since", "on the host: sudo berth logs")
	awaitPhase(t, c, w.name, v1alpha3.MachinePhaseReady, "but its agent has not been heard")
	pluginSays(t, c, []string{"support-bundle", w.name}, 1, "is silent")

	w.nodeIs(t, corev1.ConditionUnknown)
	awaitStatus(t, c, w.name, ": Offline", "check its power and network", "remove --skip-reset "+w.name)
	watching.shows("2 Machines: 1 Offline, 1 Healthy", "berth status "+w.name)

	succeed(t, w.beats(t, own, 600, ""))
	awaitStatus(t, c, w.name, ": Sick", "its agent is still heard")
	succeed(t, applyStatus(t, w.agent, "berth-agent", w.name, "{conditions: ["+conditionYAML("AgentBootstrapped", "True", "Succeeded", "")+", "+
		conditionYAML("NodeHealthy", "False", "KubeletFailed", "kubelet.service keeps failing:\x1b[2J no space")+"]}"))
	op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: v1alpha3.OperationAgentUpgrade})
	w.reports(t, op, opFailed, "the download broke off")
	awaitStatus(t, c, w.name, ": Sick (KubeletFailed)", "keeps failing: [2J no space", op.Name, "the download broke off", "node-reboot "+w.name)

	fleet := pluginReport[struct {
		Machines []struct{ Name, State, Reason string }
	}](t, c, "status", "-l", "ward="+group)
	if got, want := fmt.Sprint(fleet.Machines), fmt.Sprintf("[{%s Sick KubeletFailed} {%s Healthy NodeReady}]", w.name, other.name); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	pluginSays(t, c, []string{"status", "nobody-at-all"}, 1, "there is no Machine nobody-at-all")
	pluginSays(t, c, []string{"__complete", "status", w.name[:len(w.name)-1]}, 0, w.name)
}

func (w worker) uploads(t *testing.T, op, token string, archive []byte) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, w.url+enroll.SupportBundlePath+op, bytes.NewReader(archive))
	succeed(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := w.http.Do(request)
	succeed(t, err)
	succeed(t, response.Body.Close())
	return response.StatusCode
}

func TestOnlyTheHostThatWasAskedStoresABundle(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w, other := newWorker(t, c, "asked", jointoken.Spec{}), newWorker(t, c, "unasked", jointoken.Spec{})
	op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: v1alpha3.OperationSupportBundle})
	reboot := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: v1alpha3.OperationNodeReboot})
	awaitOrder(t, c, op, v1alpha3.MachineOperationConditionCompleted, "Pending", "")
	awaitOrder(t, c, reboot, v1alpha3.MachineOperationConditionCompleted, "Pending", "")
	for _, try := range []struct {
		what, op, token string
		size, want      int
	}{
		{"without a token", op.Name, "", 1, http.StatusForbidden},
		{"from another host", op.Name, other.grant.Token, 1, http.StatusForbidden},
		{"for another kind", reboot.Name, w.grant.Token, 1, http.StatusForbidden},
		{"too large", op.Name, w.grant.Token, enroll.MaxSupportBundle + 1, http.StatusBadRequest},
		{"as large as may be", op.Name, w.grant.Token, enroll.MaxSupportBundle, http.StatusNoContent},
		{"once more", op.Name, w.grant.Token, 1, http.StatusNoContent},
	} {
		if got := w.uploads(t, try.op, try.token, bytes.Repeat([]byte("x"), try.size)); got != try.want {
			t.Errorf("%s: got %d, want %d", try.what, got, try.want)
		}
	}
	if got := pluginSays(t, c, []string{"support-bundle", w.name, "--last", "--file=-"}, 0).Stdout; len(got) != enroll.MaxSupportBundle {
		t.Errorf("fetched %d bytes", len(got))
	}
	pluginSays(t, c, []string{"support-bundle", w.name, "--last", "--file", fileHolding(t, "mine")}, 1, "exists")
}
