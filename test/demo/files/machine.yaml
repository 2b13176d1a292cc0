apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata:
  name: {{.}}
spec:
  kubernetes:
    nodeLabels:
      node-role.kubernetes.io/worker: ""
  agent:
    localDNS:
      enabled: true
