# One role serves all agents. The policy berth-agent narrows its writes to each agent's own objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-agent
rules:
  - apiGroups: [unbounded-cloud.io]
    resources: [machines, machineoperations, machineconfigurations, machineconfigurationversions, sites, sitenodeslices]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machines/status, machineoperations/status]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:berth-machines"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-config]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-agent
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:berth-machines"}
---
# Each agent's heartbeat.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: berth-machines
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-agent
  namespace: berth-machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:berth-machines"}
---
# Agents queue among themselves, so that a fleet that returns all at once starves neither the cluster nor the controller.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: berth-agents
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 50
    borrowingLimitPercent: 100
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 4, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-agents
spec:
  priorityLevelConfiguration: {name: berth-agents}
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:serviceaccounts:berth-machines"}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
---
# Heartbeats have a queue apart. Behind the writes of a large operation they would time out, and live agents pass for dead.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: berth-heartbeats
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 5
    lendablePercent: 0
    borrowingLimitPercent: 100
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-heartbeats
spec:
  priorityLevelConfiguration: {name: berth-heartbeats}
  matchingPrecedence: 7999
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:serviceaccounts:berth-machines"}}
      resourceRules:
        - {verbs: [patch], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [berth-machines]}
