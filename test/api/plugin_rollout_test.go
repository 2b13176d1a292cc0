package api_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// staged is a profile with a registry of its own, driven by manifests and the plugin as an operator would.
type staged struct {
	profile
	registry string
	digests  map[string]string
}

func newStaged(t *testing.T, prefix string) staged {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return staged{profile{t, lab.API(t), freshName(prefix)}, server.Listener.Addr().String(), map[string]string{}}
}

func (s staged) image(tag string) string { return s.registry + "/node:" + tag }

// push points a tag at a new image.
func (s staged) push(tag string) string {
	image, err := random.Image(64, 1)
	succeed(s.t, err)
	config, err := image.ConfigFile()
	succeed(s.t, err)
	config.OS, config.Architecture = "linux", "amd64"
	image, err = mutate.ConfigFile(image, config)
	succeed(s.t, err)
	ref, err := name.ParseReference(s.image(tag))
	succeed(s.t, err)
	succeed(s.t, remote.Write(ref, image))
	digest, err := image.Digest()
	succeed(s.t, err)
	return digest.String()
}

// manifest takes more fields of the spec, and the template's section kubernetes.
func (s staged) manifest(tag, spec, kubernetes string) string {
	if s.digests[tag] == "" {
		s.digests[tag] = s.push(tag)
	}
	return fmt.Sprintf(`apiVersion: %s
kind: MachineConfiguration
metadata: {name: %s}
spec:
  machineSelector: {matchLabels: {profile: %[2]s}}
  %s
  template:
    agent: {image: %q}
    kubernetes: {%s}
`, v1alpha3.GroupVersion, s.name, spec, s.image(tag), kubernetes)
}

// reports plays an agent that runs a version of a tag. more is the rest of status.agent.
func (s staged) reports(w worker, number int32, tag, more string) {
	s.t.Helper()
	pending := "False"
	if strings.Contains(more, "pending") {
		pending = "True"
	}
	v := s.version(number)
	succeed(s.t, applyStatus(s.t, w.agent, "berth-agent-configuration", w.name, fmt.Sprintf(
		`{configuration: {name: %s, version: %d, versionName: %s, uid: %q}, conditions: [%s], agent: {image: %q, imageDigest: %q, kubernetesVersion: v1.33.1, %s}}`,
		s.name, number, v.Name, v.UID, conditionYAML("RepavePending", pending, "Compared", ""), s.image(tag), s.digests[tag], more)))
}

func (s staged) pending(number int32) string {
	return fmt.Sprintf("pending: {versionName: %s-v%d, revision: r%[2]d, disruption: Repave, fields: [image]}", s.name, number)
}

func (s staged) join(prefix, tag string) worker {
	s.t.Helper()
	w := newWorker(s.t, s.c, prefix, s.token())
	s.gives(w.name, 1)
	s.reports(w, 1, tag, "")
	return w
}

func (s staged) rollout(line string, code int, phrases ...string) lab.Result {
	s.t.Helper()
	result := pluginSays(s.t, s.c, append(strings.Fields("rollout "+line), s.name), code, phrases...)
	s.t.Logf("rollout %s:\n%s%s", line, result.Stdout, result.Stderr)
	return result
}

func (s staged) openRepave(w worker) (op *v1alpha3.MachineOperation) {
	s.t.Helper()
	lab.Await(s.t, "a repave of "+w.name, func() error {
		var list v1alpha3.MachineOperationList
		succeed(s.t, s.c.Client.List(s.t.Context(), &list, client.MatchingFields{"spec.machineRef": w.name}))
		i := slices.IndexFunc(list.Items, func(op v1alpha3.MachineOperation) bool { return !op.Status.IsTerminal() && op.DeletionTimestamp == nil })
		if i < 0 {
			return fmt.Errorf("none of %d is open", len(list.Items))
		}
		op = &list.Items[i]
		return nil
	})
	return op
}

// survivesGitOps applies a manifest in each way that such tools do, and wants the control and the target unchanged.
func (s staged) survivesGitOps(manifest string, target int32) {
	s.t.Helper()
	file, before := fileHolding(s.t, manifest), s.says(v1alpha3.ConfigurationConditionAccepted, "", "").Status.Control
	for _, verb := range []string{"apply", "apply --server-side --force-conflicts --field-manager=gitops", "replace"} {
		s.c.Kubectl(s.t, append(strings.Fields(verb), "-f", file)...)
		if got := s.says(v1alpha3.ConfigurationConditionAccepted, "", "").Status; got.TargetVersion != target || !equality.Semantic.DeepEqual(got.Control, before) {
			s.t.Fatalf("after kubectl %s, the target is %d and the control %+v", verb, got.TargetVersion, got.Control)
		}
	}
}

