apiVersion: v1
kind: AgentConfig
name: rack_7
stateDir: /var/lib/my berth
controller:
  url: http://berth.example.com
  caHash: sha256:abc
  cahash: misspelt
join:
  token: a-secret-that-must-not-be-quoted
identity:
  keyFile: perhaps
node:
  ip: 127.0.0.1
  ip: 10.0.0.1
  taints: gpu:NoSchedule
  labels:
    node-role.kubernetes.io/worker: ""
  plainHTTPRegistries: [http://registry.example.com]
  localDNS:
    enabled: true
    memoryLimitInMB: 1.5
