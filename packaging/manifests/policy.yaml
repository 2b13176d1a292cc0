# The controller checks a digest of these objects (revision.go) before it issues a token, so defaults are spelled out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [unbounded-cloud.io, certificates.k8s.io]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: ["*"]
        scope: "*"
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: ["*"]
        scope: "*"
  matchConditions:
    # The probe is a dry run by which the controller sees that the API server enforces this policy.
    - name: agent-or-probe
      expression: >-
        'system:serviceaccounts:berth-machines' in request.userInfo.?groups.orValue([]) ||
        (request.?dryRun.orValue(false) && request.?name.orValue('') == 'berth-policy-probe')
  variables:
    - name: self
      expression: request.userInfo.username.replace('system:serviceaccount:berth-machines:', '')
    - name: write
      expression: request.operation + ' ' + request.resource.resource + '/' + request.?subResource.orValue('')
    - name: machine
      expression: variables.write == 'UPDATE machines/status'
    - name: operation
      expression: variables.write == 'UPDATE machineoperations/status'
    - name: csr
      expression: variables.write == 'CREATE certificatesigningrequests/'
    - name: heartbeat
      expression: >-
        variables.write in ['CREATE leases/', 'UPDATE leases/'] && request.?namespace.orValue('') == 'berth-machines' &&
        request.?name.orValue('') == 'agent-' + variables.self
    - name: before
      expression: "has(dyn(oldObject).status) ? dyn(oldObject).status : dyn({})"
    - name: after
      expression: "has(dyn(object).status) ? dyn(object).status : dyn({})"
    - name: fields
      expression: "['agent', 'configuration', 'inventory', 'observedProvisioningFormat', 'conditions']"
    - name: conditions
      expression: >-
        variables.operation ? ['Completed'] :
        ['AgentBootstrapped', 'CredentialRenewed', 'NodeHealthy', 'NodeUpdated', 'PackageAccepted', 'PeersReachable', 'PodNetworkReady', 'RepavePending']
    - name: othersBefore
      expression: variables.before.?conditions.orValue([]).filter(c, !(c.type in variables.conditions))
    - name: othersAfter
      expression: variables.after.?conditions.orValue([]).filter(c, !(c.type in variables.conditions))
    - name: targets
      expression: variables.after.?targets.orValue([])
    # Each object that an agent can write with a time or a number in it, in groups, since CEL cannot flatten a list.
    - name: written
      expression: >-
        [dyn([variables.after, variables.after.?configuration.orValue(dyn({})), variables.after.?machines.orValue(dyn({}))]),
        dyn([variables.after.?agent.?network.orValue(dyn({})), variables.after.?inventory.orValue(dyn({})),
        variables.after.?inventory.?cpu.orValue(dyn({}))]),
        variables.after.?inventory.?disks.orValue(dyn([])), variables.after.?inventory.?nics.orValue(dyn([])),
        dyn(variables.after.?conditions.orValue([]).filter(c, c.type in variables.conditions)),
        dyn(variables.targets),
        dyn(variables.targets.map(t, t.?bootMedia.orValue(dyn({})))),
        dyn(variables.targets.map(t, t.?bootMedia.?claim.orValue(dyn({})))),
        dyn(variables.targets.map(t, t.?input.?providerRef.orValue(dyn({}))))] +
        variables.targets.map(t, t.?conditions.orValue(dyn([])))
  validations:
    - expression: variables.machine || variables.operation || variables.csr || variables.heartbeat
      reason: Forbidden
      message: an agent may write only Machine status, operation status, certificate requests and its own heartbeat
    # With a finalizer, the Lease would outlast its Machine and hold up an uninstall.
    - expression: "!variables.heartbeat || size(dyn(object).metadata.?finalizers.orValue([])) == 0"
      reason: Forbidden
      message: an agent may put no finalizer on its heartbeat
    # A Machine without a pin has no agent: the writer's token is left from an earlier Machine of the same name.
    - expression: "!variables.machine || (request.name == variables.self && has(variables.before.identity))"
      reason: Forbidden
      message: an agent may write only the status of its own Machine
    # Walking the keys, not naming them, also protects the fields that later versions add.
    - expression: >-
        !variables.machine || (
        variables.after.all(k, k in variables.fields || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k in variables.fields || k in variables.after))
      reason: Forbidden
      message: an agent may change only agent, configuration, inventory, observedProvisioningFormat and its conditions in a Machine's status
    - expression: >-
        !variables.machine || (size(variables.othersAfter) == size(variables.othersBefore) &&
        variables.othersBefore.all(c, c in variables.othersAfter))
      reason: Forbidden
      message: an agent may change only the conditions AgentBootstrapped, CredentialRenewed, NodeHealthy, NodeUpdated, PackageAccepted, PeersReachable, PodNetworkReady and RepavePending
    # Under the controller's name an agent could rearrange who owns a field, and under ever new names bloat the object.
    - expression: >-
        !(variables.machine || variables.operation) || (
        !dyn(request.options).?fieldManager.orValue('').startsWith('berth-controller') &&
        (size(dyn(object).metadata.?managedFields.orValue([])) <= 32 ||
        dyn(request.options).?fieldManager.orValue('') == 'berth-agent'))
      reason: Forbidden
      message: an agent must write as the field manager berth-agent
    - expression: >-
        !variables.operation || (dyn(oldObject).spec.?machineRef.orValue('') == variables.self &&
        dyn(oldObject).spec.operationKind in ['NodeReboot', 'HostSoftReboot', 'AgentUpgrade', 'AgentReset', 'NodeRepave', 'SupportBundle'])
      reason: Forbidden
      message: an agent may write only the status of its own Machine's in-host operations
    - expression: >-
        !variables.operation || (size(variables.othersAfter) == size(variables.othersBefore) &&
        variables.othersBefore.all(c, c in variables.othersAfter))
      reason: Forbidden
      message: an agent may change only the condition Completed of an operation
    # The schema passes times and numbers that Go cannot decode, and one of them fails every list of the kind.
    - expression: >-
        !(variables.machine || variables.operation) || variables.written.all(group, group.all(o, o.all(k,
        k.endsWith('At') || k.endsWith('Time') ? o[k].matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$') :
        type(o[k]) == int ? k.endsWith('eneration') || k.endsWith('Bytes') || k in ['written', 'speedMbps', 'sockets', 'cores', 'threads'] ||
        (o[k] >= -2147483648 && o[k] <= 2147483647) :
        type(o[k]) != double)))
      reason: Forbidden
      message: an agent must write times in the form 2026-01-01T00:00:00Z, and numbers whole and within their field's range
    - expression: "!variables.csr || dyn(object).spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'"
      reason: Forbidden
      message: an agent may request only a kubelet's client certificate
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-agent
spec:
  policyName: berth-agent
  validationActions: [Deny]
