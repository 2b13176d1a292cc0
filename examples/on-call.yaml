# What someone on call needs for `kubectl berth status`, `support-bundle` and reboots. They can read no Secret.
# Whoever may create operations can also reset and reinstall hosts. See docs/diagnosis.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-on-call
rules:
  - apiGroups: [unbounded-cloud.io]
    resources: [machines, machineconfigurations, machineconfigurationversions, sites, joinrequests]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machineoperations]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-on-call
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-on-call}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-on-call
  namespace: berth-support
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-on-call
  namespace: berth-support
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-on-call}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}
