apiVersion: unbounded-cloud.io/v1alpha3
kind: MachineConfiguration
metadata:
  name: workers
spec:
  machineSelector: {}             # every Machine
  updateStrategy:
    type: RollingUpdate
    maintenance: {drain: false}   # with one host, pods have nowhere to go
    settleSeconds: 5
    healthTimeoutSeconds: 30
  template:
    agent:
      image: {{.}}
    kubernetes:
      kubelet:
        imageGCHighThresholdPercent: 90
