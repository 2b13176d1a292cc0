{{- if .SiteMetalRule}}
# The controller deploys the metal controller for a Site. This allows that one workload, field for field, and no other.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-site-metal
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: ["*"]
        resources: [deployments]
        operations: ["*"]
  matchConditions:
    - name: controller
      expression: request.userInfo.username == 'system:serviceaccount:berth-system:berth-controller'
  variables:
    - name: site
      expression: object.metadata.?labels[?'berth.unbounded-cloud.io/for-site'].orValue('')
    - name: pod
      expression: dyn(object.spec.template)
    # The API server fills these in. None gives a pod any power.
    - name: defaults
      expression: >-
        ['creationTimestamp', 'dnsPolicy', 'failureThreshold', 'imagePullPolicy', 'restartPolicy', 'schedulerName',
        'serviceAccount', 'successThreshold', 'terminationGracePeriodSeconds', 'terminationMessagePath']
  validations:
    - expression: oldObject == null || oldObject.metadata.?labels[?'berth.unbounded-cloud.io/for-site'].hasValue()
      reason: Forbidden
      message: the controller may change only the Deployments that it has made for Sites
    - expression: {{json (print "object == null || (variables.site != '' && " .SiteMetalRule ")")}}
      reason: Forbidden
      message: the controller may deploy only the metal controller of a Site, as this installation has it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-site-metal
spec:
  policyName: berth-site-metal
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-site-metal
  namespace: berth-metal
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-site-metal
  namespace: berth-metal
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-site-metal}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: berth-system}
{{- end}}
