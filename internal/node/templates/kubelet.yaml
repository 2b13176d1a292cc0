apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    enabled: true
  x509:
    clientCAFile: /run/berth/client-ca.crt
authorization:
  mode: Webhook
rotateCertificates: true
serverTLSBootstrap: true
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
resolvConf: /run/berth/resolv.conf
# Swap and the cgroup version are the host owner's choice. Pods get no swap.
failSwapOn: false
failCgroupV1: false
