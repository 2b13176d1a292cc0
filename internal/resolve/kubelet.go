package resolve

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/internal/node"
)

// keyGroup is some keys of a KubeletConfiguration, with spaces between them, and what is asked of their values.
type keyGroup struct {
	check func(value []byte) error
	keys  string
}

// kubeletKeys has the keys of Kubernetes 1.37. A later kubelet's own pass unchecked.
var kubeletKeys = []keyGroup{
	{own("the node's identity rests on it"), `authentication authorization rotateCertificates serverTLSBootstrap tlsCertFile
		tlsPrivateKeyFile registerNode providerID`},
	{own("the agent's health checks rest on it"), "enableServer port healthzPort healthzBindAddress runOnce"},
	{own("it must fit the machine's containerd and the host"), `cgroupDriver containerRuntimeEndpoint imageServiceEndpoint
		failSwapOn failCgroupV1`},
	{own("use kubernetes.staticPods"), "staticPodPath"},
	{own("use kubernetes.registerWithTaints"), "registerWithTaints"},
	{own("use agent.localDNS, the cluster's settings or the host's node.resolvers"), "clusterDNS clusterDomain resolvConf"},
	{own("use the host's node.shutdownGrace"), "shutdownGracePeriod shutdownGracePeriodCriticalPods shutdownGracePeriodByPodPriority"},

	{exactly(node.KubeletAPIVersion), "apiVersion"},
	{exactly(node.KubeletKind), "kind"},
	{featureGates, "featureGates"},
	{shape[bool]("true or false"), `cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach
		enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableSystemLogHandler enableSystemLogQuery
		kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings
		protectKernelDefaults seccompDefault serializeImagePulls singleProcessOOMKill`},
	{shape[int32]("a whole number"), `containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS
		evictionMaxPodGracePeriod imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit
		kubeAPIBurst kubeAPIQPS maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj
		podsPerCore readOnlyPort registryBurst registryPullQPS`},
	{shape[int64]("a whole number"), "maxOpenFiles podPidsLimit"},
	{shape[float64]("a number"), "memoryThrottlingFactor"},
	{shape[metav1.Duration]("a time such as 30s or 5m"), `containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod
		evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge
		nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout streamingConnectionIdleTimeout syncFrequency
		volumeStatsAggPeriod`},
	{shape[string]("a string"), `address cgroupRoot configMapAndSecretChangeDetectionStrategy containerLogMaxSize contentType
		cpuManagerPolicy hairpinMode imagePullCredentialsVerificationPolicy kubeReservedCgroup kubeletCgroups memoryManagerPolicy
		memoryReservationPolicy podCIDR podLogsDir reservedSystemCPUs showHiddenMetricsForVersion staticPodURL systemCgroups
		systemReservedCgroup tlsMinVersion topologyManagerPolicy topologyManagerScope volumePluginDir`},
	{shape[[]string]("a list of strings"), "allowedUnsafeSysctls enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites"},
	{shape[[]int32]("a list of numbers"), "tlsCurvePreferences"},
	{shape[map[string]string](`a map of strings, with numbers in quotes as in cpu: "1"`), `cpuManagerPolicyOptions defaultPodSysctls
		evictionHard evictionMinimumReclaim evictionSoft evictionSoftGracePeriod kubeReserved qosReserved systemReserved
		topologyManagerPolicyOptions`},
	{shape[struct{}]("a map"), "crashLoopBackOff logging memorySwap staticPodURLHeader tracing userNamespaces"},
	{shape[[]struct{}]("a list of maps"), "reservedMemory"},
}

func own(why string) func([]byte) error {
	return func([]byte) error { return fmt.Errorf("is Berth's own setting; %s", why) }
}

func exactly(want string) func([]byte) error {
	return func(value []byte) error {
		if string(value) != `"`+want+`"` {
			return fmt.Errorf("must be %s, or left out", want)
		}
		return nil
	}
}

func shape[T any](want string) func([]byte) error {
	return func(value []byte) error {
		if json.Unmarshal(value, new(T)) != nil {
			return fmt.Errorf("must be %s, not %.60s", want, value)
		}
		return nil
	}
}

func featureGates(value []byte) error {
	var gates map[string]bool
	if json.Unmarshal(value, &gates) != nil {
		return errors.New("must be a map of names to true or false")
	}
	const needed = "RotateKubeletServerCertificate"
	on, set := gates[needed]
	if set && !on {
		return fmt.Errorf("cannot turn off %s, which the node's identity rests on", needed)
	}
	if beta, all := gates["AllBeta"]; all && !beta && !set {
		return fmt.Errorf("AllBeta would turn off a gate that the node's identity rests on; add %s: true", needed)
	}
	return nil
}

var fieldName = regexp.MustCompile(`^[a-z][A-Za-z0-9]{0,62}$`)

// checkKubeletKey also knows a key that is spelled like its flag.
func checkKubeletKey(key string, value []byte) error {
	letters := strings.NewReplacer("-", "", "_", "").Replace(key)
	for _, group := range kubeletKeys {
		for known := range strings.FieldsSeq(group.keys) {
			if !strings.EqualFold(letters, known) {
				continue
			}
			if err := group.check(value); err != nil || key == known {
				return err
			}
			return fmt.Errorf("a kubelet would ignore it; write %s", known)
		}
	}
	if !fieldName.MatchString(key) {
		return errors.New("is not the name of a KubeletConfiguration's field, such as maxPods; flags cannot be set, and parts are nested")
	}
	return nil
}

func kubeletOverlay(given *runtime.RawExtension, faults *Faults) node.KubeletOverlay {
	const field = inKubernetes + "kubelet"
	if given == nil || len(given.Raw) == 0 {
		return nil
	}
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(given.Raw))
	decoder.UseNumber()
	if decoder.Decode(&fields) != nil {
		faults.check(field, errors.New("must be a map of a KubeletConfiguration's fields, such as maxPods: 250"))
	}
	overlay := node.KubeletOverlay{}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		value, _ := json.Marshal(fields[key]) // It sorts the keys.
		faults.check(field+"."+key, checkKubeletKey(key, value))
		if fields[key] != nil && key != "apiVersion" && key != "kind" {
			overlay[key] = string(value)
		}
	}
	return overlay
}
