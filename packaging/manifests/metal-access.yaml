{{- if .Metal.Enabled}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-metal
  namespace: berth-metal
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metal
rules:
  - apiGroups: [unbounded-cloud.io]
    resources: [machines, machineoperations]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machines/status, machineoperations, machineoperations/status]
    verbs: [patch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machineconfigurationversions]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-metal
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-metal}
subjects:
  - {kind: ServiceAccount, name: berth-metal, namespace: berth-metal}
{{- range .MetalRoles}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{.Name}}
  namespace: {{json .Namespace}}
rules:
{{- if eq .Name "berth-metal-secrets"}}
  # What Machines name: BMC passwords, pull secrets and user data.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
{{- else if eq .Namespace "berth-metal"}}
  # Its own keys, and leader election.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- else if eq .Namespace "berth-system"}}
  # It makes and withdraws join tokens, but reads no Secret here.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-config, berth-ca]
    verbs: [get]
{{- else}}
  # Events of cluster-scoped objects live here.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
{{- end}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{.Name}}
  namespace: {{json .Namespace}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{.Name}} }
subjects:
  - {kind: ServiceAccount, name: berth-metal, namespace: berth-metal}
{{- end}}
{{- end}}
