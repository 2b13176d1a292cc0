---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machineconfigurationversions.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: MachineConfigurationVersion
    listKind: MachineConfigurationVersionList
    plural: machineconfigurationversions
    shortNames:
    - mcv
    singular: machineconfigurationversion
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.unbounded-cloud\.io/machine-configuration
      name: Configuration
      type: string
    - jsonPath: .spec.version
      name: Version
      type: integer
    - jsonPath: .spec.template.kubernetes.version
      name: Kubernetes
      type: string
    - jsonPath: .status.deployed
      name: Deployed
      type: boolean
    - jsonPath: .status.deployedMachines
      name: Machines
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.template.agent.image
      name: Image
      priority: 1
      type: string
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: |-
          MachineConfigurationVersion is one numbered state of a MachineConfiguration's template. It is locked for good once
          it has been deployed.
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
            description: The number and its content.
            properties:
              template:
                description: A copy of the configuration's template.
                properties:
                  agent:
                    description: The node image, and what the agent adds to it.
                    properties:
                      image:
                        description: The node image, as an OCI reference.
                        type: string
                      localDNS:
                        description: A DNS cache on each host, for the node and its
                          pods.
                        properties:
                          clusterListenerIP:
                            description: The address that answers pods. The default
                              is 169.254.10.11.
                            type: string
                          corefileTemplate:
                            description: |-
                              A Go template to use as the Corefile. Its values are ClusterDNSServiceIP, ClusterListenerIP, MetricsAddress,
                              NodeListenerIP, NodeUpstreamIPs and NodeUpstreamIPsJoined.
                            type: string
                          cpuLimitInMilliCores:
                            description: The most CPU that CoreDNS may use. The default
                              is 2000.
                            format: int32
                            type: integer
                          enabled:
                            description: Turns the cache on.
                            type: boolean
                          memoryLimitInMB:
                            description: The most memory that CoreDNS may use. The
                              default is 128.
                            format: int32
                            type: integer
                          metricsAddress:
                            description: The address and port for Prometheus. The
                              default is port 9253 of the node's address.
                            type: string
                          nodeListenerIP:
                            description: The address that answers the node's own queries.
                              The default is 169.254.10.10.
                            type: string
                          requiredPlugins:
                            description: Plugins that the CoreDNS binary must have
                              been built with.
                            items:
                              type: string
                            type: array
                        type: object
                    required:
                    - image
                    type: object
                  host:
                    description: The host's own OS.
                    properties:
                      image:
                        description: The OS image for HostReplace, in the terms of
                          each host's owner.
                        type: string
                      provisioningFormat:
                        description: What that image reads at first boot.
                        enum:
                        - CloudInit
                        - Ignition
                        type: string
                    type: object
                  kubernetes:
                    description: The Node's version, labels and taints.
                    properties:
                      nodeLabels:
                        additionalProperties:
                          type: string
                        description: Labels for each Node.
                        type: object
                      registerWithTaints:
                        description: Taints that each Node starts with.
                        items:
                          description: |-
                            The node this Taint is attached to has the "effect" on
                            any pod that does not tolerate the Taint.
                          properties:
                            effect:
                              description: |-
                                Required. The effect of the taint on pods
                                that do not tolerate the taint.
                                Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Required. The taint key to be applied to
                                a node.
                              type: string
                            timeAdded:
                              description: TimeAdded represents the time at which
                                the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint value corresponding to the taint
                                key.
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      version:
                        description: The kubelet's version, such as v1.34.0.
                        type: string
                    type: object
                type: object
              version:
                description: Counts up from 1 within each configuration.
                format: int32
                minimum: 1
                type: integer
            required:
            - template
            - version
            type: object
          status:
            description: Whether, and how widely, it is used.
            properties:
              conditions:
                description: What the controller has to say about this version.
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
              deployed:
                description: True from the moment that a Machine is given this version.
                  It locks the spec.
                type: boolean
              deployedMachines:
                description: How many Machines have this version now.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec
          message: a deployed version is immutable; edit its MachineConfiguration
            instead
          rule: '!oldSelf.?status.?deployed.orValue(false) || (has(self.spec) ? has(oldSelf.spec)
            && self.spec == oldSelf.spec : !has(oldSelf.spec))'
        - fieldPath: .status.deployed
          message: a deployed version stays deployed
          rule: '!oldSelf.?status.?deployed.orValue(false) || self.?status.?deployed.orValue(false)'
    served: true
    storage: true
    subresources:
      status: {}