func TestPluginSteersARollout(t *testing.T) {
	t.Parallel()
	const rolling = "updateStrategy: {type: RollingUpdate}"
	s := newStaged(t, "steered")
	s.rollout("status", 1, "there is no MachineConfiguration")
	s.c.Apply(t, s.manifest("1", rolling, ""))
	a, b := s.join("a", "1"), s.join("b", "1")
	s.rollout("status", 0, "complete", a.name+", "+b.name)
	s.rollout("undo", 1, "no earlier version")

	s.rollout("pause", 0, "Paused")
	s.rollout("pause", 0, "already paused")
	second := s.manifest("2", rolling, "nodeLabels: {tier: two}")
	s.survivesGitOps(second, 1)
	s.rollout("status --timeout=1ms", 1, "paused", "rollout resume "+s.name, "--timeout")
	s.rollout("resume", 0, "Resumed")
	s.rollout("status --no-wait", 1, "not complete")

	// The first host goes back, with a message that must not steer the terminal.
	waiting := startPlugin(t, s.c, false, "rollout", "status", "mc/"+s.name)
	s.gives(a.name, 2)
	s.reports(a, 1, "1", s.pending(2))
	rollsBack := func() {
		op, now := s.openRepave(a), time.Now()
		succeed(t, a.apply(t, op, operation.Progress{
			Phase: opFailed, Reason: operation.ReasonRolledBack, Message: "the kubelet crashed:\nfirst line\n\x1b[2Jlast line", Started: now, Ended: now,
		}.Status(op)))
	}
	s.openRepave(a)
	s.gives(b.name, 2)
	s.reports(b, 1, "1", s.pending(2))
	rollsBack()
	waiting.ends(1, "is halted", "the kubelet crashed", "[2Jlast line", "rollout undo "+s.name, "rollout resume "+s.name)
	if strings.Contains(waiting.output(), "\x1b") {
		t.Error("a host's escape character was printed")
	}
	s.says(v1alpha3.ConfigurationConditionRolledOut, v1alpha3.RolloutHalted, "")
	s.rollout("history", 0, "target,failed", "agent.image, kubernetes.nodeLabels", s.digests["1"][7:19])
	s.rollout("history --version=2", 0, "tier: two", "the kubelet crashed", s.digests["2"])
	pluginSays(t, s.c, []string{"rollout", "plan", "-f", fileHolding(t, second)}, 0, "halted: not until "+s.name+" is resumed")
	s.rollout("history --version=9", 1, "has no version 9")

	s.rollout("resume", 0, "tried again")
	if text := s.rollout("status --no-wait", 1).Stdout; strings.Contains(text, "halted") {
		t.Errorf("the old halt outlives a resume:\n%s", text)
	}

	s.rollout("pause", 0)
	s.rollout("undo --to-version=2", 1, "nothing to undo")
	s.rollout("undo --to-version=7", 1, "has no version 7")
	s.rollout("undo", 0, "back to version 1", "pause is lifted", "until the template is next changed")
	if again := pluginReport[struct{ Changed bool }](t, s.c, "rollout", "undo", s.name); again.Changed {
		t.Error("a second undo changed something")
	}
	for _, w := range []worker{a, b} {
		s.gives(w.name, 1)
		s.reports(w, 1, "1", "")
	}
	s.survivesGitOps(second, 1)
	s.rollout("status", 0, "complete", "undo")
	s.rollout("undo --lift", 0, "Lifted")
	s.rollout("undo --lift", 0, "No undo")
	s.rollout("status --no-wait", 1)
	s.gives(a.name, 2)

	s.c.Apply(t, s.manifest("2", rolling, "kubelet: {clusterDomain: x}"))
	var report struct {
		Configurations []struct{ State, Message string }
	}
	succeed(t, json.Unmarshal([]byte(s.rollout("status -o json", 1, "not accepted").Stdout), &report))
	if got := report.Configurations[0]; got.State != "NotAccepted" || !strings.Contains(got.Message, "clusterDomain") {
		t.Errorf("got %+v", got)
	}
	pluginSays(t, s.c, []string{"__complete", "rollout", "undo", s.name[:9]}, 0, s.name)
	pluginSays(t, s.c, []string{"__complete", "node-repave", a.name[:5]}, 0, a.name)
}

func TestImagesOfAVersionKeepTheirPin(t *testing.T) {
	t.Parallel()
	s := newStaged(t, "air-gapped")
	s.c.Apply(t, s.manifest("1", "", `staticPods: [{name: p, manifest: '{apiVersion: v1, kind: Pod, metadata: {name: p},
        spec: {containers: [{name: c, image: "list.test/`+s.name+`:1"}]}}'}]`))
	s.has("1")
	s.push("1")
	pinned, lines := s.image("1")+"@"+s.digests["1"], pluginReport[imageList](t, s.c, "images", "list").lines()
	for _, want := range []string{pinned + " node image of " + s.name + "-v1", "list.test/" + s.name + ":1 static pod p of " + s.name + "-v1"} {
		if !slices.Contains(lines, want) {
			t.Errorf("the list lacks %q: %q", want, lines)
		}
	}
	bundle := filepath.Join(t.TempDir(), "bundle.tar")
	pluginSays(t, s.c, []string{"images", "save", "--offline", "--to", bundle, pinned}, 0)
	pluginSays(t, s.c, []string{"images", "copy", "--from", bundle, "--to", "http://" + s.registry + "/mirror", pinned}, 0, "("+s.digests["1"]+")")
}
