{{- if .SSHInstaller.Enabled}}
# The roles below would let the installer pin any key to a Machine, and delete the CA. This narrows them to its own job.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-ssh-installer
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [unbounded-cloud.io]
        apiVersions: ["*"]
        resources: [machines/status]
        operations: ["*"]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: ["*"]
  matchConditions:
    - name: installer
      expression: request.userInfo.username == 'system:serviceaccount:berth-system:berth-ssh-installer'
  variables:
    - name: machine
      expression: request.resource.resource == 'machines'
    - name: secret
      expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
    - name: before
      expression: "has(dyn(oldObject).status) ? dyn(oldObject).status : dyn({})"
    - name: after
      expression: "has(dyn(object).status) ? dyn(object).status : dyn({})"
    - name: othersBefore
      expression: variables.before.?conditions.orValue([]).filter(c, c.type != 'SSHReachable')
    - name: othersAfter
      expression: variables.after.?conditions.orValue([]).filter(c, c.type != 'SSHReachable')
  validations:
    - expression: >-
        variables.machine || (variables.secret.type == 'berth.unbounded-cloud.io/join-token' &&
        variables.secret.metadata.name.startsWith('berth-token-') &&
        variables.secret.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'berth-ssh')
      reason: Forbidden
      message: the SSH installer may create and delete only its own join tokens
    - expression: >-
        !variables.machine || (
        variables.after.all(k, k in ['ssh', 'conditions'] || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k in ['ssh', 'conditions'] || k in variables.after) &&
        size(variables.othersAfter) == size(variables.othersBefore) && variables.othersBefore.all(c, c in variables.othersAfter))
      reason: Forbidden
      message: the SSH installer may change only ssh and the condition SSHReachable in a Machine's status
    # The schema passes times that Go cannot decode, and one of them fails every list of Machines.
    - expression: >-
        !variables.machine || (dyn(request.options).?fieldManager.orValue('') == 'berth-ssh' &&
        variables.after.?conditions.orValue([]).all(c, c.type != 'SSHReachable' ||
        c.lastTransitionTime.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$')))
      reason: Forbidden
      message: the SSH installer must write as the field manager berth-ssh, with times in the form 2026-01-01T00:00:00Z
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-ssh-installer
spec:
  policyName: berth-ssh-installer
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-ssh-installer
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-ssh-installer
rules:
  - apiGroups: [unbounded-cloud.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [unbounded-cloud.io]
    resources: [machines/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-ssh-installer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-ssh-installer}
subjects:
  - {kind: ServiceAccount, name: berth-ssh-installer, namespace: berth-system}
---
# It makes and withdraws join tokens, but reads no Secret here.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-ssh-installer
  namespace: berth-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-config, berth-ca]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-ssh-installer
  namespace: berth-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-ssh-installer}
subjects:
  - {kind: ServiceAccount, name: berth-ssh-installer, namespace: berth-system}
{{- range .SSHInstaller.KeyNamespaces}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-ssh-keys
  namespace: {{json .}}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-ssh-keys
  namespace: {{json .}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-ssh-keys}
subjects:
  - {kind: ServiceAccount, name: berth-ssh-installer, namespace: berth-system}
{{- end}}
{{- if .Image}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-ssh-installer
  namespace: berth-system
spec:
  replicas: 1
  strategy: {type: Recreate}
  # Without a probe, a pod that refuses its flags is ready for a moment, which install would take for success.
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: berth-ssh-installer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-ssh-installer}
    spec:
      serviceAccountName: berth-ssh-installer
      {{- template "pod" .}}
      containers:
        - name: installer
          {{- template "container" .}}
          command: [/usr/local/bin/kubectl-berth]
          args: [ssh-install, --watch{{range .SSHInstaller.Args}}, {{json (literal .)}}{{end}}]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
{{- end}}
{{- end}}
