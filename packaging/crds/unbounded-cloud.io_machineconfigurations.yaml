---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machineconfigurations.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: MachineConfiguration
    listKind: MachineConfigurationList
    plural: machineconfigurations
    shortNames:
    - mc
    singular: machineconfiguration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.latestVersion
      name: Latest
      type: integer
    - jsonPath: .status.targetVersion
      name: Target
      type: integer
    - jsonPath: .status.machines.updated
      name: Updated
      type: integer
    - jsonPath: .status.machines.total
      name: Machines
      type: integer
    - jsonPath: .status.conditions[?(@.type=="RolledOut")].reason
      name: Rollout
      type: string
    - jsonPath: .status.latest.kubernetesVersion
      name: Kubernetes
      priority: 1
      type: string
    - jsonPath: .spec.updateStrategy.type
      name: Strategy
      type: string
    - jsonPath: .spec.priority
      name: Priority
      priority: 1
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
          MachineConfiguration describes what a group of Machines should run. Its history is kept as numbered
          MachineConfigurationVersions.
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
            description: What to run, on which Machines, and how to get them there.
            properties:
              machineSelector:
                description: Picks, by their labels, Machines that name no configuration
                  themselves.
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
              priority:
                default: 0
                description: 'Settles which of several selectors gets a Machine: the
                  highest wins, and names break a tie.'
                format: int32
                type: integer
              repair:
                description: What to do about a node that stays NotReady. By default,
                  nothing.
                properties:
                  afterSeconds:
                    description: |-
                      How long a node must be NotReady before the first step, and the least time from one step to the next. The
                      default is 600.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                  enabled:
                    description: Whether to repair at all. The default is false.
                    type: boolean
                  maxUnhealthy:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      No step begins while more nodes than this are NotReady, since the cause is then likely elsewhere. It is a number,
                      or a share such as "20%" (rounded down, but to no less than 1), and holds for the configuration's Machines as a
                      whole and for those in each Site. The default is "20%".
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1, or a percentage from 1% to
                        100%
                      rule: 'type(self) == int ? self >= 1 : self.matches(''^([1-9][0-9]?|100)%$'')'
                  upTo:
                    description: The last step to take. The default is HostHardReboot,
                      which is left out for a host without a BMC.
                    enum:
                    - NodeReboot
                    - HostSoftReboot
                    - HostHardReboot
                    type: string
                type: object
              revisionHistoryLimit:
                default: 10
                description: How many old versions to keep. One that a Machine uses
                  is kept in any case.
                format: int32
                minimum: 0
                type: integer
              template:
                description: What the Machines run. Only this part is versioned.
                properties:
                  agent:
                    description: The node image, and what the agent adds to it.
                    properties:
                      containerd:
                        description: Settings of the container runtime.
                        properties:
                          dropIns:
                            description: Merged over Berth's file key by key, in this
                              order. Keys that Berth depends on are refused.
                            items:
                              description: ContainerdDropIn is a part of containerd's
                                config.toml, in its version 2.
                              properties:
                                content:
                                  description: The TOML.
                                  maxLength: 65536
                                  type: string
                                name:
                                  description: Tells it from the others.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                              required:
                              - content
                              - name
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        type: object
                      downloads:
                        description: Where to get the programs that the image lacks,
                          or holds at another version.
                        properties:
                          cni:
                            description: The source of the CNI plugins. A url takes
                              version, architecture and the version again.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                          containerd:
                            description: The source of containerd. A url takes the
                              version twice, then the architecture.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                          coreDNS:
                            description: The source of CoreDNS. A url takes version
                              and architecture.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                          crictl:
                            description: The source of crictl. A url takes the version
                              twice, then OS and architecture.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                          kubernetes:
                            description: The source of the kubelet. A url takes version,
                              architecture and program name.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                          runc:
                            description: The source of runc. A url takes version and
                              architecture.
                            properties:
                              baseURL:
                                description: A mirror that keeps the paths of the
                                  program's own releases.
                                type: string
                              sha256:
                                description: The checksums of the file at that version.
                                  Without them, the one published beside the file
                                  is used, over HTTPS only.
                                properties:
                                  amd64:
                                    description: The sum of the file for x86-64 hosts.
                                    type: string
                                  arm64:
                                    description: The sum of the file for 64-bit Arm
                                      hosts.
                                    type: string
                                type: object
                              url:
                                description: A whole address, whose %s marks are filled
                                  in order. It wins over baseURL.
                                type: string
                              version:
                                description: The version to fetch, in place of the
                                  one that the agent would choose.
                                type: string
                            type: object
                        type: object
                      files:
                        description: Files to lay over the image, below /etc or /usr.
                        items:
                          description: File is a text file in the machine, owned by
                            root.
                          properties:
                            content:
                              description: What it holds.
                              maxLength: 131072
                              type: string
                            mode:
                              description: Its permissions in octal, such as "0755".
                                The default is "0644".
                              pattern: ^0?[0-7]{3}$
                              type: string
                            path:
                              description: An absolute path.
                              maxLength: 1024
                              type: string
                          required:
                          - path
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - path
                        x-kubernetes-list-type: map
                      hostMounts:
                        description: Folders and files of the host to show in the
                          machine.
                        items:
                          description: HostMount shows a part of the host in the machine,
                            where hostPath volumes find it.
                          properties:
                            hostPath:
                              description: The folder or file on the host. It must
                                exist.
                              type: string
                            path:
                              description: Where the machine has it. The default is
                                hostPath.
                              type: string
                            readOnly:
                              description: Keeps the machine from changing it.
                              type: boolean
                            requireMount:
                              description: |-
                                Keeps the machine from starting until a file system is mounted at hostPath. It always waits for one that the
                                host's fstab puts there, above or below.
                              type: boolean
                          required:
                          - hostPath
                          type: object
                        maxItems: 32
                        type: array
                      image:
                        description: The node image, as an OCI reference. Each version
                          pins it to a digest.
                        type: string
                      kernelModules:
                        description: Modules to load from OCI images, in this order,
                          before the kubelet starts.
                        items:
                          description: KernelModule is a prebuilt module that hosts
                            take from an OCI image and load before their kubelet starts.
                          properties:
                            containerImage:
                              description: The image for mappings that name none.
                                It may use ${KERNEL_FULL_VERSION}, ${KERNEL_XYZ} and
                                ${MOD_NAME}.
                              maxLength: 512
                              type: string
                            imageRepoSecret:
                              description: A Secret of the type kubernetes.io/dockerconfigjson
                                in berth-system. Its logins are tried before the cluster's.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            inTreeModulesToRemove:
                              description: The host's own modules to unload first,
                                for mappings that name none. They come back when this
                                one is unloaded.
                              items:
                                type: string
                              maxItems: 32
                              type: array
                            kernelMappings:
                              description: Which image serves which kernel. The first
                                that matches is taken.
                              items:
                                description: KernelMapping picks kernels by what `uname
                                  -r` prints. It has either literal or regexp.
                                properties:
                                  containerImage:
                                    description: The image for those kernels, in place
                                      of the module's.
                                    maxLength: 512
                                    type: string
                                  inTreeModulesToRemove:
                                    description: The host's own modules to unload
                                      first on those kernels, in place of the module's
                                      list.
                                    items:
                                      type: string
                                    maxItems: 32
                                    type: array
                                  literal:
                                    description: One kernel, such as 6.1.0-40-amd64.
                                    maxLength: 64
                                    type: string
                                  regexp:
                                    description: A regular expression in RE2's syntax.
                                      Without ^ and $, a part of the version is enough
                                      to match.
                                    maxLength: 256
                                    type: string
                                type: object
                              maxItems: 64
                              minItems: 1
                              type: array
                            modprobe:
                              description: What to load from the image, and how.
                              properties:
                                dirName:
                                  description: The folder of the image that holds
                                    lib/modules/KERNEL. The default is /opt.
                                  type: string
                                firmwarePath:
                                  description: A folder of the image in which the
                                    kernel is to look for firmware.
                                  type: string
                                moduleName:
                                  description: The module to load, with all that it
                                    depends on. The default is the entry's name.
                                  type: string
                                modulesLoadingOrder:
                                  description: An order that the modules' own dependencies
                                    do not give. It starts with moduleName, and the
                                    last is loaded first.
                                  items:
                                    type: string
                                  maxItems: 32
                                  type: array
                                parameters:
                                  description: Its parameters, each as KEY=VALUE or
                                    KEY.
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                              type: object
                            name:
                              description: Tells it from the others, and stands for
                                ${MOD_NAME}.
                              maxLength: 55
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_-]*$
                              type: string
                          required:
                          - kernelMappings
                          - name
                          type: object
                        maxItems: 16
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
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
                      minGPUs:
                        description: How many NVIDIA or AMD GPUs with a working driver
                          a host needs in order to count as healthy.
                        format: int32
                        maximum: 32
                        minimum: 0
                        type: integer
                      proxy:
                        description: The way out to registries and download sites,
                          for hosts that have no proxy of their own.
                        properties:
                          http:
                            description: The proxy for http:// addresses.
                            type: string
                          https:
                            description: The proxy for https:// addresses.
                            type: string
                          noProxy:
                            description: Names, domains and ranges to reach directly.
                              The cluster's own are always among them.
                            items:
                              type: string
                            maxItems: 256
                            type: array
                        type: object
                      registries:
                        description: How to reach registries. It adds to the cluster's
                          defaults.
                        properties:
                          extraCA:
                            description: Certificates, in PEM, to trust for registries
                              and download sites.
                            maxLength: 65536
                            type: string
                          mirrors:
                            description: Servers to ask, in order, before a registry
                              itself.
                            items:
                              description: RegistryMirror is a server that holds another
                                registry's images.
                              properties:
                                registry:
                                  description: The registry that it stands in for,
                                    or * for all.
                                  type: string
                                url:
                                  description: Its address, with an optional path
                                    that goes before each repository.
                                  type: string
                              required:
                              - registry
                              - url
                              type: object
                            maxItems: 64
                            type: array
                          plainHTTP:
                            description: The registries, as HOST or HOST:PORT, that
                              serve no TLS.
                            items:
                              type: string
                            maxItems: 64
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
                    description: The Node's version, labels and taints, and what its
                      kubelet reads.
                    properties:
                      kubelet:
                        description: Fields of a KubeletConfiguration (v1beta1), laid
                          over Berth's. Those that Berth depends on are refused.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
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
                      staticPods:
                        description: Pods that each kubelet runs by itself, with or
                          without the API server.
                        items:
                          description: StaticPod is one file in the kubelet's folder
                            of manifests.
                          properties:
                            manifest:
                              description: A Pod, as YAML or JSON.
                              maxLength: 65536
                              type: string
                            name:
                              description: Names the file.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - manifest
                          - name
                          type: object
                        maxItems: 16
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      version:
                        description: The kubelet's version, such as v1.34.0. Without
                          it, the image's own kubelet runs.
                        type: string
                    type: object
                type: object
              updateStrategy:
                default:
                  type: OnDelete
                description: How running Machines move to a new version.
                properties:
                  drainTimeoutSeconds:
                    description: How long a drain may take before the Machine is passed
                      over. The default is 600.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                  healthTimeoutSeconds:
                    description: How long a node has to become healthy on a new version
                      before it goes back. The default is 300.
                    format: int32
                    maximum: 1800
                    minimum: 10
                    type: integer
                  maintenance:
                    description: When a Machine may be disturbed, and whether it is
                      drained. A Machine can set its own.
                    properties:
                      drain:
                        description: Whether to evict the pods before a repave. The
                          default is true; turn it off where they have nowhere else
                          to go.
                        type: boolean
                      timeZone:
                        description: The zone of the windows, such as Europe/Oslo.
                          The default is UTC.
                        maxLength: 64
                        type: string
                      windows:
                        description: The times at which a restart or a repave may
                          begin. Without any, that is always.
                        items:
                          description: MaintenanceWindow is a time of day, on some
                            or all days of the week.
                          properties:
                            days:
                              description: The days on which it opens. The default
                                is every day.
                              items:
                                description: Weekday is a day of the week.
                                enum:
                                - Monday
                                - Tuesday
                                - Wednesday
                                - Thursday
                                - Friday
                                - Saturday
                                - Sunday
                                type: string
                              maxItems: 7
                              type: array
                              x-kubernetes-list-type: set
                            end:
                              description: When it closes, as HH:MM. A time that is
                                not after start is on the next day.
                              pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                              type: string
                            start:
                              description: When it opens, as HH:MM.
                              pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                              type: string
                          required:
                          - end
                          - start
                          type: object
                        maxItems: 32
                        type: array
                    type: object
                  maxUnavailable:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      How many Machines may be in the middle of an update at once: a number, or a share such as "10%" (rounded down,
                      but to no less than 1). The default is 1.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number, or a percentage from 0% to 100%
                      rule: type(self) == int || self.matches('^(100|[1-9]?[0-9])%$')
                  settleSeconds:
                    description: How long a node must stay healthy on a new version
                      before that counts. The default is 30.
                    format: int32
                    maximum: 1800
                    minimum: 1
                    type: integer
                  type:
                    default: OnDelete
                    description: |-
                      OnDelete repaves a Machine when you cordon and delete its Node. RollingUpdate repaves all of them, a few at a
                      time. Under both, a change that keeps the pods running is rolled out.
                    enum:
                    - OnDelete
                    - RollingUpdate
                    type: string
                type: object
            required:
            - template
            type: object
          status:
            description: Which versions exist, and how the rollout goes.
            properties:
              conditions:
                description: What the controller has to say about this configuration.
                  Wait on RolledOut.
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
              control:
                description: What `kubectl berth rollout` has asked for. It is kept
                  here so that applying the manifest again undoes nothing.
                properties:
                  paused:
                    description: While it is true, no new version is handed out and
                      no update begins.
                    type: boolean
                  resumedAt:
                    description: Failures before this time no longer halt the rollout.
                    format: date-time
                    type: string
                  undo:
                    description: Sends the Machines back to an earlier version, until
                      the template is next changed.
                    properties:
                      from:
                        description: The latest version when the undo was asked for.
                        format: int32
                        type: integer
                      to:
                        description: The version to go back to.
                        format: int32
                        type: integer
                    required:
                    - from
                    - to
                    type: object
                type: object
              currentVersion:
                description: The version that an edit would still go into, or 0 when
                  all are deployed.
                format: int32
                type: integer
              latest:
                description: What the latest version was made of, so that deleting
                  it neither ends an undo nor follows a moved tag.
                properties:
                  imageDigest:
                    description: Its spec.imageDigest.
                    type: string
                  kubernetesVersion:
                    description: Its spec.kubernetesVersion.
                    type: string
                  templateHash:
                    description: A hash of its template.
                    type: string
                type: object
              latestVersion:
                description: The highest number given out so far. No number is used
                  twice.
                format: int32
                type: integer
              machines:
                description: Where the Machines of this configuration stand.
                properties:
                  failed:
                    description: They have rejected what they should run, or gone
                      back from it.
                    format: int32
                    type: integer
                  passedOver:
                    description: They are offline or could not be drained or staged,
                      and are tried again later.
                    format: int32
                    type: integer
                  total:
                    description: How many have a host and follow this configuration.
                    format: int32
                    type: integer
                  updated:
                    description: They run what they should.
                    format: int32
                    type: integer
                  updating:
                    description: They have an operation under way.
                    format: int32
                    type: integer
                  waiting:
                    description: They wait for their turn, their window, or the deletion
                      of their Node.
                    format: int32
                    type: integer
                required:
                - failed
                - passedOver
                - total
                - updated
                - updating
                - waiting
                type: object
              targetVersion:
                description: 'The version that Machines without a pin are given: the
                  latest that is deployed, or the one that an undo names.'
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
