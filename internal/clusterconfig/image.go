package clusterconfig

// KubernetesImageLabel is the label by which a node image declares the version of its kubelet, such as v1.34.3.
const KubernetesImageLabel = "io.unbounded-cloud.berth.kubernetes-version"
