clusterDomain: ""
containerd: |
  [plugins]
  [plugins.'io.containerd.grpc.v1.cri']
  max_concurrent_downloads = 1
downloads:
  kubernetes:
    baseURL: https://mirror.example.com/kubernetes
files:
- content: |
    currency = EUR
  mode: 416
  path: /etc/till/till.conf
hostMounts:
- host: /srv/catalogue
  machine: /mnt/catalogue
  readOnly: true
image: registry.example.com/berth/node:v1
kubelet:
  kubeReserved: '{"cpu":"200m","memory":"512Mi"}'
  maxPods: "60"
kubernetesVersion: v1.34.3
live:
  apiServer: ""
  apiServerCA: ""
  clientCA: ""
localDNS:
  clusterListener: 169.254.10.11
  memoryMB: 128
  milliCPU: 2000
  nodeListener: 169.254.10.10
name: ""
outside:
  mirrors:
  - registry: '*'
    url: https://mirror.example.com
  proxy:
    https: http://proxy.example.com:3128
    noProxy:
    - .example.com
registration:
  labels:
    berth.unbounded-cloud.io/node: "true"
    example.com/tier: edge
  taints:
  - effect: PreferNoSchedule
    key: example.com/edge
staticPods:
  till: '{"apiVersion":"v1","kind":"Pod","metadata":{"name":"till"},"spec":{"containers":[{"image":"registry.example.com/till:4","name":"till"}]}}'
