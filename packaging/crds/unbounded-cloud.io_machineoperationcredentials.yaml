---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machineoperationcredentials.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: MachineOperationCredential
    listKind: MachineOperationCredentialList
    plural: machineoperationcredentials
    shortNames:
    - mocred
    singular: machineoperationcredential
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.siteName
      name: Site
      type: string
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.auth.mode
      name: Mode
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: MachineOperationCredential tells an external provider's controller
          how to log in for the Machines of one Site.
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
            description: Whose login this is, and where it comes from.
            properties:
              auth:
                description: Where the login comes from.
                properties:
                  mode:
                    description: WorkloadIdentity uses the controller's own identity.
                      ExternalPlugin uses the settings in secretRef.
                    enum:
                    - WorkloadIdentity
                    - ExternalPlugin
                    type: string
                  secretRef:
                    description: The plugin's settings, which ExternalPlugin cannot
                      work without.
                    properties:
                      name:
                        description: The Secret's name.
                        minLength: 1
                        type: string
                      namespace:
                        description: The Secret's namespace.
                        minLength: 1
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                required:
                - mode
                type: object
              provider:
                description: The provider that uses the login.
                minLength: 1
                type: string
              siteName:
                description: The value of the site label on the Machines concerned.
                minLength: 1
                type: string
            required:
            - auth
            - provider
            - siteName
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
