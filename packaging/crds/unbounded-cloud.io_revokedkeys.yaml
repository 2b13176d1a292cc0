---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: revokedkeys.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: RevokedKey
    listKind: RevokedKeyList
    plural: revokedkeys
    singular: revokedkey
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.machineName
      name: Machine
      type: string
    - jsonPath: .status.barredNodes
      name: Barred Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="InForce")].status
      name: In Force
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: |-
          RevokedKey refuses a host's key for as long as it exists, and shuts that host's node out of the cluster. It outlives
          the Machine. Its name is the key's hash in lower case, with a dash for the colon.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: The key, and the names under which its host was known.
            properties:
              freeNodeName:
                description: |-
                  Bars no node name, while the key stays refused. Set it once the host's last kubelet certificate has expired:
                  until then the host could act as any new node of that name.
                type: boolean
              keyHash:
                description: 'The hash of the host''s key, as a Machine''s status.identity.keyHash
                  gives it: "sha256:" and 64 hexadecimal digits.'
                maxLength: 71
                type: string
                x-kubernetes-validations:
                - message: 'must be sha256: followed by 64 hexadecimal digits'
                  rule: self.matches('^(?i)sha256:[0-9a-f]{64}$')
              machineName:
                description: The host's Machine, whose agent can then write nothing.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              nodeName:
                description: The host's node. That Node is deleted, its kubelet can
                  write nothing, and no host can join under its name.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              reason:
                description: Why the key was revoked, for the record. Neither the
                  host nor other agents are told.
                maxLength: 1024
                type: string
            required:
            - keyHash
            type: object
          status:
            description: What the controller has done about it.
            properties:
              barredAgents:
                description: The Machines whose agents are barred. A name leaves the
                  list when another key is pinned to it.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              barredNodes:
                description: 'The node names that are barred: spec.nodeName, and those
                  of each Machine and Node that was found with the key.'
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: InForce and Removed.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be spec.keyHash in lower case, with a dash
            for the colon: sha256-HEX'
          rule: self.metadata.name == self.spec.keyHash.lowerAscii().replace(':',
            '-')
    served: true
    storage: true
    subresources:
      status: {}
