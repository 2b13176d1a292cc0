package clusterconfig

// KubernetesImageLabel, in a node image's configuration, declares the version of its kubelet, such as v1.34.3.
const KubernetesImageLabel = "io.unbounded-cloud.berth.kubernetes-version"
