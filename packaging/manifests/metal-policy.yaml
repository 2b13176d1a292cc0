{{- if .Metal.Enabled}}
# The metal controller's roles would let it pin any key to a Machine, end any operation, and delete the CA. This narrows
# them to its own job.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-metal
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [unbounded-cloud.io]
        apiVersions: ["*"]
        resources: [machines/status, machineoperations, machineoperations/status]
        operations: ["*"]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: ["*"]
  matchConditions:
    - name: metal
      expression: request.userInfo.username == 'system:serviceaccount:berth-metal:berth-metal'
  variables:
    - name: write
      expression: request.resource.resource + '/' + request.?subResource.orValue('')
    - name: secret
      expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
    - name: before
      expression: "has(dyn(oldObject).status) ? dyn(oldObject).status : dyn({})"
    - name: after
      expression: "has(dyn(object).status) ? dyn(object).status : dyn({})"
    - name: targets
      expression: variables.after.?targets.orValue([])
    # Each object in an operation's status with a time or a number in it, in groups, since CEL cannot flatten a list.
    - name: written
      expression: >-
        [dyn([variables.after, variables.after.?machines.orValue(dyn({}))]),
        dyn(variables.after.?conditions.orValue([])),
        dyn(variables.targets),
        dyn(variables.targets.map(t, t.?bootMedia.orValue(dyn({})))),
        dyn(variables.targets.map(t, t.?bootMedia.?claim.orValue(dyn({})))),
        dyn(variables.targets.map(t, t.?input.?providerRef.orValue(dyn({}))))] +
        variables.targets.map(t, t.?conditions.orValue(dyn([])))
  validations:
    - expression: >-
        variables.write != 'secrets/' || (
        variables.secret.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'berth-metal' &&
        (request.namespace == 'berth-metal' ?
        variables.secret.type in ['Opaque', 'kubernetes.io/tls'] && variables.secret.metadata.name.startsWith('berth-metal') :
        variables.secret.type == 'berth.unbounded-cloud.io/join-token' && variables.secret.metadata.name.startsWith('berth-token-')))
      reason: Forbidden
      message: the metal controller may write only its own keys and join tokens, labelled app.kubernetes.io/managed-by=berth-metal
    - expression: >-
        variables.write != 'machines/status' || (
        variables.after.all(k, k == 'redfish' || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k == 'redfish' || k in variables.after))
      reason: Forbidden
      message: the metal controller may change only redfish in a Machine's status
    - expression: >-
        request.resource.resource != 'machineoperations' || (dyn(oldObject).spec.?machineRef.orValue('') != '' &&
        dyn(oldObject).spec.operationKind in ['HostPowerOn', 'HostPowerOff', 'HostHardReboot', 'HostReplace'])
      reason: Forbidden
      message: the metal controller may write only to out-of-band operations on one Machine
    - expression: >-
        variables.write != 'machineoperations/' || (dyn(object).spec == dyn(oldObject).spec &&
        ['labels', 'annotations', 'ownerReferences'].all(k, dyn(object).metadata[?k] == dyn(oldObject).metadata[?k]) &&
        dyn(object).metadata.?finalizers.orValue([]).filter(f, f != 'berth.unbounded-cloud.io/boot-media') ==
        dyn(oldObject).metadata.?finalizers.orValue([]).filter(f, f != 'berth.unbounded-cloud.io/boot-media'))
      reason: Forbidden
      message: the metal controller may change only an operation's status and its own finalizer
    - expression: "!variables.write.endsWith('/status') || dyn(request.options).?fieldManager.orValue('') == 'berth-controller-metal'"
      reason: Forbidden
      message: the metal controller must write as the field manager berth-controller-metal
    # The schema passes times and numbers that Go cannot decode, and one of them fails every list of the kind.
    - expression: >-
        variables.write != 'machineoperations/status' || variables.written.all(group, group.all(o, o.all(k,
        k.endsWith('At') || k.endsWith('Time') ? o[k].matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$') :
        type(o[k]) == int ? k.endsWith('eneration') || k == 'written' || (o[k] >= -2147483648 && o[k] <= 2147483647) :
        type(o[k]) != double)))
      reason: Forbidden
      message: the metal controller must write times in the form 2026-01-01T00:00:00Z, and numbers whole and within their field's range
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-metal
spec:
  policyName: berth-metal
  validationActions: [Deny]
{{- end}}
