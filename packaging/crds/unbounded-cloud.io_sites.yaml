---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sites.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: Site
    listKind: SiteList
    plural: sites
    shortNames:
    - st
    singular: site
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="NetReady")].reason
      name: Network
      type: string
    - jsonPath: .spec.nodeCidrs
      name: Node CIDRs
      type: string
    - jsonPath: .spec.podCidrAssignments[0].cidrBlocks
      name: Pod CIDRs
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.tunnelProtocol
      name: Tunnel
      priority: 1
      type: string
    - jsonPath: .spec.tunnelMTU
      name: MTU
      priority: 1
      type: integer
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: Site is one place with Machines in it, such as a rack or a shop,
          and that place's network.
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
            description: The place's addresses, tunnels and services.
            properties:
              components:
                description: The services to run for this Site.
                properties:
                  gantry:
                    default:
                      enabled: true
                    description: The sharing of images between nodes.
                    properties:
                      enabled:
                        description: Whether to run the component.
                        type: boolean
                    type: object
                  machina:
                    description: The controller of Machines.
                    properties:
                      enabled:
                        description: Whether to run the component.
                        type: boolean
                    type: object
                  metalman:
                    description: The netboot and Redfish server.
                    properties:
                      dhcpAutoInterface:
                        description: Leaves it to the server to find the network card
                          for DHCP.
                        type: boolean
                      enabled:
                        description: Whether to run the component.
                        type: boolean
                      replicas:
                        description: How many servers to run. Unset means one.
                        format: int32
                        minimum: 0
                        type: integer
                    type: object
                  tokenRefresher:
                    default:
                      enabled: true
                    description: The upkeep of a valid join token for the Site, in
                      the Secret berth-system/berth-site-NAME. Unset means on.
                    properties:
                      enabled:
                        description: Whether to run the component.
                        type: boolean
                    type: object
                type: object
              healthCheckSettings:
                description: How nodes notice that the far end of a tunnel is gone.
                properties:
                  detectMultiplier:
                    default: 3
                    description: How many probes in a row may go missing before the
                      peer counts as down.
                    format: int32
                    maximum: 255
                    minimum: 1
                    type: integer
                  enabled:
                    default: true
                    description: Whether to probe at all.
                    type: boolean
                  receiveInterval:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'How often to expect a probe: a duration such as
                      "300ms", or milliseconds as a number.'
                    x-kubernetes-int-or-string: true
                  transmitInterval:
                    anyOf:
                    - type: integer
                    - type: string
                    description: How often to send one, in the same form. The longer
                      of the two counts; unset means ten seconds.
                    x-kubernetes-int-or-string: true
                type: object
              localCidrs:
                description: Destinations within the place itself. A node of another
                  Site whose address or pods lie in them gets no path.
                items:
                  type: string
                type: array
              manageCniPlugin:
                description: Set it to false where another CNI connects the pods within
                  the Site. Unset means true.
                type: boolean
              nodeCidrs:
                description: The ranges in which the Site's nodes have their addresses.
                items:
                  type: string
                minItems: 1
                type: array
              nonMasqueradeCIDRs:
                description: Destinations that see a pod's own address instead of
                  its node's.
                items:
                  type: string
                type: array
              podCidrAssignments:
                description: The pools for the Site's pods. Routing between Sites
                  needs them even where something else hands them out.
                items:
                  description: PodCidrAssignment is a pool of pod addresses.
                  properties:
                    assignmentEnabled:
                      description: Whether nodes get ranges from this pool. Unset
                        follows manageCniPlugin.
                      type: boolean
                    cidrBlocks:
                      description: The pool's ranges.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    nodeBlockSizes:
                      description: How much of the pool each node gets.
                      properties:
                        ipv4:
                          default: 24
                          description: The prefix length of a node's IPv4 range.
                          format: int32
                          maximum: 32
                          minimum: 1
                          type: integer
                        ipv6:
                          description: The prefix length of a node's IPv6 range. Unset
                            means 16 bits longer than the pool's.
                          format: int32
                          maximum: 128
                          minimum: 1
                          type: integer
                      type: object
                    nodeRegex:
                      description: Keeps the pool for nodes whose name matches one
                        of these expressions.
                      items:
                        type: string
                      type: array
                    priority:
                      default: 100
                      description: 'Settles which of several pools serves a node:
                        the lowest wins.'
                      format: int32
                      type: integer
                  required:
                  - cidrBlocks
                  type: object
                minItems: 1
                type: array
              tunnelMTU:
                description: The largest packet to send into a tunnel, in bytes.
                format: int32
                maximum: 9000
                minimum: 576
                type: integer
              tunnelProtocol:
                description: What carries pod traffic between nodes. Unset means Auto.
                enum:
                - WireGuard
                - IPIP
                - GENEVE
                - VXLAN
                - None
                - Auto
                type: string
            required:
            - nodeCidrs
            - podCidrAssignments
            type: object
          status:
            description: Its size and the state of its services.
            properties:
              conditions:
                description: The readiness of each component.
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
              nodeCount:
                description: How many of Berth's Nodes belong to the Site.
                type: integer
              overrides:
                description: How the user's changes to the components' workloads fared,
                  if there are any.
                properties:
                  message:
                    description: Which entry is to blame for Degraded.
                    type: string
                  observedResourceVersion:
                    description: The version of the ConfigMap that the changes were
                      read from.
                    type: string
                  phase:
                    description: None, Applied or Degraded. Applied says that the
                      changes were written, and nothing about the pods.
                    type: string
                  workloads:
                    description: The outcome for each workload.
                    items:
                      description: OverriddenWorkload is the outcome of the user's
                        changes to one workload.
                      properties:
                        appliedHash:
                          description: A hash of the changes that the workload has.
                          type: string
                        desiredHash:
                          description: A hash of the changes that were asked for.
                          type: string
                        kind:
                          description: The workload's kind.
                          type: string
                        name:
                          description: The workload's name.
                          type: string
                        state:
                          description: Applied, Pending (to be written shortly), Withheld
                            (left alone because of a bad entry) or Failed.
                          type: string
                        versionDrift:
                          description: CONTAINER=IMAGE, where a change holds an image
                            back from upgrades.
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - kind
                    - name
                    x-kubernetes-list-type: map
                required:
                - phase
                type: object
              sliceCount:
                description: How many SiteNodeSlices list those Nodes.
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
