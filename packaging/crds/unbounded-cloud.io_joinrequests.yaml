---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: joinrequests.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: JoinRequest
    listKind: JoinRequestList
    plural: joinrequests
    shortNames:
    - jreq
    singular: joinrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.machineName
      name: Machine
      type: string
    - jsonPath: .status.serialNumber
      name: Serial
      type: string
    - jsonPath: .status.macs
      name: MACs
      type: string
    - jsonPath: .status.address
      name: From
      type: string
    - jsonPath: .status.certificate.state
      name: TPM
      type: string
    - jsonPath: .status.known
      name: Known
      type: boolean
    - jsonPath: .spec.approved
      name: Approved
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.keyHash
      name: Key
      priority: 1
      type: string
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: |-
          JoinRequest is a host that has proved a key which nothing admits, and waits for `kubectl berth approve`. The
          controller makes and deletes it. Its name is the key's fingerprint, which the host prints too.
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
            description: Which key asks for which name, and the answer.
            properties:
              approved:
                description: Pins the key to that Machine, which must exist, when
                  the host next asks.
                type: boolean
              keyHash:
                description: The hash of the key that it has proved, as sha256:HEX.
                  For a TPM this is the endorsement key.
                maxLength: 71
                type: string
              keyType:
                description: 'Where the host keeps its key: TPM or KeyFile.'
                maxLength: 16
                type: string
              machineName:
                description: The Machine that the host wants to be.
                maxLength: 63
                type: string
            required:
            - keyHash
            - keyType
            - machineName
            type: object
            x-kubernetes-validations:
            - message: only approved can be changed
              rule: self.machineName == oldSelf.machineName && self.keyHash == oldSelf.keyHash
                && self.keyType == oldSelf.keyType
          status:
            description: What helps to recognise the host.
            properties:
              address:
                description: The IP address, or IPv6 /64, from which it first asked.
                type: string
              certificate:
                description: Whether a trusted manufacturer vouches for its TPM.
                properties:
                  issuer:
                    description: The CA that signed it. Like the next two, this is
                      only the host's word unless the state is Verified.
                    type: string
                  manufacturer:
                    description: The TPM's maker, such as IFX or STM.
                    type: string
                  message:
                    description: Why it is not Verified.
                    type: string
                  model:
                    description: The TPM's model.
                    type: string
                  state:
                    description: Verified, or else Missing, Invalid, KeyMismatch or
                      Untrusted.
                    type: string
                type: object
              known:
                description: 'True if the Machine''s Node still bears the controller''s
                  mark of this very key: the host has only lost its pin.'
                type: boolean
              lastSeenAt:
                description: When it last asked, to ten minutes. The request is deleted
                  an hour after that, or a day if it is approved.
                format: date-time
                type: string
              macs:
                description: The addresses of its network cards, by its own word.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              serialNumber:
                description: Its serial number, by its own word.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
