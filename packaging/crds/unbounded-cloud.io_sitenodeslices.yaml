---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sitenodeslices.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: SiteNodeSlice
    listKind: SiteNodeSliceList
    plural: sitenodeslices
    singular: sitenodeslice
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.site
      name: Site
      type: string
    - jsonPath: .spec.routable
      name: Routable
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: |-
          SiteNodeSlice lists some of the nodes in a Site's pod network. The controller writes it, with only what it has
          checked, and agents build their paths to other nodes from it.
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
            description: The nodes, and their Site's settings.
            properties:
              network:
                description: The Site's settings, as they last were valid.
                properties:
                  detectMultiplier:
                    description: How many probes in a row may go missing.
                    format: int32
                    type: integer
                  localCidrs:
                    description: Destinations that are never sought in another Site.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  nonMasqueradeCIDRs:
                    description: Destinations that see a pod's own address.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  podCidrs:
                    description: The ranges of all its pools.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  probeMilliseconds:
                    description: The time between two probes of a peer. Unset means
                      no probes.
                    format: int32
                    type: integer
                  tunnelMTU:
                    description: The largest packet to send into a tunnel, if the
                      Site limits that.
                    format: int32
                    type: integer
                  tunnelProtocol:
                    description: What carries pod traffic between nodes.
                    enum:
                    - WireGuard
                    - IPIP
                    - GENEVE
                    - VXLAN
                    - None
                    - Auto
                    type: string
                required:
                - tunnelProtocol
                type: object
              nodes:
                description: The nodes, by name.
                items:
                  description: SiteNode is one node of a pod network.
                  properties:
                    address:
                      description: The node's address, with the prefix length of its
                        link, such as 192.0.2.7/24.
                      maxLength: 49
                      type: string
                    linkLocal:
                      description: Its IPv6 link-local address on that link.
                      maxLength: 45
                      type: string
                    mtu:
                      description: That link's MTU.
                      format: int32
                      maximum: 65536
                      minimum: 0
                      type: integer
                    name:
                      description: The Node's name.
                      type: string
                    podCidrs:
                      description: The ranges of its pods.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    wireGuardKey:
                      description: Its public key for WireGuard, in base64.
                      maxLength: 44
                      type: string
                  required:
                  - name
                  - podCidrs
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              routable:
                description: Whether these nodes' addresses mean the same in other
                  Sites. Only such nodes are joined across Sites.
                type: boolean
              site:
                description: The Site's name.
                type: string
            required:
            - network
            - nodes
            - routable
            - site
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.site
    - jsonPath: .spec.routable
    served: true
    storage: true
    subresources: {}