---
# A kubelet may annotate its Node. By forging the controller's notes there, a host could have it remove any label or taint.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-node
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [CREATE, UPDATE]
        scope: "*"
  matchConditions:
    - name: kubelet
      expression: request.userInfo.username.startsWith('system:node:')
  validations:
    - expression: >-
        (['key-hash', 'applied-labels', 'applied-taints', 'inherited'].map(name, 'berth.unbounded-cloud.io/' + name) +
        ['unbounded-cloud.io/machine-configuration-version']).all(key,
        object.metadata.?annotations[?key].orValue('') ==
        (oldObject == null ? '' : oldObject.metadata.?annotations[?key].orValue('')))
      reason: Forbidden
      message: a kubelet may not change the annotations that berth-controller keeps on its Node
    # Other nodes send a range's traffic to the Node that has it.
    - expression: >-
        dyn(object).?spec.?podCIDRs.orValue([]) == (oldObject == null ? [] : dyn(oldObject).?spec.?podCIDRs.orValue([]))
      reason: Forbidden
      message: a kubelet may not choose the pod ranges of its Node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-node
spec:
  policyName: berth-node
  validationActions: [Deny]
---
# Kubernetes cannot revoke a client certificate, so this denies a revoked host's writes by name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-revoked
spec:
  failurePolicy: Fail
  # The names are annotations of a namespace, since an API server has its namespaces before it admits anything. A kind
  # that it must first discover or list would, after each restart, fail every write or let every write through.
  paramKind: {apiVersion: v1, kind: Namespace}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: ["*"]
        scope: "*"
  matchConditions:
    - name: any-revoked
      expression: >-
        params.metadata.?annotations[?'berth.unbounded-cloud.io/barred-nodes'].orValue('') != '' ||
        params.metadata.?annotations[?'berth.unbounded-cloud.io/barred-agents'].orValue('') != ''
  variables:
    - name: nodes
      expression: "' ' + params.metadata.annotations[?'berth.unbounded-cloud.io/barred-nodes'].orValue('') + ' '"
    - name: agents
      expression: "' ' + params.metadata.annotations[?'berth.unbounded-cloud.io/barred-agents'].orValue('') + ' '"
    # A probe is a dry run by which Berth sees that a name is barred.
    - name: user
      expression: >-
        request.resource.resource == 'revokedkeys' && request.?subResource.orValue('') == 'status' && request.?dryRun.orValue(false) &&
        dyn(request.options).?fieldManager.orValue('').startsWith('berth-probe:') ?
        string(dyn(request.options).fieldManager).replace('berth-probe:', '') : request.userInfo.?username.orValue('')
    # The token of a pod names its node too.
    - name: node
      expression: >-
        variables.user.startsWith('system:node:') ? variables.user.replace('system:node:', '') :
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: agent
      expression: >-
        variables.user.startsWith('system:serviceaccount:berth-machines:') ?
        variables.user.replace('system:serviceaccount:berth-machines:', '') : ''
    - name: placedOn
      expression: >-
        request.operation != 'CREATE' || request.kind.?group.orValue('') != '' ? dyn('') :
        request.kind.kind == 'Pod' ? dyn(object).spec.?nodeName.orValue('') :
        request.kind.kind == 'Binding' ? dyn(object).target.?name.orValue('') : dyn('')
  validations:
    - expression: >-
        (variables.node == '' || !variables.nodes.contains(' ' + variables.node + ' ')) &&
        (variables.agent == '' || !variables.agents.contains(' ' + variables.agent + ' '))
      reason: Forbidden
      message: this host's key is revoked
    # A kubelet may read the Secrets of any pod with its name, whether or not there is such a Node.
    - expression: variables.placedOn == '' || !variables.nodes.contains(' ' + string(variables.placedOn) + ' ')
      reason: Forbidden
      message: no pod may be placed on a revoked host; see `kubectl get revokedkeys`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-revoked
spec:
  policyName: berth-revoked
  paramRef: {name: berth-machines, parameterNotFoundAction: Allow}
  validationActions: [Deny]
