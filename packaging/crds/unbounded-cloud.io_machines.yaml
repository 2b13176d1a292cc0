---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machines.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: Machine
    listKind: MachineList
    plural: machines
    shortNames:
    - mach
    singular: machine
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.bootstrap.nodeName
      name: Node
      type: string
    - jsonPath: .status.agent.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.configuration.versionName
      name: Configuration
      priority: 1
      type: string
    - jsonPath: .status.agent.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.agent.nodeIP
      name: IP
      priority: 1
      type: string
    - jsonPath: .status.identity.keyType
      name: Key
      priority: 1
      type: string
    - jsonPath: .status.identity.admittedBy
      name: Admitted By
      priority: 1
      type: string
    - jsonPath: .status.tpm.certificate.state
      name: TPM
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Attested")].status
      name: Attested
      priority: 1
      type: string
    - jsonPath: .status.agent.version
      name: Agent
      priority: 1
      type: string
    - jsonPath: .metadata.labels.unbounded-cloud\.io/site
      name: Site
      priority: 1
      type: string
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: Machine is one host that runs, or is meant to run, a Kubernetes
          worker.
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
            description: 'What the host should run. All of it is optional: the cluster''s
              defaults fill the gaps.'
            properties:
              agent:
                description: The node image, and what the agent adds to it.
                properties:
                  baseURL:
                    description: A mirror of the agent's releases, with archives under
                      download/VERSION/ and latest/download/.
                    type: string
                  downloads:
                    description: Where to get the programs that the node image lacks,
                      or holds at another version.
                    properties:
                      cni:
                        description: The source of the CNI plugins. A url takes version,
                          architecture and the version again.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                      containerd:
                        description: The source of containerd. A url takes the version
                          twice, then the architecture.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                      coreDNS:
                        description: The source of CoreDNS. A url takes version and
                          architecture.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                      crictl:
                        description: The source of crictl. A url takes the version
                          twice, then OS and architecture.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                      kubernetes:
                        description: The source of the kubelet. A url takes version,
                          architecture and program name.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                      runc:
                        description: The source of runc. A url takes version and architecture.
                        properties:
                          baseURL:
                            description: A mirror that keeps the paths of the program's
                              own releases.
                            type: string
                          sha256:
                            description: The checksums of the file at that version.
                              Without them, the one published beside the file is used,
                              over HTTPS only.
                            properties:
                              amd64:
                                description: The sum of the file for x86-64 hosts.
                                type: string
                              arm64:
                                description: The sum of the file for 64-bit Arm hosts.
                                type: string
                            type: object
                          url:
                            description: A whole address, whose %s marks are filled
                              in order. It wins over baseURL.
                            type: string
                          version:
                            description: The version to fetch, in place of the one
                              that the agent would choose.
                            type: string
                        type: object
                    type: object
                  image:
                    description: The node image, as an OCI reference. The default
                      is the one given to `kubectl berth install`.
                    type: string
                  localDNS:
                    description: A DNS cache on the host, for the node and its pods.
                    properties:
                      clusterListenerIP:
                        description: The address that answers pods. The default is
                          169.254.10.11.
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
                        description: The most memory that CoreDNS may use. The default
                          is 128.
                        format: int32
                        type: integer
                      metricsAddress:
                        description: The address and port for Prometheus. The default
                          is port 9253 of the node's address.
                        type: string
                      nodeListenerIP:
                        description: The address that answers the node's own queries.
                          The default is 169.254.10.10.
                        type: string
                      requiredPlugins:
                        description: Plugins that the CoreDNS binary must have been
                          built with.
                        items:
                          type: string
                        type: array
                    type: object
                  url:
                    description: The exact address of the agent's archive. It wins
                      over version and baseURL.
                    type: string
                  version:
                    description: The release of the agent that an installer fetches.
                      The default is the controller's build, or a mirror's latest.
                    type: string
                type: object
              configurationRef:
                description: The MachineConfiguration to follow. Fields set on the
                  Machine itself win over it.
                properties:
                  name:
                    description: The MachineConfiguration's name.
                    minLength: 1
                    type: string
                  version:
                    description: Pins one numbered version. Leave it out to follow
                      the latest; the controller never fills it in.
                    format: int32
                    type: integer
                required:
                - name
                type: object
              host:
                description: The host's own OS image, and who controls its power and
                  disks.
                properties:
                  azure:
                    description: Marks the host as a virtual machine in Azure.
                    properties:
                      resourceID:
                        description: The virtual machine's whole resource ID. It cannot
                          be changed.
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: resourceID is immutable
                          rule: self == oldSelf
                    required:
                    - resourceID
                    type: object
                  external:
                    description: Marks the host as the charge of another controller.
                    properties:
                      machineRef:
                        description: The provider's own object for the host. It cannot
                          be added, changed or removed later.
                        properties:
                          apiGroup:
                            description: The object's API group.
                            minLength: 1
                            type: string
                          kind:
                            description: The object's kind.
                            minLength: 1
                            type: string
                          name:
                            description: The object's name.
                            minLength: 1
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      provider:
                        description: The name that the controller goes by. It cannot
                          be changed.
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: provider is immutable
                          rule: self == oldSelf
                      providerID:
                        description: The provider's ID for the host. It may change
                          when the provider replaces the host.
                        type: string
                    required:
                    - provider
                    type: object
                    x-kubernetes-validations:
                    - message: providerID or machineRef is required
                      rule: has(self.machineRef) || has(self.providerID)
                    - message: machineRef is immutable
                      rule: 'has(self.machineRef) ? has(oldSelf.machineRef) && self.machineRef
                        == oldSelf.machineRef : !has(oldSelf.machineRef)'
                  image:
                    description: The OS image for HostReplace, in the owner's own
                      terms. Without it the host gets the image that it has.
                    type: string
                  netboot:
                    description: Marks the host as bare metal that is installed over
                      the network.
                    properties:
                      architecture:
                        default: amd64
                        description: The host's processor.
                        enum:
                        - amd64
                        - arm64
                        type: string
                      bootProtocol:
                        default: PXE
                        description: |-
                          How the host gets to the installer: PXE (DHCP and TFTP), HTTP (UEFI HTTP boot) or VirtualMedia (an ISO that
                          the BMC mounts, which needs redfish).
                        enum:
                        - PXE
                        - HTTP
                        - VirtualMedia
                        type: string
                      cloudInit:
                        description: Your own settings for the first boot.
                        properties:
                          userDataConfigMapRef:
                            description: 'Where the user data is kept, for instance
                              a #cloud-config document.'
                            properties:
                              key:
                                default: user-data
                                description: The entry to read.
                                type: string
                              name:
                                description: The ConfigMap's name.
                                type: string
                              namespace:
                                description: The ConfigMap's namespace.
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                        type: object
                      dhcpLeases:
                        description: The host's network cards and their addresses,
                          for the installer and for the new OS. PXE and HTTP need
                          one.
                        items:
                          description: DHCPLease names one network card, and gives
                            it a fixed address.
                          properties:
                            dns:
                              description: The name servers to use.
                              items:
                                type: string
                              type: array
                            gateway:
                              description: The network's router.
                              type: string
                            ipv4:
                              description: The address for the card. Leave it out
                                where another DHCP server gives it one.
                              type: string
                            mac:
                              description: The card's hardware address.
                              type: string
                            subnetMask:
                              description: The network's mask, such as 255.255.255.0.
                                It is needed with ipv4.
                              type: string
                          required:
                          - mac
                          type: object
                        maxItems: 16
                        type: array
                      image:
                        description: The OCI image that carries the disk, as /disk/disk.img.gz.
                          host.image and the configuration's win over it.
                        type: string
                      netbootImage:
                        description: The OCI image with the boot loader and installer,
                          in place of the cluster's default.
                        type: string
                      netbootPullSecretRef:
                        description: A Docker config Secret with the login for netbootImage,
                          and of no use without it.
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
                      pullSecretRef:
                        description: A Docker config Secret with the login for image.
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
                      redfish:
                        description: The host's BMC.
                        properties:
                          certFingerprint:
                            description: |-
                              The SHA-256 fingerprint of the BMC's certificate, as `kubectl berth bmc probe` prints it. It wins over the one
                              pinned in the status.
                            maxLength: 102
                            pattern: ^([sS][hH][aA]256:)?[0-9a-fA-F]{2}(:?[0-9a-fA-F]{2}){31}$
                            type: string
                          deviceID:
                            default: "1"
                            description: Which system to control, where the BMC has
                              several.
                            type: string
                          legacyTLS:
                            description: Also offers TLS suites with RSA key exchange,
                              which are all that some old BMCs have. The pin holds
                              all the same.
                            type: boolean
                          mediaBootTarget:
                            description: The boot target that stands for virtual media,
                              where Berth's own choice is wrong.
                            enum:
                            - Cd
                            - UsbCd
                            type: string
                          passwordRef:
                            description: Where the account's password is kept.
                            properties:
                              key:
                                default: password
                                description: The entry to read.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                              namespace:
                                description: The Secret's namespace.
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          url:
                            description: The BMC's address, up to but without /redfish/v1.
                            type: string
                          username:
                            description: The account to log in as.
                            type: string
                        required:
                        - passwordRef
                        - url
                        - username
                        type: object
                      targetDisk:
                        description: |-
                          The device to overwrite, best given under /dev/disk/by-id. Without it the installer takes the only disk
                          that is eligible, and refuses if there are several.
                        type: string
                    required:
                    - image
                    type: object
                    x-kubernetes-validations:
                    - message: VirtualMedia requires redfish
                      rule: has(self.redfish) || !has(self.bootProtocol) || self.bootProtocol
                        != 'VirtualMedia'
                  provisioningFormat:
                    description: What that image reads at first boot. Without it,
                      the format observed on the host applies, or else CloudInit.
                    enum:
                    - CloudInit
                    - Ignition
                    type: string
                type: object
                x-kubernetes-validations:
                - message: at most one of netboot, azure, or external may be set
                  rule: '[has(self.netboot), has(self.azure), has(self.external)].filter(set,
                    set).size() <= 1'
              identity:
                description: Which keys may join as this Machine.
                properties:
                  allowKeyFile:
                    description: Lets the host prove itself with a key on its disk
                      instead of a TPM. Whoever copies that file can pose as the host.
                    type: boolean
                  ekHash:
                    description: |-
                      Lists the host in advance by the hash of its TPM's endorsement key, so that it needs no join token:
                      "sha256:" and 64 hexadecimal digits, in either case.
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be sha256: followed by 64 hexadecimal digits'
                      rule: self.matches('^(?i)sha256:[0-9a-f]{64}$')
                  keyFileHash:
                    description: The same for a host that has a key file, which this
                      also allows.
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be sha256: followed by 64 hexadecimal digits'
                      rule: self.matches('^(?i)sha256:[0-9a-f]{64}$')
                type: object
                x-kubernetes-validations:
                - message: set ekHash or keyFileHash, not both
                  rule: '!has(self.ekHash) || !has(self.keyFileHash)'
              kubernetes:
                description: The Node's version, name, labels and taints.
                properties:
                  bootstrapTokenRef:
                    description: Names the Secret, in kube-system, of a kubeadm bootstrap
                      token that admits a host as this Machine.
                    properties:
                      name:
                        description: The object's name.
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  nodeLabels:
                    additionalProperties:
                      type: string
                    description: Labels for the Node. The controller sets those that
                      a kubelet may not, such as node-role.kubernetes.io/worker.
                    type: object
                  nodeRef:
                    description: Names the Node, where that should differ from the
                      Machine's name.
                    properties:
                      name:
                        description: The object's name.
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  registerWithTaints:
                    description: Taints that the Node starts with, each as key=value:Effect
                      or key:Effect.
                    items:
                      type: string
                    type: array
                  version:
                    description: The kubelet's version, such as v1.34.0. It must not
                      be newer than the API server.
                    type: string
                type: object
              maintenance:
                description: When and how a rollout may disturb this Machine, where
                  that differs from its configuration.
                properties:
                  drain:
                    description: Whether to evict the pods before a repave. The default
                      is true; turn it off where they have nowhere else to go.
                    type: boolean
                  timeZone:
                    description: The zone of the windows, such as Europe/Oslo. The
                      default is UTC.
                    maxLength: 64
                    type: string
                  windows:
                    description: The times at which a restart or a repave may begin.
                      Without any, that is always.
                    items:
                      description: MaintenanceWindow is a time of day, on some or
                        all days of the week.
                      properties:
                        days:
                          description: The days on which it opens. The default is
                            every day.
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
                          description: When it closes, as HH:MM. A time that is not
                            after start is on the next day.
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
              provider:
                description: The older spelling of host.external.provider. It cannot
                  be changed or removed.
                minLength: 1
                type: string
              providerID:
                description: The older spelling of host.external.providerID.
                type: string
              pxe:
                description: The older spelling of host.netboot.
                properties:
                  architecture:
                    default: amd64
                    description: The host's processor.
                    enum:
                    - amd64
                    - arm64
                    type: string
                  bootProtocol:
                    default: PXE
                    description: |-
                      How the host gets to the installer: PXE (DHCP and TFTP), HTTP (UEFI HTTP boot) or VirtualMedia (an ISO that
                      the BMC mounts, which needs redfish).
                    enum:
                    - PXE
                    - HTTP
                    - VirtualMedia
                    type: string
                  cloudInit:
                    description: Your own settings for the first boot.
                    properties:
                      userDataConfigMapRef:
                        description: 'Where the user data is kept, for instance a
                          #cloud-config document.'
                        properties:
                          key:
                            default: user-data
                            description: The entry to read.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            type: string
                          namespace:
                            description: The ConfigMap's namespace.
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                    type: object
                  dhcpLeases:
                    description: The host's network cards and their addresses, for
                      the installer and for the new OS. PXE and HTTP need one.
                    items:
                      description: DHCPLease names one network card, and gives it
                        a fixed address.
                      properties:
                        dns:
                          description: The name servers to use.
                          items:
                            type: string
                          type: array
                        gateway:
                          description: The network's router.
                          type: string
                        ipv4:
                          description: The address for the card. Leave it out where
                            another DHCP server gives it one.
                          type: string
                        mac:
                          description: The card's hardware address.
                          type: string
                        subnetMask:
                          description: The network's mask, such as 255.255.255.0.
                            It is needed with ipv4.
                          type: string
                      required:
                      - mac
                      type: object
                    maxItems: 16
                    type: array
                  image:
                    description: The OCI image that carries the disk, as /disk/disk.img.gz.
                      host.image and the configuration's win over it.
                    type: string
                  netbootImage:
                    description: The OCI image with the boot loader and installer,
                      in place of the cluster's default.
                    type: string
                  netbootPullSecretRef:
                    description: A Docker config Secret with the login for netbootImage,
                      and of no use without it.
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
                  pullSecretRef:
                    description: A Docker config Secret with the login for image.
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
                  redfish:
                    description: The host's BMC.
                    properties:
                      certFingerprint:
                        description: |-
                          The SHA-256 fingerprint of the BMC's certificate, as `kubectl berth bmc probe` prints it. It wins over the one
                          pinned in the status.
                        maxLength: 102
                        pattern: ^([sS][hH][aA]256:)?[0-9a-fA-F]{2}(:?[0-9a-fA-F]{2}){31}$
                        type: string
                      deviceID:
                        default: "1"
                        description: Which system to control, where the BMC has several.
                        type: string
                      legacyTLS:
                        description: Also offers TLS suites with RSA key exchange,
                          which are all that some old BMCs have. The pin holds all
                          the same.
                        type: boolean
                      mediaBootTarget:
                        description: The boot target that stands for virtual media,
                          where Berth's own choice is wrong.
                        enum:
                        - Cd
                        - UsbCd
                        type: string
                      passwordRef:
                        description: Where the account's password is kept.
                        properties:
                          key:
                            default: password
                            description: The entry to read.
                            type: string
                          name:
                            description: The Secret's name.
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                      url:
                        description: The BMC's address, up to but without /redfish/v1.
                        type: string
                      username:
                        description: The account to log in as.
                        type: string
                    required:
                    - passwordRef
                    - url
                    - username
                    type: object
                  targetDisk:
                    description: |-
                      The device to overwrite, best given under /dev/disk/by-id. Without it the installer takes the only disk
                      that is eligible, and refuses if there are several.
                    type: string
                required:
                - image
                type: object
                x-kubernetes-validations:
                - message: VirtualMedia requires redfish
                  rule: has(self.redfish) || !has(self.bootProtocol) || self.bootProtocol
                    != 'VirtualMedia'
              ssh:
                description: How to log in to the host in order to install the agent.
                properties:
                  bastion:
                    description: A jump host to go through.
                    properties:
                      fingerprint:
                        description: The host key to expect, as `ssh-keygen -l` prints
                          it. It wins over the one pinned in the status.
                        maxLength: 51
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be SHA256: followed by 43 characters of base64,
                            as ssh-keygen -l prints it'
                          rule: self.matches('^(?i)sha256:[a-z0-9+/]{43}=?$')
                      host:
                        description: A name or address, with ":PORT" unless the port
                          is 22.
                        type: string
                      privateKeyRef:
                        description: Where the account's private key is kept. Without
                          it, the host's key serves for both.
                        properties:
                          key:
                            default: ssh-privatekey
                            description: The entry to read.
                            type: string
                          name:
                            description: The Secret's name.
                            type: string
                          namespace:
                            description: The Secret's namespace.
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                      username:
                        default: azureuser
                        description: The account to log in as.
                        type: string
                    required:
                    - host
                    type: object
                  fingerprint:
                    description: The host key to expect, as `ssh-keygen -l` prints
                      it. It wins over the one pinned in the status.
                    maxLength: 51
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be SHA256: followed by 43 characters of base64,
                        as ssh-keygen -l prints it'
                      rule: self.matches('^(?i)sha256:[a-z0-9+/]{43}=?$')
                  host:
                    description: A name or address, with ":PORT" unless the port is
                      22.
                    type: string
                  privateKeyRef:
                    description: Where the account's private key is kept. Without
                      it, `kubectl berth ssh-install` uses the caller's ssh-agent.
                    properties:
                      key:
                        default: ssh-privatekey
                        description: The entry to read.
                        type: string
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: The Secret's namespace.
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                  username:
                    default: azureuser
                    description: The account to log in as.
                    type: string
                required:
                - host
                type: object
            type: object
            x-kubernetes-validations:
            - message: host ownership cannot be combined with legacy pxe, provider,
                or providerID fields
              rule: '!(has(self.pxe) || has(self.provider) || has(self.providerID))
                || !has(self.host) || !(has(self.host.netboot) || has(self.host.azure)
                || has(self.host.external))'
          status:
            description: What the agent and the controller have observed.
            properties:
              agent:
                description: What the host runs, as its agent reports it.
                properties:
                  anchors:
                    description: |-
                      A digest of the addresses and CAs that the host has for the controller and the cluster. `kubectl berth ca status`
                      compares it with the present ones.
                    maxLength: 16
                    type: string
                  controllerCA:
                    description: The hash of the CA by which the host recognises the
                      controller.
                    maxLength: 71
                    type: string
                  hostOverrides:
                    description: The fields under node in the host's own configuration
                      that are set, and so win over the cluster's.
                    items:
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  image:
                    description: The node image, by the name that it was asked for.
                    type: string
                  imageDigest:
                    description: The digest that the name had when the image was pulled.
                    type: string
                  kernelModules:
                    description: How each of the configuration's kernel modules fares.
                    items:
                      description: KernelModuleStatus is one KernelModule on one host.
                      properties:
                        image:
                          description: The image for the running kernel.
                          maxLength: 1024
                          type: string
                        imageDigest:
                          description: The digest that the image had when it was pulled.
                          maxLength: 135
                          type: string
                        message:
                          description: Why it is not loaded, or would not be after
                            a reboot.
                          maxLength: 1024
                          type: string
                        name:
                          description: The entry's name in the configuration.
                          maxLength: 55
                          type: string
                        state:
                          description: Loaded, Pending, Unmapped or Failed.
                          maxLength: 32
                          type: string
                        version:
                          description: The version that the loaded module declares.
                          maxLength: 128
                          type: string
                      required:
                      - name
                      - state
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  kubernetesVersion:
                    description: The kubelet's version.
                    type: string
                  network:
                    description: How other nodes reach this one. It is there where
                      Berth is the CNI.
                    properties:
                      address:
                        description: The node's address, with the prefix length of
                          its link, such as 192.0.2.7/24.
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
                      wireGuardKey:
                        description: Its public key for WireGuard, in base64.
                        maxLength: 44
                        type: string
                    type: object
                  nodeIP:
                    description: The address that the kubelet advertises.
                    type: string
                  pending:
                    description: What keeps the host from running what it should.
                      It is there while RepavePending is True.
                    properties:
                      disruption:
                        description: |-
                          The least that will do: Live, Restart or Repave. Settings that are not valid count as Live, since trying them ends
                          before anything is changed.
                        enum:
                        - Live
                        - Restart
                        - Repave
                        type: string
                      fields:
                        description: The settings that differ.
                        items:
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: atomic
                      revision:
                        description: Changes whenever what the host should run does.
                        type: string
                      versionName:
                        description: The desired MachineConfigurationVersion that
                          it was worked out for, if the Machine has one.
                        type: string
                    type: object
                  version:
                    description: The agent's own version.
                    type: string
                type: object
              bootstrap:
                description: The credential that may ask for the kubelet's certificate.
                properties:
                  credentialID:
                    description: The token's credential ID as the API server reports
                      it, such as JTI=UUID.
                    type: string
                  issuedAt:
                    description: When the token was made.
                    format: date-time
                    type: string
                  nodeName:
                    description: The only Node that the token can get a certificate
                      for. Editing nodeRef afterwards does not change it.
                    type: string
                type: object
              conditions:
                description: The details behind the phase. Wait on Ready; AgentBootstrapped
                  and NodeHealthy carry the cause of a failure.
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
              configuration:
                description: The configuration version that the host runs, as its
                  agent reports it.
                properties:
                  name:
                    description: The MachineConfiguration's name.
                    type: string
                  uid:
                    description: That object's UID.
                    type: string
                  version:
                    description: The version's number.
                    format: int32
                    type: integer
                  versionName:
                    description: The MachineConfigurationVersion's name, such as workers-v3.
                    type: string
                type: object
              cordonedNode:
                description: The UID of the Machine's Node while someone other than
                  Berth has it cordoned. Deleting that Node orders a repave.
                type: string
              desiredConfiguration:
                description: The configuration version that the host should run, as
                  the controller has chosen it.
                properties:
                  name:
                    description: The MachineConfiguration's name.
                    type: string
                  uid:
                    description: That object's UID.
                    type: string
                  version:
                    description: The version's number.
                    format: int32
                    type: integer
                  versionName:
                    description: The MachineConfigurationVersion's name, such as workers-v3.
                    type: string
                type: object
              identity:
                description: The key that is pinned to this Machine. No other key
                  can act as it.
                properties:
                  admittedBy:
                    description: 'Why the key was accepted: JoinToken, BootstrapToken,
                      Listing in spec.identity, or Approval of a JoinRequest.'
                    type: string
                  keyHash:
                    description: The hash of the public key, as sha256:HEX. For a
                      TPM this is the endorsement key.
                    type: string
                  keyType:
                    description: 'Where the host keeps the key: TPM or KeyFile.'
                    type: string
                  pinnedAt:
                    description: When the key was accepted.
                    format: date-time
                    type: string
                  tokenID:
                    description: The public part of the token that admitted it, if
                      one did.
                    type: string
                type: object
              inventory:
                description: The host's hardware and OS, as its agent reports them.
                properties:
                  cpu:
                    description: Its processors.
                    properties:
                      architecture:
                        description: amd64 or arm64.
                        maxLength: 128
                        type: string
                      cores:
                        description: The physical cores of all of them.
                        format: int64
                        maximum: 9007199254740991
                        minimum: 0
                        type: integer
                      model:
                        description: The name of the first.
                        maxLength: 128
                        type: string
                      sockets:
                        description: How many packages there are.
                        format: int64
                        maximum: 9007199254740991
                        minimum: 0
                        type: integer
                      threads:
                        description: The hardware threads that are online, which Kubernetes
                          counts as CPUs.
                        format: int64
                        maximum: 9007199254740991
                        minimum: 0
                        type: integer
                    type: object
                  disks:
                    description: Its own disks, without those that are reached over
                      the network or made of others.
                    items:
                      description: DiskInventory describes one disk.
                      properties:
                        model:
                          description: Its product name.
                          maxLength: 128
                          type: string
                        name:
                          description: Its name below /dev, which may change at a
                            reboot.
                          maxLength: 128
                          type: string
                        rotational:
                          description: True if the kernel takes it for a spinning
                            disk.
                          type: boolean
                        serial:
                          description: Its serial number.
                          maxLength: 128
                          type: string
                        sizeBytes:
                          description: Its capacity.
                          format: int64
                          maximum: 9007199254740991
                          minimum: 0
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  gpus:
                    description: Its PCI GPUs by NVIDIA, AMD and Intel.
                    items:
                      description: GPUInventory describes one GPU.
                      properties:
                        address:
                          description: Its PCI address, such as 0000:3b:00.0.
                          maxLength: 128
                          type: string
                        driver:
                          description: The driver that has claimed it, if one has.
                          maxLength: 128
                          type: string
                        id:
                          description: Its PCI vendor and device ID, such as 10de:20b5.
                          maxLength: 128
                          type: string
                        model:
                          description: Its product name, where the driver tells it.
                          maxLength: 128
                          type: string
                        problem:
                          description: Why Berth does not offer it to pods, although
                            it has its driver.
                          maxLength: 128
                          type: string
                        vendor:
                          description: NVIDIA, AMD or Intel.
                          maxLength: 128
                          type: string
                      required:
                      - address
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  kernel:
                    description: The running kernel, as `uname -r` prints it.
                    maxLength: 128
                    type: string
                  memoryBytes:
                    description: The memory that the kernel manages.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 0
                    type: integer
                  model:
                    description: Its product name.
                    maxLength: 128
                    type: string
                  nics:
                    description: Its network cards, without virtual functions and
                      software links.
                    items:
                      description: NICInventory describes one network port.
                      properties:
                        driver:
                          description: The kernel's driver.
                          maxLength: 128
                          type: string
                        mac:
                          description: Its hardware address.
                          maxLength: 128
                          type: string
                        name:
                          description: The link's name.
                          maxLength: 128
                          type: string
                        speedMbps:
                          description: Its speed in Mbit/s, while it has a link.
                          format: int64
                          maximum: 9007199254740991
                          minimum: 0
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  os:
                    description: The host's own OS, which is not the node image's.
                    maxLength: 128
                    type: string
                  rebootReason:
                    description: What shows that.
                    maxLength: 128
                    type: string
                  rebootRequired:
                    description: True while an update of the host's OS waits for a
                      reboot.
                    type: boolean
                  serial:
                    description: Its serial number.
                    maxLength: 128
                    type: string
                  systemd:
                    description: The major version of the host's systemd.
                    maxLength: 128
                    type: string
                  vendor:
                    description: The maker of the computer.
                    maxLength: 128
                    type: string
                type: object
              message:
                description: What the Machine is waiting for, or why it failed.
                type: string
              observedProvisioningFormat:
                description: The first-boot format that installed the host, as its
                  agent reports it.
                enum:
                - CloudInit
                - Ignition
                type: string
              phase:
                description: |-
                  A one-word summary for people: Pending, Provisioning, Joining, Ready, Rebooting or Failed. Programs should
                  read the conditions.
                type: string
              redfish:
                description: What is known of the host's BMC.
                properties:
                  certFingerprint:
                    description: The certificate seen at the first contact. Any other
                      is refused afterwards.
                    type: string
                  refusedFingerprint:
                    description: Another certificate that the BMC has shown since,
                      which `kubectl berth bmc accept` can pin in its place.
                    type: string
                type: object
              site:
                description: The Site that the Machine belongs to, by its label or
                  its address, as the controller has found.
                properties:
                  name:
                    description: The Site's name.
                    type: string
                  podCidrs:
                    description: The ranges of its pods. If its Node is deleted and
                      registers again, it gets them back unless another needed them.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  podNetwork:
                    description: Whether Berth is to be the node's CNI.
                    type: boolean
                  routable:
                    description: Whether the node is joined to those of other Sites.
                    type: boolean
                required:
                - name
                type: object
              ssh:
                description: What is known of the host's SSH server.
                properties:
                  bastionFingerprint:
                    description: The same for the bastion.
                    type: string
                  fingerprint:
                    description: The host key seen at the first login. Any other is
                      refused afterwards.
                    type: string
                type: object
              tpm:
                description: The TPM that the host proved.
                properties:
                  attestedAt:
                    description: When this was proved. A proof that shows nothing
                      new is noted at most every ten minutes.
                    format: date-time
                    type: string
                  boot:
                    description: How the host booted.
                    properties:
                      bank:
                        description: 'The PCR bank that was quoted: sha256, sha384
                          or sha1. It is absent if the TPM has none of them active.'
                        type: string
                      eventLog:
                        description: 'Whether the firmware''s event log replays to
                          PCRs 0 to 7: Verified, Mismatch, Invalid or Missing.'
                        type: string
                      message:
                        description: Why the log is not Verified.
                        type: string
                      pcrs:
                        description: The quoted values, in the form that a TrustPolicy
                          takes.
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
                        type: array
                        x-kubernetes-list-type: atomic
                      secureBoot:
                        description: Enabled, Disabled, or Unknown unless the log
                          explains PCR 7.
                        type: string
                    type: object
                  certificate:
                    description: Whether a trusted manufacturer vouches for that key.
                    properties:
                      issuer:
                        description: The CA that signed it. Like the next two, this
                          is only the host's word unless the state is Verified.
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
                        description: Verified, or else Missing, Invalid, KeyMismatch
                          or Untrusted.
                        type: string
                    type: object
                  ekPublicKey:
                    description: The public half of its endorsement key.
                    type: string
                type: object
            type: object
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.provider
          message: provider is immutable once set
          rule: '!oldSelf.?spec.?provider.hasValue() || (self.?spec.?provider.hasValue()
            && self.spec.provider == oldSelf.spec.provider)'
        - fieldPath: .spec.host.netboot
          message: netboot host ownership is immutable once set
          rule: '!oldSelf.?spec.?host.?netboot.hasValue() || self.?spec.?host.?netboot.hasValue()'
        - fieldPath: .spec.host.azure
          message: azure host ownership is immutable once set
          rule: '!oldSelf.?spec.?host.?azure.hasValue() || self.?spec.?host.?azure.hasValue()'
        - fieldPath: .spec.host.external
          message: external host ownership is immutable once set
          rule: '!oldSelf.?spec.?host.?external.hasValue() || self.?spec.?host.?external.hasValue()'
    served: true
    storage: true
    subresources:
      status: {}
