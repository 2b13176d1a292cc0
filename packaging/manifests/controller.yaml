apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-controller
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controller
rules:
  # It creates Machines for join tokens, but can neither edit a spec nor delete one.
  - apiGroups: [unbounded-cloud.io]
    resources: [machines]
    verbs: [get, list, watch, create]
  - apiGroups: [unbounded-cloud.io]
    resources: [machines/status, machineoperations/status, machineconfigurations/status, machineconfigurationversions/status]
    verbs: [patch]
  # It judges hosts by the trust policies and revocations, but cannot edit or lift one.
  - apiGroups: [unbounded-cloud.io]
    resources: [trustpolicies, revokedkeys]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [trustpolicies/status, revokedkeys/status]
    verbs: [patch]
  - apiGroups: [unbounded-cloud.io]
    resources: [joinrequests]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [unbounded-cloud.io]
    resources: [sites]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [sites/status]
    verbs: [patch]
  - apiGroups: [unbounded-cloud.io]
    resources: [sitenodeslices]
    verbs: [get, list, watch, create, update, delete]
  # The policy berth-revoked takes the barred names from this namespace's annotations.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [berth-machines]
    verbs: [get, list, watch, patch]
  # It keeps the versions of a configuration, but cannot edit the configuration.
  - apiGroups: [unbounded-cloud.io]
    resources: [machineconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machineconfigurationversions]
    verbs: [get, list, watch, create, update, delete]
  # It creates repaves, repairs and the children of a selector, lifts its finalizer from them, and deletes those whose TTL is up.
  - apiGroups: [unbounded-cloud.io]
    resources: [machineoperations]
    verbs: [get, list, watch, create, patch, delete]
  # It gives Nodes their pod ranges, and deletes that of a host that was reset or revoked.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [berth-agent, berth-node, berth-revoked]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
# The CA, join tokens, the pull secret, settings, the snapshots of selectors and leader election.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-ca, berth-pod-ranges]
    verbs: [update]
  # An annotation there tells hosts that the pull secret or a CA has changed.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-config]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
# Each Machine's account, the Lease that reserves its key, and its agent's heartbeat.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: berth-machines
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: berth-machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: berth-support
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: berth-support
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
# Events of cluster-scoped objects live here, as do the API server's addresses, which no kubelet may claim.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: default
rules:
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
# The CA by which kubelets verify their clients.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
---
# A busy controller must not lose its lead to its own requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-controller, namespace: berth-system}}
      resourceRules:
        - {verbs: [get, create, update], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [berth-system]}
