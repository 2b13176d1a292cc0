---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: trustpolicies.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: TrustPolicy
    listKind: TrustPolicyList
    plural: trustpolicies
    shortNames:
    - tpol
    singular: trustpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.passing
      name: Passing
      type: integer
    - jsonPath: .status.failing
      name: Failing
      type: integer
    - jsonPath: .status.unknown
      name: Unknown
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: |-
          TrustPolicy says what the hosts of a group of Machines must prove with their TPM, at the join and at each renewal. A
          Machine must pass every policy that selects it.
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
            description: Which Machines must prove what.
            properties:
              allowSHA1:
                description: Believes the boot of a host whose TPM has only a SHA-1
                  bank active.
                type: boolean
              allowUnverifiedLog:
                description: |-
                  Accepts a host whose firmware's event log is missing or does not replay. allowedPCRs go by the quote alone then,
                  and requireSecureBoot still needs the log to explain PCR 7.
                type: boolean
              allowedPCRs:
                description: The host's PCRs must match one of these sets in full.
                  List the old and the new boot during an update.
                items:
                  description: PCRSet is one boot that a policy allows.
                  properties:
                    bank:
                      default: sha256
                      description: 'The bank of the values: sha256, sha384 or sha1.
                        A host quotes the first of those that its TPM has active.'
                      enum:
                      - sha256
                      - sha384
                      - sha1
                      type: string
                    name:
                      description: What messages call this set, such as the firmware's
                        and the OS's version.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._+-]*$
                      type: string
                    pcrs:
                      description: The values. PCRs that are left out may hold anything.
                      items:
                        description: PCRValue is the content of one platform configuration
                          register.
                        properties:
                          index:
                            description: 0 to 15, except 10.
                            format: int32
                            maximum: 15
                            minimum: 0
                            type: integer
                            x-kubernetes-validations:
                            - message: PCR 10 is not quoted, since the kernel keeps
                                extending it
                              rule: self != 10
                          value:
                            description: Hex digits in either case, without 0x.
                            maxLength: 96
                            pattern: ^[0-9A-Fa-f]+$
                            type: string
                        required:
                        - index
                        - value
                        type: object
                      maxItems: 16
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - index
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - pcrs
                  type: object
                  x-kubernetes-validations:
                  - message: each value must have 40 hex digits in the bank sha1,
                      64 in sha256 and 96 in sha384
                    rule: 'self.pcrs.all(p, size(p.value) == (self.bank == ''sha1''
                      ? 40 : self.bank == ''sha256'' ? 64 : 96))'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              machineSelector:
                description: Picks Machines by their labels. {} picks all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: each operator must be In or NotIn with values, or Exists
                    or DoesNotExist without
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    has(e.values) && size(e.values) > 0 ? e.operator == ''In'' ||
                    e.operator == ''NotIn'' : e.operator == ''Exists'' || e.operator
                    == ''DoesNotExist'')'
              mode:
                default: Audit
                description: Audit only reports. Enforce also refuses a failing host
                  any new token, and taints its Node.
                enum:
                - Audit
                - Enforce
                type: string
              requireSecureBoot:
                description: The firmware must have booted with Secure Boot on.
                type: boolean
              requireVerifiedTPM:
                description: |-
                  The TPM's certificate must chain to one of the cluster's manufacturer roots. Without this, or a listed EK, a
                  software TPM can claim any boot.
                type: boolean
            required:
            - machineSelector
            type: object
            x-kubernetes-validations:
            - message: 'require something: set requireVerifiedTPM, requireSecureBoot
                or allowedPCRs'
              rule: self.?requireVerifiedTPM.orValue(false) || self.?requireSecureBoot.orValue(false)
                || has(self.allowedPCRs)
            - message: a set in the bank sha1 needs allowSHA1
              rule: self.?allowSHA1.orValue(false) || !has(self.allowedPCRs) || self.allowedPCRs.all(s,
                s.bank != 'sha1')
          status:
            description: How the selected Machines fare, in either mode.
            properties:
              conditions:
                description: Accepted is False if the selector is not valid. Its observedGeneration
                  is the one that the counts are for.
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
              failing:
                description: How many do not.
                format: int32
                type: integer
              failingMachines:
                description: The first 20 of those that fail. Each one's condition
                  Attested says why.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              passing:
                description: How many meet this policy.
                format: int32
                type: integer
              unknown:
                description: How many have not joined, or have proved nothing for
                  a day.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name becomes part of a Node label, so it can have at most 50
            characters
          rule: size(self.metadata.name) <= 50
    served: true
    storage: true
    subresources:
      status: {}
